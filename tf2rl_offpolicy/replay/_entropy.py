"""Entropy-prioritised episodes (MEP; Zhao et al. 2019, arXiv 1905.08786): rare paths are replayed more."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import import_extra
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.replay._episode_index import EpisodeIndex
from tf2rl_offpolicy.state._tree import State

RANK_METHODS = ("dense", "average", "min", "max", "ordinal", "none")

_COMPONENTS = 3
_POINTS = 16  # Every episode's path is resampled to this many goals.
# The fitted attributes that scikit-learn's mixture needs for scoring. A checkpoint holds them under these keys.
_FITTED = (
    "weight_concentration_",
    "mean_precision_",
    "means_",
    "degrees_of_freedom_",
    "precisions_cholesky_",
)


def entropies(surprise: Array, least: float, total: float) -> Array:
    """Each episode's share of the entropy. ``surprise`` is −log density; ``least`` and ``total`` are the fit's."""
    return np.maximum(surprise - least, 0) / total if total > 0 else np.zeros_like(surprise)


def chances(entropy: Array, rank_method: str, temperature: float) -> Array:
    priority = entropy
    if rank_method != "none":
        priority = import_extra("scipy.stats", "mep", "MEP").rankdata(entropy, rank_method) - 1.0
    if not priority.any():
        return np.full(len(priority), 1 / len(priority))
    mass = (priority / priority.max()) ** (1 / (temperature + 0.01))
    return mass / mass.sum()


class EntropySampler:
    def __init__(self, capacity: int, rank_method: str, temperature: float, refit_every: int) -> None:
        self._mixtures = import_extra("sklearn.mixture", "mep", "prioritized_mode='mep'")
        self._rank_method, self._temperature, self._refit_every = rank_method, temperature, refit_every
        self._entropy = np.zeros(capacity)  # By an episode's last row. NaN: not scored yet.
        self._fit: State | None = None
        self._fitted_at = 0
        # A cache: the index's count of changes, the finished episodes, and their cumulative chances.
        self._table: tuple[int, Array, Array] | None = None

    def add(self, row: int) -> None:
        self._entropy[row] = np.nan

    def draw(
        self,
        rng: np.random.Generator,
        count: int,
        index: EpisodeIndex,
        added: int,
        goals: Callable[[Array], Array],
    ) -> Array | None:
        """Rows, or None while no episode has finished. ``goals`` gives the achieved goals of rows."""

        def paths(episodes: Array) -> Array:
            shares = np.linspace(1 - 1e-9, 0, _POINTS)
            points = goals(index.within(episodes[:, None], shares))
            return points.reshape(len(episodes), -1).astype(np.float64)

        refit = added // self._refit_every > self._fitted_at // self._refit_every
        if refit or not self._table or self._table[0] != index.changes:
            episodes = index.finished()
            if not len(episodes):
                return None
            if refit and len(episodes) >= _COMPONENTS:
                self._refit(paths(episodes), int(rng.integers(2**31)))
                self._entropy[episodes], self._fitted_at = np.nan, added
            new = episodes[np.isnan(self._entropy[episodes])]
            if len(new):
                fit = self._fit
                self._entropy[new] = entropies(self._surprise(paths(new)), *fit["scale"]) if fit else 0.0
            cumulative = np.cumsum(chances(self._entropy[episodes], self._rank_method, self._temperature))
            self._table = index.changes, episodes, cumulative
        _, episodes, cumulative = self._table
        episode_draw, step_draw = rng.random((2, count))
        drawn = cumulative.searchsorted(episode_draw * cumulative[-1], side="right")
        return index.within(episodes.take(drawn), step_draw)

    def _mixture(self, seed: int = 0) -> Any:
        return self._mixtures.BayesianGaussianMixture(
            n_components=_COMPONENTS,
            weight_concentration_prior_type="dirichlet_distribution",
            random_state=seed,
        )

    def _refit(self, paths: Array, seed: int) -> None:
        mixture = self._mixture(seed)
        # scikit-learn's own prior is the paths' covariance, which is singular when there are few of them.
        mixture.covariance_prior = np.cov(paths.T) + 1e-6 * (1 + paths.var()) * np.eye(paths.shape[1])
        with warnings.catch_warnings():  # A fit that has not converged still ranks episodes well enough.
            warnings.filterwarnings("ignore", module="sklearn")
            mixture.fit(paths)
        self._fit = {name: np.ascontiguousarray(getattr(mixture, name)) for name in _FITTED}
        surprise = self._surprise(paths)
        self._fit["scale"] = [float(surprise.min()), float((surprise - surprise.min()).sum())]

    def _surprise(self, paths: Array) -> Array:
        assert self._fit
        mixture = self._mixture()
        vars(mixture).update({name: self._fit[name] for name in _FITTED})
        return -mixture.score_samples(paths)

    def get_state(self, index: EpisodeIndex) -> State:
        return {"fit": self._fit, "fitted_at": self._fitted_at, "entropy": self._entropy[index.finished()]}

    def set_state(self, state: State | None, index: EpisodeIndex) -> None:
        self._entropy[:], self._table = np.nan, None
        self._fit, self._fitted_at = (state["fit"], int(state["fitted_at"])) if state else (None, 0)
        if state:
            self._entropy[index.finished()] = state["entropy"]
