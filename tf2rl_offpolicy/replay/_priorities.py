"""Sampling rows in proportion to their priorities (Schaul et al. 2016, arXiv 1511.05952)."""

from __future__ import annotations

import functools

import numpy as np

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.state._tree import State

# NumPy pays per call, not per element, so the sum tree is wide and shallow: three levels hold four million.
_WIDTH = 32
_WIDEST_TOP = 4096


def _prefix_sums(masses: Array) -> Array:
    """``[len(masses) + 1]``: the sums of the first 0, 1, 2, ... masses."""
    sums = np.zeros(len(masses) + 1)
    np.add.accumulate(masses, out=sums[1:])
    return sums


_cached_arange = functools.lru_cache(maxsize=16)(np.arange)


@functools.lru_cache(maxsize=16)
def _strata(batches: int, batch_size: int) -> Array:
    return np.tile(np.arange(batch_size, dtype=np.float64), batches)


class Priorities:
    """A sum tree over each row's *mass*, priority^alpha. The rows in use are ``range(size)``, and all have some mass.

    Every sum is recomputed from its children, never adjusted. So rounding errors do not build up, and the
    tree is a function of its leaves alone, which is all that a checkpoint has to hold.
    """

    def __init__(self, capacity: int, alpha: float) -> None:
        self.alpha = alpha
        self.size = 0
        self.largest = 1.0  # The largest priority yet, which new rows get.
        self._levels: list[Array] = []  # Leaves first; each of shape (parents, _WIDTH).
        while capacity > _WIDEST_TOP or not self._levels:
            capacity = -(-capacity // _WIDTH)
            self._levels.append(np.zeros((capacity, _WIDTH)))
        self._top = np.zeros(capacity)
        self._mass = self._levels[0].reshape(-1)
        self._parents = [level.reshape(-1) for level in self._levels[1:]] + [self._top]
        self._stale: list[Array] = []  # Rows with new priorities, whose sums are out of date.
        self._new_rows: list[int] = []  # Rows just added, whose sums are out of date too.
        self._lightest = -1  # A row of the least mass, or -1 if unknown.
        self._least_mass = 0.0

    def add(self, row: int) -> None:
        self._mass[row] = self.largest**self.alpha
        self.size = max(self.size, row + 1)
        self._new_rows.append(row)
        if len(self._new_rows) >= 4096:
            self._refresh()

    def update(self, rows: Array, priorities: Array) -> None:
        self.largest = max(self.largest, float(priorities[priorities.argmax()]))
        self._mass[rows] = priorities**self.alpha
        self._stale.append(rows)
        if len(self._stale) >= 64:
            self._refresh()

    def _refresh(self) -> None:
        if self._new_rows:
            self._stale.append(np.array(self._new_rows))
            self._new_rows = []
        if not self._stale:
            return
        nodes = np.concatenate(self._stale)
        self._stale = []
        if self._lightest >= 0:
            masses = self._mass.take(nodes)
            i = masses.argmin()
            if masses[i] <= self._least_mass:
                self._lightest, self._least_mass = int(nodes[i]), float(masses[i])
            elif self._mass[self._lightest] != self._least_mass:
                self._lightest = -1
        for level, parents in zip(self._levels, self._parents, strict=False):
            nodes = nodes // _WIDTH
            parents[nodes] = np.add.reduce(level.take(nodes, axis=0), axis=1)

    def find(self, shares: Array) -> Array:
        """The rows at which the running mass passes ``shares`` of the total."""
        self._refresh()
        running = _prefix_sums(self._top[: (self.size - 1) // _WIDTH ** len(self._levels) + 1])
        mass = shares * running[-1]
        nodes = places = running[1:-1].searchsorted(mass, "right")
        for level in reversed(self._levels):  # One search over the children of all the nodes, end to end.
            within = mass - running.take(places, mode="clip")
            running = _prefix_sums(level.take(nodes, 0, mode="clip").ravel())
            mass = running[:-1:_WIDTH] + within
            places = running[1:].searchsorted(mass, "right")
            nodes = places + (nodes - _cached_arange(len(nodes))) * _WIDTH
        return np.minimum(nodes, self.size - 1)  # The whole mass, or rounding, can lead past the last row.

    def sample(
        self, rng: np.random.Generator, batches: int, batch_size: int, beta: float
    ) -> tuple[Array, Array]:
        """Rows and importance weights. Each batch draws once from each of ``batch_size`` equal strata."""
        rows = self.find((rng.random(batches * batch_size) + _strata(batches, batch_size)) / batch_size)
        if self._lightest < 0:
            self._lightest = int(self._mass[: self.size].argmin())
            self._least_mass = float(self._mass[self._lightest])
        return rows, (self._least_mass / self._mass.take(rows)) ** beta

    def get_state(self) -> State:
        return {"mass": self._mass[: self.size], "largest": self.largest, "alpha": self.alpha}

    def set_state(self, state: State) -> None:
        mass = state["mass"]
        if not (np.isfinite(mass) & (mass > 0)).all():
            raise ValueError("a priority is not a positive number")
        if state["alpha"] != self.alpha:
            mass = mass ** (self.alpha / state["alpha"]) if state["alpha"] else np.ones_like(mass)
        self.largest = float(state["largest"])
        self._mass[: len(mass)] = mass
        self._mass[len(mass) : self.size] = 0
        self.rebuild(len(mass))

    def rebuild(self, size: int) -> None:
        """Recompute every sum, for ``size`` rows. A row without a mass gets that of a new row."""
        self.size, mass = size, self._mass[:size]
        mass[mass == 0] = self.largest**self.alpha
        for level, parents in zip(self._levels, self._parents, strict=True):
            parents[: len(level)] = np.add.reduce(level, axis=1)
        self._stale, self._new_rows, self._lightest = [], [], -1
