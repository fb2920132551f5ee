"""The evaluations of ``train``: at intervals, and after the last update."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

from tf2rl_offpolicy.cli._config import RunSettings
from tf2rl_offpolicy.envs import VecEnv
from tf2rl_offpolicy.logs._video import require_pictures
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.trainer._evaluator import Evaluator, require_fit
from tf2rl_offpolicy.training._best import Score
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._reports import record_weights
from tf2rl_offpolicy.training._run import Run

# Gets the step, the mean return and the success rate. False stops the run.
OnEvaluation = Callable[[int, float, float | None], bool | None]


class Evaluations(Hook):
    """Saves the best model into ``folder``. All evaluations have the same starts, so luck does not choose it."""

    state_key = "evaluations"
    may_set_weights = False

    def __init__(
        self,
        model: OffPolicyAlgorithm,
        env: VecEnv,
        settings: RunSettings,
        folder: Path,
        listener: OnEvaluation | None,
    ) -> None:
        require_fit(model.trainer, env)
        if settings.eval_video:
            require_pictures(env)
        self._model, self._env, self._folder, self._listener = model, env, folder, listener
        self._episodes, self._evaluator = settings.eval_episodes, Evaluator(settings.eval_video)
        # Both count steps of the vector env.
        self._period, self._ticks = math.ceil(settings.eval_freq / settings.n_envs), 0
        self._last_step, self.last_mean = 0, -math.inf
        self.success_rate: float | None = None

    @property
    def best_mean(self) -> float:
        return self._evaluator.best.leader.mean

    def before_step(self, run: Run) -> None:
        """A run that is extended has not had the evaluation that was due at its former end."""
        self._evaluate_if_due(run)

    def on_step(self, run: Run) -> None:
        self._ticks += 1
        if run.clock.steps < run.total:  # The last step's evaluation waits for that step's updates.
            self._evaluate_if_due(run)

    def on_end(self, run: Run) -> None:
        if not run.is_stopped:
            self._evaluate(run)

    def _evaluate_if_due(self, run: Run) -> None:
        if self._period and self._ticks % self._period == 0 and run.clock.steps != self._last_step:
            self._evaluate(run)

    def _evaluate(self, run: Run) -> None:
        self._last_step, logger = run.clock.steps, self._model.logger
        record_weights(run, logger)
        outcome = self._evaluator.evaluate(self._model, self._env, self._episodes, starts=0)
        outcome.log(logger, self._last_step)
        self.last_mean, self.success_rate = outcome.mean, outcome.success_rate
        if outcome.is_best:
            self._model.save(self._folder / "best_model.zip")
        if self._listener and self._listener(self._last_step, self.last_mean, self.success_rate) is False:
            run.stop()

    def get_state(self) -> State:
        best = list(self._evaluator.best.leader)
        return {"ticks": self._ticks, "best": best, "last_step": self._last_step, "last_mean": self.last_mean}

    def set_state(self, state: State) -> None:
        self._ticks, self._evaluator.best.leader = state["ticks"], Score(*state["best"])
        self._last_step, self.last_mean = state["last_step"], state["last_mean"]
