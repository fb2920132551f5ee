"""Learning curves from monitor files, drawn on pyplot's current figure."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import import_extra
from tf2rl_offpolicy._settings import checked, one_of
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.sb3._monitor_files import load_results
from tf2rl_offpolicy.state._files import PathLike

X_TIMESTEPS = "timesteps"
X_EPISODES = "episodes"
X_WALLTIME = "walltime_hrs"
POSSIBLE_X_AXES = [X_TIMESTEPS, X_EPISODES, X_WALLTIME]
EPISODES_WINDOW = 100


def rolling_window(array: Array, window: int) -> Array:
    """A view with a further axis, which holds ``window`` neighbours along the last one."""
    return np.lib.stride_tricks.sliding_window_view(array, window, -1)


def window_func(var_1: Array, var_2: Array, window: int, func: Callable[..., Array]) -> tuple[Array, Array]:
    """``func`` of each window of ``var_2``, beside the value of ``var_1`` at that window's end."""
    return var_1[window - 1 :], func(rolling_window(var_2, window), axis=-1)


def ts2xy(data_frame: Any, x_axis: str) -> tuple[Array, Array]:
    """From the table of ``load_results``: when each episode ended, and its return.

    ``x_axis`` is ``X_TIMESTEPS``, ``X_EPISODES`` or ``X_WALLTIME``.
    """
    axes = {
        X_TIMESTEPS: data_frame["l"].to_numpy().cumsum(),
        X_EPISODES: np.arange(len(data_frame)),
        X_WALLTIME: data_frame["t"].to_numpy() / 3600,
    }
    return axes[checked("x_axis", x_axis, one_of(*axes))], data_frame["r"].to_numpy()


def plot_curves(
    xy_list: Sequence[tuple[Array, Array]], x_axis: str, title: str, figsize: tuple[float, float] = (8, 2)
) -> None:
    """A dot for each episode, and a line for the mean of the last ``EPISODES_WINDOW``."""
    pyplot = import_extra("matplotlib.pyplot", "plot", "A plot")
    figure = pyplot.figure(title, figsize=figsize)
    axes = figure.gca()
    for x, y in xy_list:
        axes.scatter(x, y, s=2)
        if len(x) >= EPISODES_WINDOW:
            axes.plot(*window_func(x, y, EPISODES_WINDOW, np.mean))
    axes.set(title=title, xlabel=x_axis, ylabel="Return", xlim=(0, None))
    figure.tight_layout()


def plot_results(
    dirs: Sequence[PathLike],
    num_timesteps: float | None,
    x_axis: str,
    task_name: str,
    figsize: tuple[float, float] = (8, 2),
) -> None:
    """``plot_curves`` for the monitor files of each folder, up to ``num_timesteps`` if that is given."""
    tables = [load_results(folder) for folder in dirs]
    if num_timesteps is not None:
        tables = [table[table["l"].cumsum() <= num_timesteps] for table in tables]
    plot_curves([ts2xy(table, x_axis) for table in tables], x_axis, task_name, figsize)
