"""Density models of the goals in replay, which tell how common a goal is."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tf2rl_offpolicy._clock import crossed
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, flag, integer, one_of, positive, sizes, text
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.envs._normalize import RunningMeanStd
from tf2rl_offpolicy.goals import _kernels
from tf2rl_offpolicy.goals._part import Part, Scene
from tf2rl_offpolicy.state._tree import State

if TYPE_CHECKING:  # Env workers import this package, and must not load TensorFlow.
    from tf2rl_offpolicy.goals._networks import Scorer

_check_item = one_of("ag", "dg", "bg", "previous_ag")
_ENTROPY_SAMPLES = 500


def _rows(goals: ArrayLike) -> Array:
    array = np.asarray(goals, np.float64)
    return array.reshape(len(array), -1)


class RawJointKernelDensity(Part):
    """A kernel density of several ``items`` of one step, side by side. It is named as in ``bgag_kde``.

    An item is ``"ag"`` (achieved by a step), ``"previous_ag"`` (achieved before it), ``"dg"`` (the env's goal) or
    ``"bg"`` (the one pursued). ``kernel`` is ``"gaussian"`` or ``"tophat"``. With ``normalize``, the density is that of
    standardised goals. Every density has ``evaluate_log_density(goals)``. A fit draws ``samples`` items.
    The fit expires every ``optimize_every`` updates, and is redone on its next use.
    """

    def __init__(
        self,
        items: Sequence[str],
        optimize_every: int = 10,
        samples: int = 10_000,
        kernel: str = "gaussian",
        bandwidth: float = 0.1,
        normalize: bool = True,
        log_entropy: bool = False,
        tag: str = "",
        buffer_name: str = "replay_buffer",
    ) -> None:
        if isinstance(items, str) or not items:
            raise UsageError(f"items must be a list such as ['bg', 'ag'], but is {items!r}.")
        self.items = [checked("item", each, _check_item) for each in items]
        self.optimize_every: int = checked("optimize_every", optimize_every, integer(1))
        self.samples: int = checked("samples", samples, integer(1))
        self.kernel: str = checked("kernel", kernel, one_of(*_kernels.KERNELS))
        self.bandwidth: float = checked("bandwidth", bandwidth, positive)
        self.normalize: bool = checked("normalize", normalize, flag)
        self.log_entropy: bool = checked("log_entropy", log_entropy, flag)
        self.tag: str = checked("tag", tag, text)
        self.buffer_name: str = checked("buffer_name", buffer_name, one_of("replay_buffer"))
        self.module_name = f"{''.join(self.items)}_kde{tag}"

    def evaluate_log_density(self, samples: ArrayLike) -> Array:
        """``[goals]``, for ``[goals, size]``. With ``normalize``, it is the density of the standardised goals."""
        queries = self.standardise(_rows(samples))
        return _kernels.log_density(self._fitted()["points"], queries, self.kernel, self.bandwidth)

    def join(self, scene: Scene) -> None:
        super().join(scene)
        self._fit: State | None = None

    def optimize(self, before: int, after: int) -> None:
        if crossed(before, after, self.optimize_every):
            self._fit = None

    def _fitted(self) -> State:
        scene = self._scene
        if self._fit is None:
            if not len(scene.buffer):
                raise UsageError(f"{self.module_name} has no goals to fit yet: replay is empty.")
            columns = np.ascontiguousarray(scene.draw(self.items, self.samples).T, np.float64)
            mean, spread = np.zeros(len(columns)), np.ones(len(columns))
            if self.normalize:
                mean, spread = columns.mean(1), columns.std(1) + 1e-4
            points = np.ascontiguousarray(((columns - mean[:, None]) / spread[:, None]).T)
            self._fit = {"mean": mean, "spread": spread, "points": points}
        return self._fit

    def standardise(self, rows: Array) -> Array:
        fit = self._fitted()
        return (rows - fit["mean"]) / fit["spread"]

    def gauges(self) -> dict[str, float]:
        buffer = self._scene.buffer
        if not self.log_entropy or len(buffer) < 2:
            return {}
        # From evenly spaced rows, since logging must draw no random numbers.
        rows = np.linspace(0, len(buffer) - 1, min(self.samples, len(buffer))).astype(np.intp)
        points = np.hstack([_rows(buffer.stored_goals(item, rows)) for item in self.items])
        spread = points.std(0) + 1e-4 if self.normalize else np.ones(points.shape[1])
        points /= spread
        queries = points[:: max(1, len(points) // _ENTROPY_SAMPLES)]
        log_densities = _kernels.log_density(points, queries, self.kernel, self.bandwidth)
        return {f"Explore/{self.module_name}_entropy": float(np.log(spread).sum() - log_densities.mean())}

    def get_state(self) -> State:
        return {"fit": self._fit}

    def set_state(self, state: State) -> None:
        self._fit = state["fit"]


class RawKernelDensity(RawJointKernelDensity):
    """A kernel density of one item, named as in ``ag_kde``. The arguments are ``RawJointKernelDensity``'s."""

    def __init__(
        self,
        item: str,
        optimize_every: int = 10,
        samples: int = 10_000,
        kernel: str = "gaussian",
        bandwidth: float = 0.1,
        normalize: bool = True,
        log_entropy: bool = False,
        tag: str = "",
        buffer_name: str = "replay_buffer",
    ) -> None:
        super().__init__(
            [item], optimize_every, samples, kernel, bandwidth, normalize, log_entropy, tag, buffer_name
        )
        self.item = item


class _LearnedDensity(Part, abc.ABC):
    def __init__(self, item: str, kind: str, optimize_every: int, batch_size: int) -> None:
        self.item: str = checked("item", item, _check_item)
        self.optimize_every: int = checked("optimize_every", optimize_every, integer(1))
        self.batch_size: int = checked("batch_size", batch_size, integer(1))
        self.module_name = f"{item}_{kind}"

    @abc.abstractmethod
    def _build(self, scene: Scene) -> Scorer: ...

    def _network_inputs(self, rows: Array, learning: bool) -> Array:
        return rows

    def evaluate_log_density(self, samples: ArrayLike) -> Array:
        rows = np.reshape(samples, (-1, self._scene.goal_size))
        return self._network.evaluate(self._network_inputs(rows, learning=False))

    def join(self, scene: Scene) -> None:
        super().join(scene)
        self._network = self._build(scene)

    def optimize(self, before: int, after: int) -> None:
        for _ in range(after // self.optimize_every - before // self.optimize_every):
            self._network.train(
                self._network_inputs(self._scene.draw([self.item], self.batch_size), learning=True)
            )

    def get_state(self) -> State:
        return {"network": self._network.get_state()}

    def set_state(self, state: State) -> None:
        self._network.set_state(state["network"])


class RandomNetworkDensity(_LearnedDensity):
    """Named as in ``ag_rnd``. Its "log density" is minus the error of a network that imitates a random one."""

    def __init__(
        self, item: str, optimize_every: int = 1, batch_size: int = 256, layers: Sequence[int] = (256, 256)
    ) -> None:
        super().__init__(item, "rnd", optimize_every, batch_size)
        self.layers: tuple[int, ...] = checked("layers", layers, sizes)
        if not self.layers:
            raise UsageError("layers needs at least one size, as in (256, 256).")

    def _build(self, scene: Scene) -> Scorer:
        from tf2rl_offpolicy.goals._networks import Distillation

        return Distillation(scene.run, self.module_name, scene.goal_size, self.layers)


class FlowDensity(_LearnedDensity):
    """A RealNVP flow, named as in ``ag_flow``. With ``normalize``, it is the density of standardised goals."""

    def __init__(
        self,
        item: str,
        optimize_every: int = 2,
        batch_size: int = 1000,
        lr: float = 1e-3,
        num_layer_pairs: int = 3,
        normalize: bool = True,
    ) -> None:
        super().__init__(item, "flow", optimize_every, batch_size)
        self.lr: float = checked("lr", lr, positive)
        self.num_layer_pairs: int = checked("num_layer_pairs", num_layer_pairs, integer(1))
        self.normalize: bool = checked("normalize", normalize, flag)

    def _build(self, scene: Scene) -> Scorer:
        from tf2rl_offpolicy.goals._networks import Flow

        self._moments = RunningMeanStd((scene.goal_size,))
        return Flow(scene.run, self.module_name, scene.goal_size, self.num_layer_pairs, self.lr)

    def _network_inputs(self, rows: Array, learning: bool) -> Array:
        if not self.normalize:
            return rows
        if learning:
            self._moments.update(rows)
        return (rows - self._moments.mean) / (np.sqrt(self._moments.var) + 1e-4)

    def get_state(self) -> State:
        return {**super().get_state(), "moments": self._moments.get_state()}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._moments.set_state(state["moments"])
