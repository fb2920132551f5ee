"""A point in a maze with thin walls (after Trott et al. 2019, arXiv 1911.01417): a long-horizon goal task."""

from __future__ import annotations

import math
import os
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, flag, integer, one_of, optional, path
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.envs._attributes import saved_as
from tf2rl_offpolicy.envs._maze_layout import Cell, Wall, generate_layout, read_layout
from tf2rl_offpolicy.state._tree import State

_LONGEST_MOVE = 0.95
_BOUNCE = 0.01
_GOAL_RADIUS = 0.15
_START_MARGIN, _GOAL_MARGIN = 0.05, 0.175
_PIXELS = 48  # Per cell.
_FLOOR, _WALL, _GOAL, _POINT = (255, 255, 255), (40, 40, 40), (230, 120, 20), (30, 100, 200)


def _distance(wall: Wall, x: float, y: float) -> float:
    return math.hypot(max(wall[0] - x, 0.0, x - wall[2]), max(wall[1] - y, 0.0, y - wall[3]))


@saved_as("PointMaze")
class PointMaze(gym.Env[dict[str, Array], Array]):
    """Get from the cell (0, 0) to a goal in the opposite corner within 50 steps.

    ``layout`` is a file's path or its text. Without one, a 10 × 10 maze is generated from ``maze_seed``. The reward
    is 0 within 0.15 of the goal, and else −1. Only with ``test=True`` does reaching the goal end the episode.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    max_steps = 50

    def __init__(
        self,
        layout: str | os.PathLike[str] | None = None,
        maze_seed: int = 0,
        test: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.test = checked("test", test, flag)
        self.render_mode = checked("render_mode", render_mode, one_of("rgb_array", None))
        maze_seed = checked("maze_seed", maze_seed, integer())
        checked("layout", layout, optional(path))
        if layout is not None and maze_seed:
            raise UsageError("maze_seed generates a layout, so it cannot go with layout. Leave one out.")
        self._maze = maze = generate_layout(maze_seed) if layout is None else read_layout(layout)
        self._walls_near = {
            cell: [wall for wall in maze.walls() if _distance(wall, *cell) < 1]
            for cell in ((0, 0), maze.last)
        }
        place = gym.spaces.Box(-0.5, np.array(maze.last, np.float32) + 0.5, (2,), np.float32)
        goals: Any = gym.spaces.Dict(observation=place, achieved_goal=place, desired_goal=place)
        self.observation_space = goals
        self.action_space = gym.spaces.Box(-_LONGEST_MOVE, _LONGEST_MOVE, (2,), np.float32)
        self._position = (0.0, 0.0)
        # The cell is tracked apart from the position, so that no rounding can take the point through a wall.
        self._cell = (0, 0)
        self._goal = np.array(maze.last, np.float32)
        self._steps = 0
        self._background: Array | None = None

    @property
    def layout(self) -> str:
        """The maze as text, in the form that the constructor takes."""
        return self._maze.text

    def _somewhere_in(self, cell: Cell, margin: float) -> tuple[float, float]:
        while True:
            x, y = (self.np_random.random(2) - 0.5 + cell).tolist()
            if all(_distance(wall, x, y) >= margin for wall in self._walls_near[cell]):
                return x, y

    def _observation(self) -> dict[str, Array]:
        position = np.array(self._position, np.float32)
        return {"observation": position, "achieved_goal": position.copy(), "desired_goal": self._goal.copy()}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        self._position, self._cell, self._steps = self._somewhere_in((0, 0), _START_MARGIN), (0, 0), 0
        self._goal = np.array(self._somewhere_in(self._maze.last, _GOAL_MARGIN), np.float32)
        return self._observation(), {}

    def _move(self, dx: float, dy: float) -> None:
        """Go from border to border. A wall takes away the motion across it, and leaves that along it."""
        (x, y), (column, row), maze = self._position, self._cell, self._maze
        while True:
            right, up = 1 if dx > 0 else -1, 1 if dy > 0 else -1
            # The shares of the remaining motion after which the point meets a border of its cell.
            to_x = (column + 0.5 * right - x) / dx if dx else 2.0
            to_y = (row + 0.5 * up - y) / dy if dy else 2.0
            share = to_x if to_x < to_y else to_y
            if share > 1:
                self._position, self._cell = (x + dx, y + dy), (column, row)
                return
            if share > 0:
                x, y, dx, dy = x + share * dx, y + share * dy, dx - share * dx, dy - share * dy
            if to_x < to_y:
                if (column - (right < 0), row) in maze.east:
                    column += right
                else:
                    x, dx = column + right * (0.5 - _BOUNCE * self.np_random.random()), 0.0
            elif (column, row - (up < 0)) in maze.north:
                row += up
            else:
                y, dy = row + up * (0.5 - _BOUNCE * self.np_random.random()), 0.0

    def step(self, action: Array) -> tuple[dict[str, Array], float, bool, bool, dict[str, Any]]:
        try:
            dx, dy = np.asarray(action).tolist()
            is_valid = math.isfinite(dx + dy)
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise UsageError(f"The action must be two finite numbers, but is {action!r}.")
        self._move(min(max(dx, -_LONGEST_MOVE), _LONGEST_MOVE), min(max(dy, -_LONGEST_MOVE), _LONGEST_MOVE))
        self._steps += 1
        observation = self._observation()
        # Success is judged on the float32 position, so that `compute_reward` agrees when given the observation.
        (x, y), (goal_x, goal_y) = observation["achieved_goal"].tolist(), self._goal.tolist()
        success = _within_reach(x - goal_x, y - goal_y)
        terminated, truncated = success and self.test, self._steps >= self.max_steps
        return observation, success - 1.0, terminated, truncated, {"is_success": success}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any = None) -> Any:
        """The rewards (...) for goals of (..., 2)."""
        offset = np.subtract(achieved_goal, desired_goal, dtype=np.float64)
        return _within_reach(offset[..., 0], offset[..., 1]) - np.float32(1)

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any = None) -> Any:
        return (self.compute_reward(achieved_goal, desired_goal) == 0) & self.test

    def render(self) -> Any:
        """The maze with y upwards, the goal in orange and the point in blue."""
        if self.render_mode is None:
            return None
        # The coordinates of each pixel's centre, with an eighth of a cell around the maze.
        xs, ys = (
            (np.arange(cells * _PIXELS + _PIXELS // 4) + 0.5) / _PIXELS - 0.625
            for cells in (self._maze.width, self._maze.height)
        )
        if self._background is None:
            self._background = np.full((len(ys), len(xs), 3), _FLOOR, np.uint8)
            for left, bottom, right, top in self._maze.walls():
                near = 1 / _PIXELS
                rows, columns = (
                    (ys > bottom - near) & (ys < top + near),
                    (xs > left - near) & (xs < right + near),
                )
                self._background[np.ix_(rows, columns)] = _WALL
        image = self._background.copy()
        for (x, y), radius, colour in ((self._goal, _GOAL_RADIUS, _GOAL), (self._position, 0.1, _POINT)):
            image[(xs - x) ** 2 + (ys[:, None] - y) ** 2 < radius**2] = colour
        return np.ascontiguousarray(image[::-1])

    def get_state(self) -> State:
        return {
            "layout": self.layout,
            "position": list(self._position),
            "cell": list(self._cell),
            "goal": self._goal.copy(),
            "steps": self._steps,
        }

    def set_state(self, state: State) -> None:
        if state["layout"] != self.layout:
            raise UsageError("The saved state is of another maze. Pass the layout or maze_seed that it had.")
        self._position, self._cell = tuple(state["position"]), tuple(state["cell"])
        self._goal, self._steps = np.array(state["goal"], np.float32), state["steps"]


def _within_reach(dx: Any, dy: Any) -> Any:
    return dx * dx + dy * dy < _GOAL_RADIUS * _GOAL_RADIUS
