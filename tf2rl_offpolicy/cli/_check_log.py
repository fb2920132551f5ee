"""``check``: what a log holds, and what to mind when learning from it. It needs no TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._registry import commands_for
from tf2rl_offpolicy._spaces import Observations
from tf2rl_offpolicy.logged import Log, _split
from tf2rl_offpolicy.logged._moments import Moments, takes
from tf2rl_offpolicy.logged._spaces import spaces_of
from tf2rl_offpolicy.replay import _transitions
from tf2rl_offpolicy.replay._transitions import Transitions

_MOST_ROWS = 200_000  # The first so many decide the history.


def examine(name: str, source: Log | str) -> dict[str, Any]:
    observation_space, action_space = spaces_of(source)
    observations, actions = Observations(observation_space), Actions(action_space)
    log = _transitions.read(source, observations, actions)
    if not (count := len(log.reward)):
        raise UsageError(f"{name} is empty: it has no transitions.")
    history, episodes = 1, int((log.previous_rows() < 0).sum())
    if takes(observations) and count >= _split.SHORTEST_TO_SPLIT:
        history = Moments(log.take(np.arange(min(count, _MOST_ROWS))), observations, actions).needed_history()
    found: dict[str, Any] = {"transitions": count, "episodes": episodes}
    summary = f"Read {count:,} transitions in {episodes:,} episodes, with the actions {action_space}."
    if isinstance(source, Log):
        found, summary = {**source.counts, **source.about()}, source.report
    return {
        "log": name,
        **found,
        "observation_space": str(observation_space),
        "action_space": str(action_space),
        "history": history,
        "algorithms": commands_for(actions.kind, offline=True),
        "summary": summary,
        "notes": list(_notes(log, history)),
    }


def _notes(log: Transitions, history: int) -> Iterator[str]:
    if history > 1:
        yield (
            f"The next readings depend on the last {history} steps, and not only on the latest. Fit with "
            f"--history {history}."
        )
    if (log.action == log.action[0]).all():
        yield "The action never changes, so nothing shows what another would do."
    if (log.reward == log.reward[0]).all() and not log.terminated.any():
        yield "The reward never changes, so no policy is better than another."
    if len(log.reward) < _split.SHORTEST_TO_SPLIT:
        yield "The log is too short to hold a part out, so no policy that is fitted to it can be shown to be better."


def describe(report: Mapping[str, Any]) -> str:
    verdict = f"{report['log']} can be learned from, with {' or '.join(report['algorithms'])}."
    return "\n".join([report["summary"], "", *(f"Note: {note}" for note in report["notes"]), verdict])
