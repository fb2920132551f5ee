"""The bit-flipping task of Andrychowicz et al. 2017, and the names of hindsight's strategies."""

from __future__ import annotations

import enum
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._settings import checked, integer
from tf2rl_offpolicy._spaces import Array


class GoalSelectionStrategy(enum.StrEnum):
    """The values ``"future"``, ``"final"`` and ``"episode"`` of ``goal_selection_strategy``."""

    FUTURE = "future"
    FINAL = "final"
    EPISODE = "episode"


class BitFlippingEnv(gym.Env[Any, Any]):
    """Set all of ``n_bits`` bits to 1, within ``max_steps`` steps (None: ``n_bits``). Each step before that costs 1.

    An action names the bit to flip. If ``continuous``, it has a number for each bit, and those above 0 flip.

    It keeps the bits as ``state``, and the episode's length as ``current_step``.
    """

    def __init__(self, n_bits: int = 10, continuous: bool = False, max_steps: int | None = None) -> None:
        self.n_bits, self.continuous = checked("n_bits", n_bits, integer(1)), continuous
        self.max_steps = n_bits if max_steps is None else checked("max_steps", max_steps, integer(1))
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict({key: gym.spaces.MultiBinary(n_bits) for key in keys})
        self.action_space = gym.spaces.Box(-1, 1, (n_bits,)) if continuous else gym.spaces.Discrete(n_bits)
        self.state, self.current_step = np.zeros(n_bits, np.int8), 0

    def _observation(self) -> dict[str, Array]:
        bits = self.state
        return {"observation": bits.copy(), "achieved_goal": bits.copy(), "desired_goal": np.ones_like(bits)}

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.current_step = self.np_random.integers(0, 2, self.n_bits, np.int8), 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[dict[str, Array], float, bool, bool, dict[str, Any]]:
        self.state[np.asarray(action) > 0 if self.continuous else action] ^= 1
        self.current_step += 1
        is_solved, is_late = bool(self.state.all()), self.current_step >= self.max_steps
        return self._observation(), 0.0 if is_solved else -1.0, is_solved, is_late, {"is_success": is_solved}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return -np.any(achieved_goal != desired_goal, axis=-1).astype(np.float32)
