"""The ``deepq`` interface of OpenAI Baselines, on a trainer."""

from tf2rl_offpolicy.deepq._config import BASELINES_CONFIG, DEEPQ_CONFIG
from tf2rl_offpolicy.deepq._learner import DeepqLearner, load
from tf2rl_offpolicy.networks import build_q_func, cnn_to_mlp, mlp
from tf2rl_offpolicy.serving import ActWrapper

__all__ = [
    "BASELINES_CONFIG",
    "DEEPQ_CONFIG",
    "ActWrapper",
    "DeepqLearner",
    "build_q_func",
    "cnn_to_mlp",
    "load",
    "mlp",
]
