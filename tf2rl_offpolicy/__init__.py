"""Off-policy reinforcement learning for TensorFlow 2, Keras 3 and Gymnasium.

The public names are those in ``__all__``. They are imported on first use, so importing the package does not
load TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from tf2rl_offpolicy._version import __version__

if TYPE_CHECKING:
    from tf2rl_offpolicy._errors import (
        ExportError,
        FileFormatError,
        InexactResumeWarning,
        NonFiniteError,
        UsageError,
        WorkerError,
    )
    from tf2rl_offpolicy._noise import ActionNoise, NormalActionNoise, OrnsteinUhlenbeckActionNoise
    from tf2rl_offpolicy._sac_learner import SACLearner
    from tf2rl_offpolicy._schedules import ConstantSchedule, LinearDecay, LinearSchedule, PiecewiseSchedule
    from tf2rl_offpolicy.deepq import BASELINES_CONFIG, DEEPQ_CONFIG, DeepqLearner, load
    from tf2rl_offpolicy.distributed import Actors
    from tf2rl_offpolicy.envs import (
        DummyVecEnv,
        Monitor,
        SubprocVecEnv,
        VecEnv,
        VecEnvWrapper,
        VecFrameStack,
        VecMonitor,
        VecNormalize,
        check_env,
        make_atari_env,
        make_vec_env,
        set_random_seed,
        sync_envs_normalization,
    )
    from tf2rl_offpolicy.models._algorithms import DDPG, DQN, SAC, TD3, TQC, CrossQ
    from tf2rl_offpolicy.models._callbacks import (
        BaseCallback,
        CallbackList,
        ConvertCallback,
        EventCallback,
        ProgressBarCallback,
    )
    from tf2rl_offpolicy.models._evaluation_callbacks import (
        EvalCallback,
        StopTrainingOnNoModelImprovement,
        StopTrainingOnRewardThreshold,
    )
    from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
    from tf2rl_offpolicy.models._periodic_callbacks import (
        CheckpointCallback,
        EveryNTimesteps,
        LogEveryNTimesteps,
        StopTrainingOnMaxEpisodes,
    )
    from tf2rl_offpolicy.models._policies import (
        BasePolicy,
        CnnPolicy,
        LnCnnPolicy,
        LnMlpPolicy,
        MlpPolicy,
        MultiInputPolicy,
    )
    from tf2rl_offpolicy.networks import build_q_func, cnn_to_mlp, mlp
    from tf2rl_offpolicy.replay import ExpertDataset, HerReplayBuffer, PrioritizedReplayBuffer, ReplayBuffer
    from tf2rl_offpolicy.serving import ActWrapper, ExportedPolicy
    from tf2rl_offpolicy.training import HParam, Image, Logger, Video, configure, evaluate_policy, safe_mean

_HOMES = {
    "deepq": ["BASELINES_CONFIG", "DEEPQ_CONFIG", "DeepqLearner", "load"],
    "_sac_learner": ["SACLearner"],
    "serving": ["ActWrapper", "ExportedPolicy"],
    "distributed": ["Actors"],
    "models._algorithms": ["DDPG", "DQN", "SAC", "TD3", "TQC", "CrossQ"],
    "models._model": ["OffPolicyAlgorithm"],
    "models._policies": [
        "BasePolicy",
        "CnnPolicy",
        "LnCnnPolicy",
        "LnMlpPolicy",
        "MlpPolicy",
        "MultiInputPolicy",
    ],
    "models._callbacks": [
        "BaseCallback",
        "CallbackList",
        "ConvertCallback",
        "EventCallback",
        "ProgressBarCallback",
    ],
    "models._periodic_callbacks": [
        "CheckpointCallback",
        "EveryNTimesteps",
        "LogEveryNTimesteps",
        "StopTrainingOnMaxEpisodes",
    ],
    "models._evaluation_callbacks": [
        "EvalCallback",
        "StopTrainingOnNoModelImprovement",
        "StopTrainingOnRewardThreshold",
    ],
    "training": ["HParam", "Image", "Logger", "Video", "configure", "evaluate_policy", "safe_mean"],
    "networks": ["build_q_func", "cnn_to_mlp", "mlp"],
    "replay": ["ExpertDataset", "HerReplayBuffer", "PrioritizedReplayBuffer", "ReplayBuffer"],
    "envs": [
        "DummyVecEnv",
        "Monitor",
        "SubprocVecEnv",
        "VecEnv",
        "VecEnvWrapper",
        "VecFrameStack",
        "VecMonitor",
        "VecNormalize",
        "check_env",
        "make_atari_env",
        "make_vec_env",
        "set_random_seed",
        "sync_envs_normalization",
    ],
    "_schedules": ["ConstantSchedule", "LinearDecay", "LinearSchedule", "PiecewiseSchedule"],
    "_noise": ["ActionNoise", "NormalActionNoise", "OrnsteinUhlenbeckActionNoise"],
    "_errors": [
        "ExportError",
        "FileFormatError",
        "InexactResumeWarning",
        "NonFiniteError",
        "UsageError",
        "WorkerError",
    ],
}

__all__ = [
    "BASELINES_CONFIG",
    "DDPG",
    "DEEPQ_CONFIG",
    "DQN",
    "SAC",
    "TD3",
    "TQC",
    "ActWrapper",
    "ActionNoise",
    "Actors",
    "BaseCallback",
    "BasePolicy",
    "CallbackList",
    "CheckpointCallback",
    "CnnPolicy",
    "ConstantSchedule",
    "ConvertCallback",
    "CrossQ",
    "DeepqLearner",
    "DummyVecEnv",
    "EvalCallback",
    "EventCallback",
    "EveryNTimesteps",
    "ExpertDataset",
    "ExportError",
    "ExportedPolicy",
    "FileFormatError",
    "HParam",
    "HerReplayBuffer",
    "Image",
    "InexactResumeWarning",
    "LinearDecay",
    "LinearSchedule",
    "LnCnnPolicy",
    "LnMlpPolicy",
    "LogEveryNTimesteps",
    "Logger",
    "MlpPolicy",
    "Monitor",
    "MultiInputPolicy",
    "NonFiniteError",
    "NormalActionNoise",
    "OffPolicyAlgorithm",
    "OrnsteinUhlenbeckActionNoise",
    "PiecewiseSchedule",
    "PrioritizedReplayBuffer",
    "ProgressBarCallback",
    "ReplayBuffer",
    "SACLearner",
    "StopTrainingOnMaxEpisodes",
    "StopTrainingOnNoModelImprovement",
    "StopTrainingOnRewardThreshold",
    "SubprocVecEnv",
    "UsageError",
    "VecEnv",
    "VecEnvWrapper",
    "VecFrameStack",
    "VecMonitor",
    "VecNormalize",
    "Video",
    "WorkerError",
    "__version__",
    "build_q_func",
    "check_env",
    "cnn_to_mlp",
    "configure",
    "evaluate_policy",
    "load",
    "make_atari_env",
    "make_vec_env",
    "mlp",
    "safe_mean",
    "set_random_seed",
    "sync_envs_normalization",
]

gymnasium.register("PointMaze-v0", "tf2rl_offpolicy.envs._maze:PointMaze")


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
