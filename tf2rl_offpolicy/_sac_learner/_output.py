"""Everything in ``SACLearner``'s ``monitor_path`` but the standard log."""

from __future__ import annotations

import re
import time
from pathlib import Path

import numpy as np

from tf2rl_offpolicy._clock import crossed
from tf2rl_offpolicy._sac_learner._config import SACLearnerConfig
from tf2rl_offpolicy.envs import VecEnv
from tf2rl_offpolicy.logs._writers import Appender
from tf2rl_offpolicy.models._algorithms import SAC
from tf2rl_offpolicy.state._text import csv_lines
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.trainer._evaluator import Evaluator
from tf2rl_offpolicy.training._best import Score
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._run import Run

_SCALARS = {
    "predicted_softq_mean": "q_mean",
    "predicted_softq_std": "q_std",
    "softq_targets": "q_target_mean",
    "softq_loss": "critic_loss",
    "actor_loss": "actor_loss",
    "alpha_loss": "ent_coef_loss",
    "alpha": "ent_coef",
    "action_logprob_mean": "log_prob_mean",
}


class Output(Hook):
    state_key = "sac_learner"

    def __init__(self, model: SAC, config: SACLearnerConfig, folder: Path, test_env: VecEnv | None) -> None:
        self._model, self._config, self._test_env = model, config, test_env
        self._files = {
            name: Appender(folder / name)
            for name in ("test_results.csv", "test_rewards.txt", "train_rewards.txt")
        }
        self._actors = folder / "checkpoints"
        self._evaluator = Evaluator()
        self._next_test = 0
        self._next_actor = 0  # The episode count at which to save it.
        self._summarised = 0  # The latest step whose updates have been considered for the log.

    def on_start(self, run: Run) -> None:
        self._episode_started = time.perf_counter()

    def before_step(self, run: Run) -> None:
        config, clock = self._config, run.clock
        if self._test_env and clock.steps >= self._next_test:
            self._test(self._test_env, clock.steps)
            self._next_test = (clock.steps // config.test_frequency + 1) * config.test_frequency
        if config.checkpoints and clock.episodes >= self._next_actor:
            self._save_actor(clock.episodes - clock.episodes % config.checkpoint_every_episodes)

    def _test(self, env: VecEnv, step: int) -> None:
        outcome = self._evaluator.evaluate(self._model, env, self._config.n_test_episodes, step, warn=False)
        returns, mean, std = outcome.returns, outcome.mean, float(np.std(outcome.returns))
        header = ["", *(f"rew_{i}" for i in range(len(returns))), "rew_mean", "rew_std"]
        row = [step, *returns, mean, std]
        self._files["test_results.csv"].append(csv_lines([row] if self._next_test else [header, row]))
        self._files["test_rewards.txt"].append("".join(f"{each}\n" for each in returns))
        if outcome.is_best and self._config.save_model:
            self._model.act.save(self._actors / "actor_best")
        self._model.logger.record("eval/mean_reward", mean)
        self._model.logger.dump(step)

    def _save_actor(self, episode: int) -> None:
        self._model.act.save(self._actors / f"actor_ep{episode}")
        self._next_actor = episode + self._config.checkpoint_every_episodes
        found = (re.fullmatch(r"actor_ep(\d+)", each.name) for each in self._actors.iterdir())
        saved = sorted(number for match in found if match and (number := int(match[1])) <= episode)
        for old in saved[: -(self._config.checkpoints_max_to_keep or len(saved))]:
            (self._actors / f"actor_ep{old}").unlink()

    def on_step(self, run: Run) -> None:
        config, logger = self._config, self._model.logger
        self._summarise(run, run.steps_before)  # A step's updates run with the next step's action.
        for episode in run.episodes.just_ended:
            if config.write_train_rewards:
                self._files["train_rewards.txt"].append(f"{episode['r']}\n")
            now = time.perf_counter()
            logger.record("diagnostics/episode_duration_seconds", now - self._episode_started)
            self._episode_started = now

    def _summarise(self, run: Run, step: int) -> None:
        config, logger = self._config, self._model.logger
        due = config.summaries and crossed(self._summarised, step, config.summaries_every_steps or 1)
        self._summarised = step
        if due and (metrics := run.learner.metrics()):
            for theirs, ours in _SCALARS.items():
                if ours in metrics:
                    logger.record(f"model/{theirs}", metrics[ours])
            logger.dump(step)

    def on_end(self, run: Run) -> None:
        self._summarise(run, run.clock.steps)
        if self._config.save_model:
            self._model.act.save(self._actors / "actor_final")

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def get_state(self) -> State:
        files = {name: file.get_state() for name, file in self._files.items()}
        counts = {
            "next_test": self._next_test,
            "next_actor": self._next_actor,
            "summarised": self._summarised,
        }
        return {"files": files, "best": list(self._evaluator.best.leader), **counts}

    def set_state(self, state: State) -> None:
        self._next_test, self._next_actor = state["next_test"], state["next_actor"]
        self._summarised, self._evaluator.best.leader = state["summarised"], Score(*state["best"])
        for name, file in self._files.items():
            file.set_state(state["files"][name])
