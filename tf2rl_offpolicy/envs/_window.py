"""A window for the pictures of envs that were made with ``render_mode="rgb_array"``."""

from __future__ import annotations

from typing import Any

import gymnasium as gym

from tf2rl_offpolicy._errors import import_extra
from tf2rl_offpolicy._spaces import Array


class _Still(gym.Env[Any, Any]):
    """An env that renders a given picture, since Gymnasium's ``HumanRendering`` shows only envs."""

    render_mode = "rgb_array"
    observation_space = action_space = gym.spaces.Discrete(1)
    picture: Any = None

    def __init__(self, fps: float) -> None:
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}

    def reset(self, **kwargs: Any) -> tuple[int, dict[str, Any]]:
        return 0, {}

    def render(self) -> Any:
        return self.picture


class Window:
    def __init__(self, fps: float) -> None:
        import_extra("pygame", "video", "render('human')")
        self._still = _Still(fps)
        self._screen = gym.wrappers.HumanRendering(self._still)

    def show(self, picture: Array) -> None:
        self._still.picture = picture
        self._screen.reset()
