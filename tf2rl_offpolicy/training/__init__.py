"""The one training loop, its compiled step, and its logs."""

from tf2rl_offpolicy.training._evaluation import evaluate_policy, safe_mean
from tf2rl_offpolicy.training._logger import Logger, configure
from tf2rl_offpolicy.training._tensorboard import HParam, Image
from tf2rl_offpolicy.training._video import Video

__all__ = ["HParam", "Image", "Logger", "Video", "configure", "evaluate_policy", "safe_mean"]
