"""Every name that a script for Stable-Baselines3's off-policy models imports, under one module.

Those below exist for such scripts alone. Any other name is looked up at the top of the package.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tf2rl_offpolicy._schedules import LinearDecay as LinearSchedule
from tf2rl_offpolicy.envs._base import Step as VecEnvStepReturn
from tf2rl_offpolicy.logs._logger import DEBUG, DISABLED, ERROR, INFO, WARN, make_output_format
from tf2rl_offpolicy.logs._tensorboard import TensorBoardOutputFormat
from tf2rl_offpolicy.logs._writers import (
    CSVOutputFormat,
    HumanOutputFormat,
    JSONOutputFormat,
    KVWriter,
    SeqWriter,
)
from tf2rl_offpolicy.replay import ReplayBuffer as DictReplayBuffer
from tf2rl_offpolicy.replay._sb3_form import ReplayBufferSamples
from tf2rl_offpolicy.replay._sb3_form import ReplayBufferSamples as DictReplayBufferSamples
from tf2rl_offpolicy.sb3 import results_plotter
from tf2rl_offpolicy.sb3._bit_flipping import BitFlippingEnv, GoalSelectionStrategy
from tf2rl_offpolicy.sb3._monitor_files import LoadMonitorResultsError, get_monitor_files, load_results
from tf2rl_offpolicy.sb3._preprocessing import (
    check_for_nested_spaces,
    get_action_dim,
    get_flattened_obs_dim,
    get_obs_shape,
    is_image_space,
    is_image_space_channels_first,
    maybe_transpose,
)
from tf2rl_offpolicy.sb3._running_mean_std import RunningMeanStd
from tf2rl_offpolicy.sb3._utils import (
    ConstantSchedule,
    FloatSchedule,
    VectorizedActionNoise,
    check_for_correct_spaces,
    check_shape_equal,
    configure_logger,
    constant_fn,
    explained_variance,
    get_latest_run_id,
    get_linear_fn,
    get_schedule_fn,
    get_system_info,
    is_vectorized_observation,
    zip_strict,
)
from tf2rl_offpolicy.sb3._wrappers import (
    VecCheckNan,
    VecExtractDictObs,
    is_vecenv_wrapped,
    is_wrapped,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
    unwrap_wrapper,
)
from tf2rl_offpolicy.sb3.results_plotter import (
    X_EPISODES,
    X_TIMESTEPS,
    X_WALLTIME,
    plot_curves,
    plot_results,
    rolling_window,
    ts2xy,
    window_func,
)

if TYPE_CHECKING:
    from tf2rl_offpolicy.sb3._qrdqn import QRDQN

__all__ = [
    "DEBUG",
    "DISABLED",
    "ERROR",
    "INFO",
    "QRDQN",
    "WARN",
    "X_EPISODES",
    "X_TIMESTEPS",
    "X_WALLTIME",
    "BitFlippingEnv",
    "CSVOutputFormat",
    "ConstantSchedule",
    "DictReplayBuffer",
    "DictReplayBufferSamples",
    "FloatSchedule",
    "GoalSelectionStrategy",
    "HumanOutputFormat",
    "JSONOutputFormat",
    "KVWriter",
    "LinearSchedule",
    "LoadMonitorResultsError",
    "ReplayBufferSamples",
    "RunningMeanStd",
    "SeqWriter",
    "TensorBoardOutputFormat",
    "VecCheckNan",
    "VecEnvStepReturn",
    "VecExtractDictObs",
    "VectorizedActionNoise",
    "check_for_correct_spaces",
    "check_for_nested_spaces",
    "check_shape_equal",
    "configure_logger",
    "constant_fn",
    "explained_variance",
    "get_action_dim",
    "get_flattened_obs_dim",
    "get_latest_run_id",
    "get_linear_fn",
    "get_monitor_files",
    "get_obs_shape",
    "get_schedule_fn",
    "get_system_info",
    "is_image_space",
    "is_image_space_channels_first",
    "is_vecenv_wrapped",
    "is_vectorized_observation",
    "is_wrapped",
    "load_results",
    "make_output_format",
    "maybe_transpose",
    "plot_curves",
    "plot_results",
    "results_plotter",
    "rolling_window",
    "ts2xy",
    "unwrap_vec_normalize",
    "unwrap_vec_wrapper",
    "unwrap_wrapper",
    "window_func",
    "zip_strict",
]


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    home = f"{__name__}._qrdqn" if name == "QRDQN" else "tf2rl_offpolicy"  # The first loads TensorFlow.
    return getattr(importlib.import_module(home), name)
