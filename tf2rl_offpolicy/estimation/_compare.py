"""``compare_policies``: two policies play the same episodes."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, integer
from tf2rl_offpolicy._spaces import Observations, require_same_spaces
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.envs._normalize import find_normalizer
from tf2rl_offpolicy.estimation._intervals import CONFIDENCE, half_width, verdict_on
from tf2rl_offpolicy.estimation._policies import FunctionPolicy, stored_policy
from tf2rl_offpolicy.trainer._evaluation import evaluate_policy

EPISODES = 50


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison:
    """A candidate's mean return less a baseline's, with a 90% interval.

    Attributes:
        verdict: Of the candidate: ``"better"``, ``"worse"`` or ``"cannot tell"``.
        difference: The mean difference, whose interval is from ``low`` to ``high``.
        returns: The candidate's, by episode. ``baseline_returns`` are the baseline's.
    """

    verdict: str
    difference: float
    low: float
    high: float
    returns: tuple[float, ...]
    baseline_returns: tuple[float, ...]

    def __str__(self) -> str:
        return (
            f"Verdict: {self.verdict}. Mean return of {len(self.returns)} paired episodes: {np.mean(self.returns):.6g} "
            f"against the baseline's {np.mean(self.baseline_returns):.6g}.\nThe difference is {self.difference:.4g} "
            f"({CONFIDENCE:.0%} interval: {self.low:.4g} to {self.high:.4g})."
        )


class _Checked(FunctionPolicy):
    """An env may take an action outside its space without a word, which would be no fair game."""

    def predict(self, observation: Any, state: Any = None, **_: Any) -> tuple[Any, None]:
        actions = self._actions
        return actions.to_env(actions.from_env(super().predict(observation)[0])), None


def compare_policies(
    policy: Any, baseline: Any, env: Any, n_episodes: int = EPISODES, seed: int = 0
) -> Comparison:
    """Play ``n_episodes`` greedy episodes with each, from the same seeds.

    Each is a model, an ``ActWrapper``, an ``ExportedPolicy``, or a function from a batch of raw observations to a batch
    of actions. For a controller with a memory, pass its class: each episode calls a new object of it.

    The default is 50 episodes.
    """
    count = checked("n_episodes", n_episodes, integer(2))
    envs = as_vec_env(env, monitor=True)
    if envs.num_envs != 1:
        raise UsageError(f"Paired episodes need one env, not {envs.num_envs}.")
    # Training's envs have the seeds 0, 1, 2 and so on, which these episodes are not to repeat.
    seeds = (
        np.random.default_rng([checked("seed", seed, integer()), *b"compare"])
        .integers(2**31, size=count)
        .tolist()
    )
    returns = np.array([[_play(each, envs, seed) for each in (policy, baseline)] for seed in seeds])
    if not np.isfinite(returns).all():
        raise UsageError("The env gave a reward that is not finite. Find it with: tf2rl-offpolicy check")
    differences = returns[:, 0] - returns[:, 1]
    mean, width = (
        float(differences.mean()),
        half_width(float(differences.std(ddof=1)) / math.sqrt(count), count),
    )
    return Comparison(
        verdict=verdict_on(mean - width, mean + width),
        difference=mean,
        low=mean - width,
        high=mean + width,
        returns=tuple(returns[:, 0].tolist()),
        baseline_returns=tuple(returns[:, 1].tolist()),
    )


def _play(policy: Any, envs: VecEnv, seed: int) -> float:
    policy = policy() if isinstance(policy, type) else policy
    player: Any = stored_policy(policy)
    normalizer = find_normalizer(envs)
    if player is None:
        raw = normalizer.raw_observations if normalizer else Observations(envs.observation_space)
        player = _Checked(policy, raw, Actions(envs.action_space))
    elif not (normalizer or player.has_wrapper_statistics):
        require_same_spaces(envs, player.observation_space, player.action_space, only_to_act=True)
    envs.seed(seed)
    return float(np.mean(evaluate_policy(player, envs, 1, warn=False)[0]))
