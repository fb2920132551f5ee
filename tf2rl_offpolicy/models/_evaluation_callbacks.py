"""Evaluating during training, and stopping on the result."""

from __future__ import annotations

import math
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, flag, integer, number
from tf2rl_offpolicy.envs._make import as_vec_env, share_an_env
from tf2rl_offpolicy.logs._video import require_pictures
from tf2rl_offpolicy.models._callbacks import BaseCallback, EventCallback
from tf2rl_offpolicy.state._files import PathLike, atomic_write, local
from tf2rl_offpolicy.trainer._evaluator import Evaluator, Outcome, require_fit
from tf2rl_offpolicy.training._best import Score


class EvalCallback(EventCallback):
    """Plays ``n_eval_episodes`` on ``eval_env`` every ``eval_freq`` calls (0 or less: never).

    The results go to the log and to ``log_path/evaluations.npz``. A strictly better mean is saved as
    ``best_model_save_path/best_model.zip``, with its normaliser. With ``video``, TensorBoard also gets the
    first episode of each evaluation; ``eval_env`` then needs ``render_mode="rgb_array"``.

    Attributes:
        best_mean_reward (float): The best evaluation's mean return. ``last_mean_reward`` is the latest's.
        evaluations_timesteps (list): Each evaluation's step. ``evaluations_results``, ``evaluations_length`` and
            ``evaluations_successes`` have its episodes' returns, lengths and successes.
    """

    _kept = (
        *("best_mean_reward", "last_mean_reward", "evaluations_timesteps"),
        *("evaluations_results", "evaluations_length", "evaluations_successes"),
    )

    def __init__(
        self,
        eval_env: Any,
        callback_on_new_best: Any = None,
        callback_after_eval: Any = None,
        n_eval_episodes: int = 5,
        eval_freq: int = 10_000,
        log_path: PathLike | None = None,
        best_model_save_path: PathLike | None = None,
        deterministic: bool = True,
        render: bool = False,
        verbose: int = 1,
        warn: bool = True,
        *,
        video: bool = False,
    ) -> None:
        super().__init__(callback_after_eval, verbose)
        self.callback_on_new_best = self._adopt(callback_on_new_best)
        self.eval_env = as_vec_env(eval_env, monitor=True)
        self.n_eval_episodes: int = checked("n_eval_episodes", n_eval_episodes, integer(1))
        never = checked("eval_freq", eval_freq, number()) <= 0
        self.eval_freq: int = eval_freq if never else checked("eval_freq", eval_freq, integer(1))
        self.log_path = None if log_path is None else os.fspath(local(log_path) / "evaluations")
        self.best_model_save_path = None if best_model_save_path is None else str(local(best_model_save_path))
        self.deterministic, self.render, self.warn = deterministic, render, warn
        self.video: bool = checked("video", video, flag)
        if self.video:
            require_pictures(self.eval_env)
        self._evaluator = Evaluator(self.video)
        self.last_mean_reward = -math.inf
        self.evaluations_timesteps: list[int] = []
        self.evaluations_results: list[list[float]] = []
        self.evaluations_length: list[list[int]] = []
        self.evaluations_successes: list[list[bool]] = []

    @property
    def best_mean_reward(self) -> float:
        return self._evaluator.best.leader.mean

    @best_mean_reward.setter
    def best_mean_reward(self, mean: float) -> None:
        self._evaluator.best.leader = Score(mean)

    def child_callbacks(self) -> list[BaseCallback]:
        return [each for each in (self.callback_on_new_best, self.callback) if each]

    def _init_callback(self) -> None:
        require_fit(self.model.trainer, self.eval_env)
        if self.training_env and share_an_env(self.training_env, self.eval_env):
            warnings.warn(
                "eval_env is the training env, so each evaluation cuts the training episodes short. Make a "
                "second env.",
                stacklevel=2,
            )
        for folder in (self.best_model_save_path, self.log_path and Path(self.log_path).parent):
            if folder:
                Path(folder).mkdir(parents=True, exist_ok=True)

    def _on_step(self) -> bool:
        return self._evaluate() if self.eval_freq > 0 and self.n_calls % self.eval_freq == 0 else True

    def _evaluate(self) -> bool:
        step, options = (
            self.num_timesteps,
            {"deterministic": self.deterministic, "render": self.render, "warn": self.warn},
        )
        outcome = self._evaluator.evaluate(self.model, self.eval_env, self.n_eval_episodes, step, **options)
        self.last_mean_reward = outcome.mean
        self._write_results(outcome)
        outcome.log(self.logger, step)
        if self.verbose:
            score = f"{outcome.mean:.2f} +/- {np.std(outcome.returns):.2f}"
            print(f"Evaluation at step {step}: {score}{', the best so far' if outcome.is_best else ''}")
        going = True
        if outcome.is_best:
            if self.best_model_save_path:
                self.model.save(Path(self.best_model_save_path, "best_model.zip"))
            if self.callback_on_new_best:
                going = self.callback_on_new_best.on_step()
        return self._on_event() and going

    def _write_results(self, outcome: Outcome) -> None:
        self.evaluations_timesteps.append(self.num_timesteps)
        self.evaluations_results.append(outcome.returns)
        self.evaluations_length.append(outcome.lengths)
        if outcome.successes:
            self.evaluations_successes.append(outcome.successes)
        if self.log_path:
            arrays: dict[str, Any] = {
                "timesteps": self.evaluations_timesteps,
                "results": _rectangle(self.evaluations_results),
                "ep_lengths": _rectangle(self.evaluations_length),
            }
            if self.evaluations_successes:
                arrays["successes"] = _rectangle(self.evaluations_successes)
            with atomic_write(Path(f"{self.log_path}.npz")) as file:
                np.savez(file, **arrays)


def _rectangle(rows: list[list[Any]]) -> Any:
    """Short rows are filled with NaN: ``is_success`` need not come with every episode."""
    width = max(map(len, rows))
    return np.array([row + [math.nan] * (width - len(row)) for row in rows])


class _EvalChild(BaseCallback):
    def _init_callback(self) -> None:
        if not isinstance(self.parent, EvalCallback):
            raise UsageError(
                f"{type(self).__name__} needs an EvalCallback. Pass it as one's callback_on_new_best or "
                "callback_after_eval."
            )


class StopTrainingOnRewardThreshold(_EvalChild):
    """A child of ``EvalCallback`` that stops once the best mean return reaches ``reward_threshold``."""

    def __init__(self, reward_threshold: float, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.reward_threshold = reward_threshold

    def keeps_run_stopped(self) -> bool:
        return self.n_calls > 0 and self.parent.best_mean_reward >= self.reward_threshold

    def _on_step(self) -> bool:
        best = self.parent.best_mean_reward
        going = best < self.reward_threshold
        if self.verbose and not going:
            print(f"Stopping: the mean return {best:.2f} has reached {self.reward_threshold}.")
        return going


class StopTrainingOnNoModelImprovement(_EvalChild):
    """As ``callback_after_eval``: stops after more than this many evaluations in a row with no new best.

    The first ``min_evals`` evaluations do not count.

    ``no_improvement_evals`` is the count since ``last_best_mean_reward``.
    """

    _kept = ("last_best_mean_reward", "no_improvement_evals")

    def __init__(self, max_no_improvement_evals: int, min_evals: int = 0, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.max_no_improvement_evals: int = checked(
            "max_no_improvement_evals", max_no_improvement_evals, integer()
        )
        self.min_evals: int = checked("min_evals", min_evals, integer())
        self.last_best_mean_reward = -math.inf
        self.no_improvement_evals = 0

    def keeps_run_stopped(self) -> bool:
        return self.no_improvement_evals > self.max_no_improvement_evals

    def _on_step(self) -> bool:
        if self.n_calls > self.min_evals:
            improved = self.parent.best_mean_reward > self.last_best_mean_reward
            self.no_improvement_evals = 0 if improved else self.no_improvement_evals + 1
        self.last_best_mean_reward = self.parent.best_mean_reward
        going = not self.keeps_run_stopped()
        if self.verbose and not going:
            print(f"Stopping: {self.no_improvement_evals} evaluations in a row have brought no new best.")
        return going
