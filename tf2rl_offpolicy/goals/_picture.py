"""A picture of 2-D goals for TensorBoard: where the agent has been, and where it is heading."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tf2rl_offpolicy._clock import crossed
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.logs._logger import ONLY_TENSORBOARD, Logger
from tf2rl_offpolicy.logs._tensorboard import Image
from tf2rl_offpolicy.replay import HerReplayBuffer

if TYPE_CHECKING:  # Env workers import this package, and must not load TensorFlow.
    from tf2rl_offpolicy.training._run import Run

_EVERY = 10_000  # Env steps between pictures.
_SIDE, _MARGIN = 320, 8  # Pixels.
_ACHIEVED, _RECENT = 30_000, 5000  # Steps to show from all of replay, and from its newest end.
_BLUE, _GREEN, _ORANGE = (31, 119, 180), (44, 160, 44), (255, 127, 14)


def draw(achieved: Array, desired: Array, chosen: Array) -> Array:
    """An RGB image of goals ``[count, 2]``: achieved in blue, the env's in green, chosen in orange. y points up."""
    points = np.concatenate([achieved, desired, chosen], dtype=np.float64)
    low, span = points.min(0), max(float(np.ptp(points, axis=0).max()), 1e-9)
    picture = np.full((_SIDE, _SIDE, 3), 255, np.uint8)
    for goals, colour, radius in ((achieved, _BLUE, 0), (desired, _GREEN, 1), (chosen, _ORANGE, 2)):
        x, y = np.rint((goals - low) / span * (_SIDE - 1 - 2 * _MARGIN) + _MARGIN).astype(int).T
        for across, up in np.ndindex(2 * radius + 1, 2 * radius + 1):
            picture[_SIDE - 1 - (y + up - radius), x + across - radius] = colour
    return picture


def report(run: Run, logger: Logger, since: int) -> None:
    """Log a picture if one has fallen due after the step ``since``, and the goals have two coordinates."""
    buffer = run.replay.buffer
    if not isinstance(buffer, HerReplayBuffer) or not crossed(since, run.clock.steps, _EVERY):
        return
    if not len(buffer) or buffer.stored_goals("dg", np.arange(1)).shape != (1, 2):
        return
    spread = np.linspace(0, len(buffer) - 1, min(_ACHIEVED, len(buffer))).astype(np.intp)
    recent = (buffer.pos - 1 - np.arange(min(_RECENT, len(buffer)))) % len(buffer)
    desired, pursued = buffer.stored_goals("dg", recent), buffer.stored_goals("bg", recent)
    picture = draw(buffer.stored_goals("ag", spread), desired, pursued[(pursued != desired).any(1)])
    logger.record("Explore/goals", Image(picture), ONLY_TENSORBOARD)
