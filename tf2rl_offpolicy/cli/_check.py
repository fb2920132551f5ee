"""``check``: what a few seconds of random play say about an env. It needs no TensorFlow."""

from __future__ import annotations

import contextlib
import itertools
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._registry import commands_for
from tf2rl_offpolicy._spaces import Array, Leaf, Observations, Space
from tf2rl_offpolicy.cli._envs import EnvMaker
from tf2rl_offpolicy.cli._table import table
from tf2rl_offpolicy.envs._attributes import equal
from tf2rl_offpolicy.envs._check import RandomStep, checked_steps, space_warnings
from tf2rl_offpolicy.envs._member import Member
from tf2rl_offpolicy.replay._storage import bytes_per_step
from tf2rl_offpolicy.state._memory import memory_limit

_STEPS = 2000
_SECONDS = 5.0
_MOST_BYTES = 1 << 28  # Of observations kept for the survey.
_BEFORE_RESTORE, _AFTER_RESTORE = 7, 50  # Steps.
_FAR_APART = 100  # The ratio of two features' spreads above which they need scaling.


def _survey(member: Member) -> Iterator[RandomStep]:
    """Random steps, until the limit of steps, time or memory."""
    end, size = time.monotonic() + _SECONDS, 0
    for step in itertools.islice(checked_steps(member), _STEPS):
        yield step
        size += sum(part.nbytes for part in step.observation)
        if time.monotonic() > end or size > _MOST_BYTES:
            return


def _resume_problems(member: Member, maker: EnvMaker) -> list[str]:
    """Restore a second env from the first in mid-episode, and see whether both go on alike."""
    if problems := member.start_recording():
        return problems
    actions = Actions(member.spaces()[1])
    batch = actions.to_env(actions.uniform(np.random.default_rng(1), _BEFORE_RESTORE + _AFTER_RESTORE))
    plays = [actions.row(batch, i) for i in range(_BEFORE_RESTORE + _AFTER_RESTORE)]
    member.reset(seed=1)
    for action in plays[:_BEFORE_RESTORE]:
        member.step(action)
    state = member.snapshot()
    expected = [_outcome(member, action) for action in plays[_BEFORE_RESTORE:]]
    with contextlib.closing(Member(maker())) as twin:
        twin.reset(seed=2)
        if problems := twin.start_recording() + twin.restore(state):
            return problems
        alike = all(
            equal(_outcome(twin, action), each)
            for action, each in zip(plays[_BEFORE_RESTORE:], expected, strict=True)
        )
    return [] if alike else ["a restored env goes on differently, so get_state misses some of its state"]


def _outcome(member: Member, action: Any) -> list[Any]:
    observation, reward, done, *_ = member.step(action)
    return [*map(np.array, Observations(member.spaces()[0]).split(observation)), float(reward), done]


def _range(low: ArrayLike, high: ArrayLike) -> str:
    return f"{float(np.min(low)):.4g} to {float(np.max(high)):.4g}"


def _bounds(space: Space) -> str:
    if not isinstance(space, spaces.Box):
        return str(space)
    pairs = [_range(*pair) for pair in zip(space.low.flat[:5], space.high.flat[:5], strict=True)]
    return ", ".join(pairs) if len(pairs) < 5 and len(set(pairs)) > 1 else _range(space.low, space.high)


def _field(name: str, space: Any) -> dict[str, Any]:
    return {"name": name, "dtype": space.dtype.name, "shape": list(space.shape), "bounds": _bounds(space)}


def _notes(
    leaves: Sequence[Leaf], columns: Sequence[Array], steps: Sequence[RandomStep], space: Space
) -> Iterator[str]:
    """Advice on the env. ``columns`` has an array (steps, *shape) for each leaf."""
    yield from space_warnings(space)
    spreads = [
        column.std(0).ravel() for leaf, column in zip(leaves, columns, strict=True) if leaf.is_readings
    ]
    varying = [spread for spread in itertools.chain(*spreads) if spread > 0]
    if varying and max(varying) > _FAR_APART * min(varying):
        yield (
            f"The features' spreads run from {min(varying):.3g} to {max(varying):.3g}, so they need scaling. "
            "train, DeepqLearner and preset='auto' do that for an env that has no preset."
        )
    if not any(step.done for step in steps):
        yield f"No episode ended in {len(steps):,} steps. If none ever does, wrap the env in a TimeLimit."
    if len({step.reward for step in steps}) == 1 and not any(
        step.done and not step.truncated for step in steps
    ):
        yield "Every random step had the same reward, so learning will depend on exploration."


def examine(name: str, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    maker = EnvMaker(name, kwargs)
    with warnings.catch_warnings(), contextlib.closing(Member(maker())) as member:
        # Gymnasium's own checker would say the same things, less clearly.
        warnings.filterwarnings("ignore", module="gymnasium.utils.passive_env_checker")
        observation_space, action_space = member.spaces()
        leaves, actions = Observations(observation_space).leaves, Actions(action_space)
        steps = list(_survey(member))
        problems, stacking = _resume_problems(member, maker), member.stacking()
    columns = [np.stack(column) for column in zip(*(step.observation for step in steps), strict=True)]
    rewards, ends = [step.reward for step in steps], [i + 1 for i, step in enumerate(steps) if step.done]
    parts = [_field(part.name, part.leaf.space) for part in actions.parts]
    action_bytes = int(np.prod(actions.shape)) * actions.dtype.itemsize
    return {
        "env": name,
        "observations": [
            {**_field(leaf.field, leaf.space), "seen": _range(column, column)}
            for leaf, column in zip(leaves, columns, strict=True)
        ],
        "action": {"name": "action", "parts": parts} if actions.has_parts else parts[0],
        "algorithms": commands_for(actions.kind),
        "steps": len(steps),
        "rewards": _range(rewards, rewards),
        "episodes": len(ends),
        "truncated": sum(step.truncated for step in steps),
        "mean_length": ends[-1] / len(ends) if ends else None,
        "random_return": sum(rewards[: ends[-1]]) / len(ends) if ends else None,
        "steps_per_second": len(steps) / max(sum(step.seconds for step in steps), 1e-9),
        "replay_bytes_per_step": bytes_per_step(leaves, action_bytes, stacking),
        "exact_resume": not problems,
        "resume_problems": problems,
        "notes": list(_notes(leaves, columns, steps, observation_space)),
    }


def describe(report: Mapping[str, Any]) -> str:
    fields = [
        (each["name"], each["dtype"], str(tuple(each["shape"])), each["bounds"], each.get("seen", ""))
        for each in (*report["observations"], *report["action"].get("parts", [report["action"]]))
    ]
    episodes, size, limit = "none ended", report["replay_bytes_per_step"], memory_limit()
    if report["episodes"]:
        episodes = (
            f"{report['episodes']} ended, {report['truncated']} of them by a time limit; mean length "
            f"{report['mean_length']:.0f}, mean return {report['random_return']:.4g}"
        )
    memory = f" (this machine has {limit / 1e9:,.1f} GB)" if limit else ""
    facts = [
        ("Random play", f"{report['steps']:,} steps, all finite and within the spaces; no NaN"),
        ("Episodes", episodes),
        ("Speed", f"{report['steps_per_second']:,.0f} steps per second"),
        ("Replay memory", f"{size:,} bytes a step, {size / 1e3:,.2f} GB a million{memory}"),
        (
            "Resume",
            "exact" if report["exact_resume"] else f"not exact: {'; '.join(report['resume_problems'])}",
        ),
        ("Algorithms", ", ".join(report["algorithms"])),
    ]
    head, reward = ("", "Type", "Shape", "Bounds", "Seen"), ("reward", "", "", "", report["rewards"])
    verdict = [*(f"Note: {note}" for note in report["notes"]), f"{report['env']} is fit to train on."]
    return "\n\n".join([table([head, *fields, reward]), table(facts), "\n".join(verdict)])
