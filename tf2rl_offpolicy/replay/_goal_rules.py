"""The env's own rules for a step's reward and termination under any goal, applied to batches."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import NonFiniteError, UsageError
from tf2rl_offpolicy._spaces import Array, Observations

Rule = Callable[[Array, Array, Any], Any]  # (achieved [batch, *goal], goals [batch, *goal], infos [batch])

_CONTRACT = "compute_reward(achieved_goal, desired_goal, info) must take a batch of goals and return a reward for each"


def goal_leaves(codec: Observations) -> tuple[int, int]:
    """The indices of the achieved and the desired goal among the leaves."""
    found = {leaf.path: index for index, leaf in enumerate(codec.leaves)}
    if missing := [key for key in ("achieved_goal", "desired_goal") if (key,) not in found]:
        raise UsageError(
            "Hindsight replay needs a Dict observation with an array under 'achieved_goal' and one under "
            f"'desired_goal', but {codec.space} lacks {' and '.join(map(repr, missing))}."
        )
    achieved, desired = found["achieved_goal",], found["desired_goal",]
    shapes = codec.leaves[achieved].shape, codec.leaves[desired].shape
    if shapes[0] != shapes[1]:
        raise UsageError(
            f"achieved_goal has shape {shapes[0]} and desired_goal {shapes[1]}. They must agree."
        )
    return achieved, desired


class GoalRules:
    """``env`` is a vector env, or None. ``own_reward`` takes the place of its ``compute_reward``."""

    def __init__(self, env: Any, own_reward: Rule | None) -> None:
        def method(name: str) -> Rule | None:
            return functools.partial(env.call_one, name) if env is not None and env.has_attr(name) else None

        self._reward = own_reward or method("compute_reward")
        if env is not None and self._reward is None:
            raise UsageError(
                f"Hindsight replay needs the env's compute_reward, but it has none. {_CONTRACT}. Add it to the env, "
                "or pass replay_buffer_kwargs={'compute_reward': f}."
            )
        self._terminated = method("compute_terminated")
        self._probed = False  # Whether `compute_terminated` has been tried on a batch.
        self._best: float | None = None  # The reward for standing on the goal.

    def reward(self, achieved: Array, goals: Array, infos: Any) -> Array:
        if self._reward is None:
            raise UsageError(
                "Hindsight replay has no env to ask for rewards. Call set_env, or pass "
                "replay_buffer_kwargs={'compute_reward': f}."
            )
        rewards = np.asarray(self._reward(achieved, goals, infos), np.float32)
        if rewards.size != len(goals):
            raise UsageError(
                f"{_CONTRACT}, but for {len(goals)} goals its result has shape {rewards.shape}. Reduce over the last "
                "axis only, as in np.linalg.norm(achieved_goal - desired_goal, axis=-1)."
            )
        if not np.isfinite(rewards).all():
            raise NonFiniteError("compute_reward has returned a NaN or an infinity")
        return rewards.reshape(-1)

    def succeeded(self, rewards: Array, goals: Array, infos: Any) -> Array:
        """Whether each reward is what standing on the goal earns: 0 in most envs, 1 in some."""
        if self._best is None:
            self._best = float(self.reward(goals[:1], goals[:1], infos[:1])[0])
        return rewards >= self._best - 1e-6

    def terminated(self, achieved: Array, goals: Array, infos: Any) -> Array | None:
        """None if the env does not say, or if no goal ends its episodes."""
        if not self._probed:
            self._terminated = self._terminated and _batched(self._terminated, goals[:1], infos[0])
            self._probed = True
        if self._terminated is None:
            return None
        return np.asarray(self._terminated(achieved, goals, infos), bool).reshape(len(goals))


def _batched(rule: Rule, goal: Array, info: Any) -> Rule | None:
    """``rule`` in a form that takes batches, or None if even reaching ``goal`` ends no episode.

    Gymnasium-Robotics' ``compute_terminated`` gives one answer for a whole batch, so it is called goal by goal.
    """
    pair = np.concatenate([goal, goal])
    try:
        if np.size(rule(pair, pair, np.array([info, info]))) == 2:
            return rule
    except (TypeError, ValueError, IndexError):
        pass  # The rule takes single goals only.
    return functools.partial(_one_by_one, rule) if rule(goal[0], goal[0], info) else None


def _one_by_one(rule: Rule, achieved: Array, goals: Array, infos: Any) -> list[Any]:
    return [rule(*each) for each in zip(achieved, goals, infos, strict=True)]
