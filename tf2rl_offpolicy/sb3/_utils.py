"""Those of Stable-Baselines3's ``utils`` that need no PyTorch."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._noise import ActionNoise
from tf2rl_offpolicy._schedules import LinearDecay
from tf2rl_offpolicy._settings import checked, function, integer
from tf2rl_offpolicy._spaces import Array, Observations, Space, require_same_spaces
from tf2rl_offpolicy.logs._logger import Logger, configure
from tf2rl_offpolicy.logs._tensorboard import latest_run, run_folder
from tf2rl_offpolicy.state._files import PathLike, local

Schedule = Callable[[float], float]  # Of the remaining progress, from 1 to 0.


def constant_fn(val: float) -> LinearDecay:
    """A schedule that stays at ``val``. Also ``ConstantSchedule``."""
    return LinearDecay(val, val)


def get_linear_fn(start: float, end: float, end_fraction: float) -> LinearDecay:
    """A ``LinearDecay``. Also ``LinearSchedule``."""
    return LinearDecay(start, end, end_fraction)


def get_schedule_fn(value_schedule: Schedule | float) -> Schedule:
    """A schedule as it is, or a constant one from a number. Also ``FloatSchedule``."""
    if isinstance(value_schedule, (int, float)):
        return constant_fn(value_schedule)
    return checked("value_schedule", value_schedule, function)


ConstantSchedule, FloatSchedule = constant_fn, get_schedule_fn


def VectorizedActionNoise(base_noise: ActionNoise, n_envs: int) -> ActionNoise:
    """``base_noise`` itself, since a model gives each of its envs a copy."""
    checked("n_envs", n_envs, integer(1))
    return base_noise


def explained_variance(y_pred: Array, y_true: Array) -> float:
    """1 − Var(``y_true`` − ``y_pred``) / Var(``y_true``), or NaN if ``y_true`` is constant."""
    if np.ndim(y_true) != 1 or np.shape(y_pred) != np.shape(y_true):
        raise UsageError(f"Give two vectors of one length, not {np.shape(y_pred)} and {np.shape(y_true)}.")
    spread = np.var(y_true)
    return float(1 - np.var(np.subtract(y_true, y_pred)) / spread) if spread else np.nan


def get_latest_run_id(log_path: PathLike = "", log_name: str = "") -> int:
    """The highest N of the folders ``log_path/log_name_N``, or 0."""
    return latest_run(local(log_path or "."), log_name)


def configure_logger(
    verbose: int = 0,
    tensorboard_log: PathLike | None = None,
    tb_log_name: str = "",
    reset_num_timesteps: bool = True,
) -> Logger:
    """The logger that ``learn`` makes from these arguments."""
    formats = ["stdout"] if verbose else []
    if tensorboard_log is None:
        return configure(None, formats)
    return configure(
        run_folder(local(tensorboard_log), tb_log_name, reset_num_timesteps), [*formats, "tensorboard"]
    )


def check_for_correct_spaces(env: Any, observation_space: Space, action_space: Space) -> None:
    """Raise ``ValueError`` unless ``env`` has these spaces."""
    require_same_spaces(env, observation_space, action_space)


def check_shape_equal(space1: Space, space2: Space) -> None:
    """Raise ``AssertionError`` unless the spaces have the same keys and shapes."""
    one, other = ({leaf.key: leaf.shape for leaf in Observations(each).leaves} for each in (space1, space2))
    if one != other:
        raise AssertionError(f"The spaces {space1} and {space2} differ in their keys or shapes.")


def is_vectorized_observation(observation: Any, observation_space: Space) -> bool:
    """Whether it is a batch. What is neither a batch nor one observation of the space is a ``ValueError``."""
    _, is_single = Observations(observation_space).as_batch(observation)
    return not is_single


def zip_strict(*iterables: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    """``zip`` with ``strict=True``."""
    return zip(*iterables, strict=True)


def get_system_info(print_info: bool = True) -> tuple[dict[str, str], str]:
    """The system and the versions of packages, as a dict and as text."""
    from tf2rl_offpolicy.serving._assets import versions

    info = {"OS": platform.platform(), **versions()}
    text = "".join(f"- {name}: {value}\n" for name, value in info.items())
    if print_info:
        print(text)
    return info, text
