"""The policy to be judged, whatever form it has, and what it would have done at each moment of a log."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Observations
from tf2rl_offpolicy.logged._moments import Moments
from tf2rl_offpolicy.serving import ActWrapper, ExportedPolicy

_BATCH = 4096


class FunctionPolicy:
    """Gives ``predict`` to a function from a batch of raw observations to a batch of actions."""

    takes_raw_observations = True  # Read by `evaluate_policy`, which then does not normalise.

    def __init__(self, function: Callable[[Any], Any], observations: Observations, actions: Actions) -> None:
        self._function, self._observations, self._actions = function, observations, actions

    def predict(self, observation: Any, state: Any = None, **_: Any) -> tuple[Any, None]:
        # These are copies, since the function may change them.
        leaves = [np.array(each) for each in self._observations.split(observation)]
        try:
            given = self._function(self._observations.join(leaves))
        except Exception as error:
            error.add_note(
                f"A policy function gets a batch of observations, here of shape {leaves[0].shape}."
            )
            raise
        actions = self._actions
        parts = actions.split(given)
        if len(parts[0]) != len(leaves[0]):
            raise UsageError(
                f"The policy function got {len(leaves[0]):,} observations, and returned {len(parts[0]):,} actions. It "
                "must take a batch, and return an action for each row."
            )
        return actions.join(
            [each.reshape(-1, *part.leaf.shape) for each, part in zip(parts, actions.parts, strict=True)]
        ), None


def stored_policy(policy: Any) -> ActWrapper | ExportedPolicy | None:
    """The policy as something that takes raw observations and knows its spaces. None for a plain function."""
    if isinstance(policy, (ActWrapper, ExportedPolicy)):
        return policy
    if isinstance(getattr(policy, "act", None), ActWrapper):
        return policy.act
    if not callable(policy) or isinstance(policy, type):
        raise UsageError(
            "The policy must be a model, an ActWrapper, an ExportedPolicy, or a function from a batch of "
            f"observations to a batch of actions, but is {policy!r}."
        )
    return None


def about(policy: ActWrapper | ExportedPolicy | None) -> dict[str, Any]:
    if policy is None:
        return {}
    return policy.origin.about() if isinstance(policy, ActWrapper) else policy.manifest


def greedy_actions(policy: Any, moments: Moments, observations: Observations, history: int) -> Array:
    """In model units, by moment. A policy with ``history`` remembers the logged actions, and not its own."""
    chosen, states = _predictions(policy, moments, observations, None)
    actions, follows = moments.actions, moments.previous >= 0
    for _ in range(history - 1):  # Each pass lets every state reach one step further back.
        assert states is not None
        states[: len(moments.next), -actions.size :] = actions.encoded(moments.log.action)
        chosen, states = _predictions(
            policy, moments, observations, states[moments.previous] * follows[:, None]
        )
    return chosen


def _predictions(
    policy: Any, moments: Moments, observations: Observations, states: Array | None
) -> tuple[Array, Array | None]:
    chosen, next_states, actions = [], [], moments.actions
    for start in range(0, len(moments), _BATCH):
        rows = slice(start, start + _BATCH)
        batch = observations.join([leaf[rows] for leaf in moments.leaves])
        action, state = policy.predict(batch, None if states is None else states[rows], deterministic=True)
        chosen.append(_in_model_units(actions, action))
        next_states.append(state)
    return np.concatenate(chosen), None if next_states[0] is None else np.concatenate(next_states)


def _in_model_units(actions: Actions, given: Any) -> Array:
    """Box components may lie outside their space, which may only be the range of the log. They then go beyond ±1."""
    parts, vectors = actions.split(given), []
    for part, values in zip(actions.parts, parts, strict=True):
        if not np.isfinite(values).all():
            raise UsageError(f"The policy's {part.name} is not finite for some of the log's observations.")
        if part.is_box:
            centre, radius = actions.centre[part.columns], actions.radius[part.columns]
            values = (values - centre) / np.where(radius > 0, radius, np.maximum(abs(centre), 1) * 1e-3)
        elif (outside := actions.outside(part, values)).any():
            raise UsageError(
                f"The policy takes the {part.name} {values[outside][0]}, which is outside {part.leaf.space}. If the "
                "plant allows it, pass the whole action_space."
            )
        else:
            values = values - actions.starts_of(part)
        vectors.append((part.columns.start, values))
    return (
        np.hstack([values for _, values in sorted(vectors, key=lambda each: each[0])])
        .astype(actions.dtype)
        .reshape(-1, *actions.shape)
    )
