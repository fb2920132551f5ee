"""Finding a run's best weights with no second env.

From time to time a frozen copy of the policy goes on *trial*: it plays whole episodes of the training env
greedily. Those are ordinary steps of the run. They count towards its total and enter replay, and updates go on.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.logs._logger import Logger, chart
from tf2rl_offpolicy.networks._history import StateLayout
from tf2rl_offpolicy.replay._storage import TRUNCATED
from tf2rl_offpolicy.serving._acting import acting_of
from tf2rl_offpolicy.serving._caller import ActingCaller
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._best import BestModel, Score
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._run import Run
from tf2rl_offpolicy.training._snapshot import Snapshot

_TRIALS = 10  # In a run, unless that would put them further apart than the caller wants.
_FEWEST_EPISODES, _MOST_EPISODES = 2, 10  # In a trial. It takes two to tell how much they vary.
_WINDOW = 1 / 4  # The share of the time between two trials in which a trial takes up new episodes.


# The field names of the next three classes are keys in checkpoints.


class Kept(NamedTuple):
    """The best weights so far: their mean return, and the step and episode at which they were copied."""

    mean: float
    step: int
    episode: int
    weights: Snapshot


@dataclasses.dataclass
class _Play:
    """The part of one env's episode that a trial has played so far."""

    first: int  # The episode's length when the trial took it up. It is 0 unless the episode is endless.
    steps: int = 0
    reward: float = 0.0


@dataclasses.dataclass
class _Trial:
    weights: Snapshot
    step: int
    episode: int
    plays: dict[int, _Play] = dataclasses.field(default_factory=dict)  # By env.
    returns: list[float] = dataclasses.field(default_factory=list)


class Trials(Hook):
    """Holds trials at most ``interval`` steps apart, and has the best weights in ``kept``.

    ``on_best`` is given each set of weights that is kept.
    """

    state_key = "trials"
    may_set_weights = False

    def __init__(
        self,
        run: Run,
        logger: Callable[[], Logger],
        interval: int | None = None,
        on_best: Callable[[Snapshot], None] = lambda weights: None,
    ) -> None:
        if run.explorer.guide:
            raise UsageError("keep_best judges by the env's own goals, so it cannot go with goal_curiosity.")
        self._run, self._logger, self._on_best = run, logger, on_best
        self._longest_interval = interval or math.inf
        self._best = BestModel(prefer_later=True)
        self.kept: Kept | None = None
        self._trial: _Trial | None = None
        self._due = 0  # No trial but the last begins before this step.
        self._last_for = 0  # The total of the latest run that has had its last trial.

    def on_start(self, run: Run) -> None:
        self._live = acting_of(run.algorithm.policy, run.normalizer, run.algorithm.device)
        self._total, self._envs = run.total, run.source.envs
        self._interval = int(min(self._longest_interval, max(run.total // _TRIALS, 1)))
        self._window = _WINDOW * self._interval
        self._endless = max(run.total // (_TRIALS * self._envs), 1)  # An episode this long counts as endless.
        self._due = self._due or run.clock.steps + self._interval
        self._take_up_trial()

    def _take_up_trial(self) -> None:
        """Carry on with a trial that an earlier call or process left, in the envs that have not been reset."""
        self._run.explorer.override = None
        if trial := self._trial:
            lengths = self._run.episodes.lengths
            plays = trial.plays.items()
            trial.plays = {env: play for env, play in plays if lengths[env] == play.first + play.steps}
            with trial.weights.in_place(self._run):
                self._freeze()

    def _freeze(self) -> None:
        self._frozen = self._live.frozen_copy()
        self._greedy = ActingCaller(self._frozen, "greedy")
        self._run.explorer.override = self._act

    def _act(self, raw: Leaves, exploring: Array) -> Array:
        assert self._trial
        if not self._trial.plays:
            return exploring
        actions, envs = exploring.copy(), list(self._trial.plays)
        if recent := self._run.explorer.recent:
            windows, policy = self._frozen.normalize(recent.windows(raw)), self._run.algorithm.policy
            state = StateLayout(policy.inputs, policy.actions).state_before(windows)
            inputs = (*(window[:, -1] for window in windows[:-1]), state)
        else:
            inputs = self._frozen.normalize(raw)
        actions[envs] = self._greedy(inputs)[0][envs]
        return actions

    def on_step(self, run: Run) -> None:
        trial = self._trial
        if trial:
            self._count(trial, run)
            if not trial.plays and not self._wants_more(trial):
                self._judge(trial)
                return
        episodes = run.episodes
        if not episodes.ended_in and max(episodes.lengths) < self._endless:
            return
        if trial is None and self._begins_now():
            self._trial = trial = _Trial(Snapshot.of(run), run.clock.steps, run.clock.episodes + 1)
            self._freeze()
        for env, length in enumerate(episodes.lengths):
            can_join = env in episodes.ended_in or length >= self._endless
            if trial and can_join and env not in trial.plays and self._wants_more(trial):
                trial.plays[env] = _Play(length)

    def _begins_now(self) -> bool:
        """Whether a trial begins. The last one does so as late as it can, and no other may be in its way."""
        clock, recent = self._run.clock, self._run.episodes.recent
        if not clock.updates or clock.steps >= self._total or self._last_for == self._total:
            return False
        longest = max(*self._run.episodes.lengths, *(each["l"] for each in recent), 1)
        episode = self._envs * min(longest, self._endless)
        duration = max(_FEWEST_EPISODES * episode, min(self._window, _MOST_EPISODES * episode))
        last_call = self._total - duration - episode  # The next chance may be an episode away.
        if clock.steps > last_call:
            self._last_for = self._total
            return True
        return self._due <= clock.steps <= last_call - duration

    def _wants_more(self, trial: _Trial) -> bool:
        """An episode that has begun is played to its end, or short episodes would be favoured."""
        is_open = self._run.clock.steps < trial.step + self._window
        return len(trial.returns) + len(trial.plays) < (_MOST_EPISODES if is_open else _FEWEST_EPISODES)

    def _count(self, trial: _Trial, run: Run) -> None:
        episodes, steps = run.episodes, run.latest
        assert steps
        for env, play in list(trial.plays.items()):
            play.steps = episodes.lengths[env] - play.first
            play.reward += float(steps.reward[env])
            if env in episodes.ended_in:
                del trial.plays[env]
                if not play.first:
                    trial.returns.append(float(episodes.just_ended[episodes.ended_in.index(env)]["r"]))
                elif steps.ending[env] != TRUNCATED:
                    # This part of an episode is whole. One that a time limit has cut is too short to count.
                    trial.returns.append(play.reward)
            elif play.steps >= self._endless:
                del trial.plays[env]
                trial.returns.append(play.reward)

    def _judge(self, trial: _Trial) -> None:
        steps = self._run.clock.steps
        self._trial = self._run.explorer.override = None
        # Two thirds of the steps at least are left to exploring.
        self._due = max(trial.step + self._interval, steps + 2 * (steps - trial.step))
        if not trial.returns:
            return
        score = Score.of(trial.returns)
        chart(self._logger(), {"eval/mean_reward": score.mean}, trial.step)
        if self._best.accepts(score):
            self.kept = Kept(score.mean, trial.step, trial.episode, trial.weights)
            self._on_best(trial.weights)

    def on_end(self, run: Run) -> None:
        if self._trial and self._run.clock.steps >= self._total:
            self._judge(self._trial)

    def close(self) -> None:
        self._run.explorer.override = None

    def verdict(self) -> str:
        """One sentence on the weights that the run ends with."""
        if self.kept is None:
            return "Kept the last weights: the run was too short for a trial of greedy episodes."
        mean = np.format_float_positional(self.kept.mean, 5, fractional=False, trim="-")
        return f"Restored the best model: the weights of step {self.kept.step:,}, with a greedy return of {mean}."

    def get_state(self) -> State:
        kept, trial = self.kept, self._trial
        return {
            "leader": list(self._best.leader),
            "kept": kept and {**kept._asdict(), "weights": kept.weights._asdict()},
            "due": self._due,
            "last_for": self._last_for,
            "trial": trial and dataclasses.asdict(trial) | {"weights": trial.weights._asdict()},
        }

    def set_state(self, state: State) -> None:
        kept, trial = state["kept"], state["trial"]
        self._best.leader = Score(*state["leader"])
        self._due, self._last_for = state["due"], state["last_for"]
        self.kept = kept and Kept(**{**kept, "weights": Snapshot(**kept["weights"])})
        if trial:
            plays = {env: _Play(**play) for env, play in trial["plays"].items()}
            trial = _Trial(**{**trial, "weights": Snapshot(**trial["weights"]), "plays": plays})
        self._trial = trial
        self._take_up_trial()
