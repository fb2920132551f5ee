"""``estimate_value``: what a policy would earn, from a log that another policy wrote."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, fraction, integer, one_of, optional
from tf2rl_offpolicy._spaces import Array, Observations, Space
from tf2rl_offpolicy.estimation import _policies, _returns, _support
from tf2rl_offpolicy.estimation._fitted_q import Fit, fit_values
from tf2rl_offpolicy.estimation._intervals import half_width
from tf2rl_offpolicy.estimation._report import Evidence
from tf2rl_offpolicy.estimation._result import Estimate
from tf2rl_offpolicy.estimation._verdict import Figures, judge
from tf2rl_offpolicy.logged import _split
from tf2rl_offpolicy.logged._moments import Moments
from tf2rl_offpolicy.logged._spaces import spaces_of
from tf2rl_offpolicy.replay import _transitions
from tf2rl_offpolicy.replay._transitions import Transitions
from tf2rl_offpolicy.trainer._offline import require_same_meaning
from tf2rl_offpolicy.trainer._trainer import Trainer

_FEWEST_ROWS, _MOST_ROWS = 100, 200_000  # Of a longer log, evenly spread stretches are used.
_STRETCH = 4000
_FEWEST_STARTS = 20  # With fewer episodes, values are taken from any moment.
_HORIZONS_IN_BLOCK = 3


def estimate_value(
    policy: Any,
    log: Any,
    gamma: float | None = None,
    *,
    starts: str | None = None,
    history: int | None = None,
    observation_space: Space | None = None,
    action_space: Space | None = None,
    seed: int = 0,
) -> Estimate:
    """Estimate the mean discounted return of ``policy``'s greedy actions, and compare it with the logged policy's.

    ``policy`` is a model, an ``ActWrapper``, an ``ExportedPolicy``, or a function from a batch of raw observations to
    a batch of actions. A function's spaces come from the log, unless they are given. ``gamma`` is by default the
    policy's own, or 0.99. ``starts`` is ``"episodes"`` or ``"anywhere"``, and ``history`` is the number of
    observations that values depend on; by default the log decides both. A model keeps the result for its export.
    """
    stored = _policies.stored_policy(policy)
    about = _policies.about(stored)
    gamma = checked("gamma", about.get("gamma", 0.99) if gamma is None else gamma, fraction)
    starts = checked("starts", starts, optional(one_of("episodes", "anywhere")))
    history, rng = (
        checked("history", history, optional(integer(1))),
        np.random.default_rng(checked("seed", seed, integer())),
    )
    observations, actions = _spaces(stored, log, observation_space, action_space)
    require_same_meaning(about, log)
    transitions = _transitions.read(log, observations, actions)
    _require_enough(transitions, gamma)
    moments, is_start, is_unseen = _prepared(transitions, observations, actions, about)
    starts = starts or ("episodes" if is_start.sum() >= _FEWEST_STARTS else "anywhere")
    start_rows = np.flatnonzero(is_start) if starts == "episodes" else np.arange(len(is_start))

    own_history = about.get("history", 1)
    player = stored or _policies.FunctionPolicy(policy, observations, actions)
    chosen = _policies.greedy_actions(player, moments, observations, own_history)
    history = max(history or moments.needed_history(), own_history)
    figures, robust, evidence = _measure(moments, history, chosen, gamma, start_rows, is_unseen, rng)
    estimate = Estimate(
        **judge(figures)._asdict(),
        value=figures.value,
        logged_value=figures.logged_value,
        untried=figures.untried,
        effective_transitions=figures.effective,
        doubly_robust=robust,
        gamma=gamma,
        history=history,
        starts=starts,
        transitions=len(is_start),
        evidence=evidence,
    )
    if isinstance(trainer := getattr(policy, "trainer", None), Trainer):
        trainer.note_estimate(estimate.as_dict())
    return estimate


def _spaces(
    stored: Any, log: Any, observation_space: Space | None, action_space: Space | None
) -> tuple[Observations, Actions]:
    if stored:
        if observation_space is not None or action_space is not None:
            raise UsageError(
                "observation_space and action_space are for a function. This policy has its own."
            )
        return Observations(stored.observation_space), Actions(stored.action_space)
    if observation_space is None or action_space is None:
        found = spaces_of(log)
        observation_space = found[0] if observation_space is None else observation_space
        action_space = found[1] if action_space is None else action_space
    return Observations(observation_space), Actions(action_space)


def _require_enough(log: Transitions, gamma: float) -> None:
    if len(log.reward) < _FEWEST_ROWS:
        raise UsageError(
            f"An estimate needs at least {_FEWEST_ROWS} transitions, but the log has {len(log.reward)}."
        )
    if gamma == 1 and log.terminated.sum() < _FEWEST_STARTS:
        raise UsageError(
            f"With gamma=1 a return is finite only if episodes terminate, but {log.terminated.sum()} of the log's do. "
            "Choose a gamma below 1."
        )


def _prepared(
    log: Transitions, observations: Observations, actions: Actions, about: dict[str, Any]
) -> tuple[Moments, Array, Array]:
    """The moments of the rows to use; which of those rows begin episodes; and which the policy has not learned from."""
    begins, checksum = log.previous_rows() < 0, _split.checksum(log)
    is_start = begins if log.episode_start is None else log.episode_start | (np.arange(len(begins)) == 0)
    share = next((each["held_out"] for each in about.get("logs", ()) if each["checksum"] == checksum), 1.0)
    is_unseen = _split.held_out(log, share)
    if len(begins) > _MOST_ROWS:
        rows = np.flatnonzero(_split.blocks(begins, _STRETCH) * math.sqrt(2) % 1 < _MOST_ROWS / len(begins))
        log, is_start, is_unseen = log.take(rows), is_start[rows], is_unseen[rows]
    return Moments(log, observations, actions), is_start, is_unseen


def _measure(
    moments: Moments,
    history: int,
    chosen: Array,
    gamma: float,
    starts: Array,
    is_unseen: Array,
    rng: np.random.Generator,
) -> tuple[Figures, float | None, Evidence]:
    log, inputs = moments.log, moments.inputs(history)
    discount = np.where(log.terminated, 0, gamma).astype(np.float32)
    blocks = _split.blocks(moments.begins, math.ceil(_HORIZONS_IN_BLOCK / np.mean(1 - discount)))
    usable = is_unseen if is_unseen.any() else ~is_unseen
    untried = _support.untried(moments, inputs, chosen, rng)
    fit = fit_values(moments, inputs, chosen, discount, starts, usable, blocks, rng)
    values, member_values = fit.state_values.mean(0), fit.state_values[:, starts].mean(1)
    value, weights = float(member_values.mean()), fit.weights.mean(0)

    # Where an episode is cut off, the policy's value stands in for the rest, less the difference that is sought.
    returns = _returns.sums_ahead(moments, log.reward, discount, values[moments.next])
    unfinished = float(_returns.sums_ahead(moments, 0 * discount, discount, 1.0)[starts].mean())
    gains = (values[starts] - returns[starts]) / (1 - unfinished)
    # With the fit's errors taken out, what is left of a gain is the advantages of the actions that differ.
    errors = _returns.sums_ahead(moments, fit.errors.mean(0), discount)[starts] / (1 - unfinished)
    value_error, difference_error = (
        _error(fit, factor, starts, each, blocks)
        for factor, each in ((1, values[starts]), (1 / (1 - unfinished), gains))
    )
    figures = Figures(
        value=value,
        logged_value=value - float(gains.mean()),
        advantage=float((gains + errors).mean()),
        value_error=value_error,
        difference_error=difference_error,
        disagreement=float(member_values.std(ddof=1)),
        return_spread=float(returns.std()),
        untried=float(untried.mean()),
        effective=float(weights.sum() ** 2 / max(weights @ weights, 1e-300)),
        blocks=len(np.unique(blocks[usable])),
        robust_gap=0.0,
        was_seen=not is_unseen.any(),
    )
    robust = None
    if log.action_probability is not None and not moments.actions.box_size and usable[starts].any():
        found = _returns.doubly_robust(
            moments, chosen, discount, values, fit.errors.mean(0), starts[usable[starts]], blocks
        )
        robust = found.value
        if found.is_informative:
            figures = figures._replace(
                robust_gap=max(0.0, abs(robust - value) - half_width(found.error, figures.blocks))
            )
    evidence = Evidence(
        _actions(moments, chosen), untried, member_values, values[starts], returns[starts], weights[usable]
    )
    return figures, robust, evidence


def _error(fit: Fit, factor: float, starts: Array, by_start: Array, blocks: Array) -> float:
    """The standard error of the mean of ``by_start``, which ``factor`` times any error of the values goes into."""
    influences = factor * (fit.weights * fit.errors).mean(0)
    influences[starts] += (by_start - by_start.mean()) / len(starts)
    return _returns.standard_error(influences, blocks)


def _actions(moments: Moments, chosen: Array) -> dict[str, tuple[Array, Array]]:
    actions, count = moments.actions, len(moments.next)
    found: dict[str, tuple[Array, Array]] = {}
    logged, wanted = (actions.parts_in_env_units(each[:count]) for each in (moments.log.action, chosen))
    for part, one, other in zip(actions.parts, logged, wanted, strict=True):
        pairs = list(zip(one.reshape(count, -1).T, other.reshape(count, -1).T, strict=True))
        found |= {part.name if len(pairs) == 1 else f"{part.name}[{i}]": pair for i, pair in enumerate(pairs)}
    return found
