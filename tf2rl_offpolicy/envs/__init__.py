"""Vector envs and wrappers. NumPy only, so that worker processes stay light."""

from tf2rl_offpolicy.envs._atari import AtariWrapper, make_atari_env
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.envs._check import check_env
from tf2rl_offpolicy.envs._dummy import DummyVecEnv
from tf2rl_offpolicy.envs._frame_stack import VecFrameStack
from tf2rl_offpolicy.envs._make import make_vec_env, set_random_seed
from tf2rl_offpolicy.envs._monitor import Monitor
from tf2rl_offpolicy.envs._normalize import VecNormalize, sync_envs_normalization
from tf2rl_offpolicy.envs._subprocess import SubprocVecEnv
from tf2rl_offpolicy.envs._transpose import VecTransposeImage
from tf2rl_offpolicy.envs._vec_monitor import VecMonitor
from tf2rl_offpolicy.envs._wrapper import VecEnvWrapper

__all__ = [
    "AtariWrapper",
    "DummyVecEnv",
    "Monitor",
    "SubprocVecEnv",
    "VecEnv",
    "VecEnvWrapper",
    "VecFrameStack",
    "VecMonitor",
    "VecNormalize",
    "VecTransposeImage",
    "check_env",
    "make_atari_env",
    "make_vec_env",
    "set_random_seed",
    "sync_envs_normalization",
]
