"""The one training loop, its compiled step, and its logs."""

from tf2rl_offpolicy.training._evaluation import evaluate_policy, safe_mean
from tf2rl_offpolicy.training._logger import Logger, configure
from tf2rl_offpolicy.training._tensorboard import HParam, Image

__all__ = ["HParam", "Image", "Logger", "configure", "evaluate_policy", "safe_mean"]
