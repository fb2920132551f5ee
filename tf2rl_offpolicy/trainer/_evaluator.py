"""Evaluating a policy on a second env during training, and telling whether it is the best so far."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tf2rl_offpolicy._spaces import require_same_spaces
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.envs._normalize import find_normalizer
from tf2rl_offpolicy.logs._logger import ONLY_TENSORBOARD, Logger
from tf2rl_offpolicy.logs._video import Clip, Video
from tf2rl_offpolicy.trainer._evaluation import Successes, evaluate_policy
from tf2rl_offpolicy.trainer._trainer import Trainer
from tf2rl_offpolicy.training._best import BestModel, Score


class Outcome(NamedTuple):
    """The episodes of one evaluation."""

    returns: list[float]
    lengths: list[int]
    successes: list[bool]  # Of the episodes that report one.
    video: Video | None
    is_best: bool

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def success_rate(self) -> float | None:
        return float(np.mean(self.successes)) if self.successes else None

    def log(self, logger: Logger, step: int) -> None:
        logger.record("eval/mean_reward", self.mean)
        logger.record("eval/mean_ep_length", float(np.mean(self.lengths)))
        if self.successes:
            logger.record("eval/success_rate", self.success_rate)
        if self.video:
            logger.record("eval/video", self.video, ONLY_TENSORBOARD)
        logger.record("time/total_timesteps", step, exclude="tensorboard")
        logger.dump(step)


def require_fit(trainer: Trainer, env: VecEnv) -> None:
    """Refuse an env whose spaces are not the policy's."""
    space = trainer.observation_space if find_normalizer(env) else trainer.run.observations.space
    require_same_spaces(env, space, trainer.action_space, only_to_act=True)


class Evaluator:
    """Every interface evaluates through one. With ``video``, it films the first episode of each evaluation."""

    def __init__(self, video: bool = False) -> None:
        self.best, self.video = BestModel(), video

    def evaluate(self, model: Any, env: VecEnv, episodes: int, starts: int, **options: Any) -> Outcome:
        """Play with the model's present statistics. The number ``starts`` and the model's seed fix the episodes."""
        run = model.trainer.run
        if (normalizer := find_normalizer(env)) and run.normalizer:
            normalizer.take_statistics(run.normalizer.describe())
        return self.play(model, env, episodes, run.streams.fresh_seed("evaluation", starts), **options)

    def play(
        self,
        player: Any,
        env: VecEnv,
        episodes: int,
        seed: int,
        on_step: Callable[[dict[str, Any]], None] | None = None,
        **options: Any,
    ) -> Outcome:
        """``player`` has ``predict``. ``options`` go to ``evaluate_policy``, and ``on_step`` gets its locals."""
        successes, clip = Successes(), Clip(env) if self.video else None

        def watch(step: dict[str, Any], more: dict[str, Any]) -> None:
            successes.note(step, more)
            if clip and step["i"] == env.num_envs - 1:
                clip.add_step(step["done"])
            if on_step:
                on_step(step)

        env.seed(seed)
        played: Any = evaluate_policy(
            player, env, episodes, callback=watch, return_episode_rewards=True, **options
        )
        returns, lengths = played
        is_best = self.best.accepts(Score.of(returns))
        return Outcome(returns, lengths, list(successes), clip.video() if clip else None, is_best)
