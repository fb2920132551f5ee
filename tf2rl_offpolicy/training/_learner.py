"""The learner: it draws batches, runs updates through a compiled program, and keeps their metrics."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tf2rl_offpolicy._clock import Schedule
from tf2rl_offpolicy._errors import NonFiniteError, UsageError
from tf2rl_offpolicy._settings import checked, number
from tf2rl_offpolicy._spaces import Array, is_finite
from tf2rl_offpolicy.algorithms._base import Algorithm
from tf2rl_offpolicy.exploration._explorer import Query
from tf2rl_offpolicy.networks._calls import reader
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.training._numpy_acting import Act, numpy_act
from tf2rl_offpolicy.training._program import Program, means
from tf2rl_offpolicy.training._replay import Replay

# A *chunk* is the updates of one compiled call. A longer burst runs as several chunks.
_LONGEST_CHUNK = 128
_SHORT_CHUNK = 16  # For bursts that vary in length, and for priorities, which change only between chunks.
_LARGEST_CHUNK_BYTES = 8 << 20

_rate = number(0)


class Learner:
    def __init__(self, algorithm: Algorithm, replay: Replay, schedule: Schedule) -> None:
        self._algorithm, self._replay = algorithm, replay
        self._schedule, self._clock = schedule, schedule.clock
        self.envs = 1  # The rows of each query.
        self._rng = algorithm.streams["updates"]
        self._summaries: collections.deque[Array] = collections.deque(maxlen=256)  # One for each burst.
        self._programs: dict[tuple[int, int, int, bool], Program] = {}
        self._numpy_acts: dict[int, Act | None] = {}  # By the number of envs.
        self._weights: list[Array] | None = None  # The policy's, while they are known not to have changed.
        self._is_caching = False
        algorithm.follow_changes()
        self._revision = algorithm.revision
        self.reconfigure(retrace=False)

    def update(self, count: int, then_act: Query | None = None) -> Array | None:
        """Run ``count`` updates, and then answer the query from the new weights, in the same call if possible."""
        output = None
        if count and self._replay.can_draw():  # A callback may have emptied it.
            output = self._burst(count, then_act)
        elif then_act:
            output = self.act(then_act)
        self._algorithm.after_updates()
        return output

    def _burst(self, count: int, query: Query | None) -> Array | None:
        config, replay, prioritized = self._algorithm.config, self._replay, self._prioritized
        if not self._is_caching:
            self._follow_changes()
        self._weights = None
        chunk = self._chunk() if count > 1 else 1
        # The number of envs that the compiled call acts for.
        envs = 0 if self._updates_are_rare and self._numpy_act(self.envs) else self.envs
        rates, beta, summary = self.rates(), self.beta() if prioritized else 0.0, None
        while count:
            updates = chunk if count >= chunk else 1
            count -= updates
            program = self._program(updates, config.batch_size, envs, prioritized)
            batch, rows = replay.draw(updates, config.batch_size, beta)
            if self._algorithm.policy.scaling:
                batch = self._scaled(batch)
            program.load_batch(batch, self._clock.updates, rates, self._rng)
            if query and envs and not count:
                program.load_query(query)
            result = self._checked(program.run(), program, batch)
            self._schedule.count_updates(updates)
            summary = program.summary(result) if summary is None else summary + program.summary(result)
            if prioritized and rows is not None:
                errors = np.abs(program.errors(result), dtype=np.float64)
                replay.reprioritize(rows, errors + config.prioritized_replay_eps)
        if program.computes_every_metric:
            # Older summaries are not needed, and reusing their memory is faster.
            self._summaries.clear()
        assert summary is not None
        self._summaries.append(summary)
        return query and (program.output(result) if envs else self.act(query))

    def act(self, query: Query) -> Array:
        """``Algorithm.act``, with no update."""
        envs = len(query.inputs[0])
        if self._updates_are_rare and (act := self._numpy_act(envs)):
            weights = self._weights or self._read_weights()
            if self._is_caching:
                self._weights = weights
            return self._checked(act(weights, *query))
        program = self._program(0, 0, envs, False)
        program.load_query(query)
        return program.output(self._checked(program.run()))

    def update_on(self, batch: Batch) -> Array:
        """One update on a batch of the caller's, with weights. Returns its TD errors, in the batch's units."""
        self._follow_changes()
        program, scaling = self._program(1, len(batch.reward), 0, True), self._algorithm.policy.scaling
        batch = self._scaled(batch)
        program.load_batch(batch, self._clock.updates, self.rates(), self._rng)
        result = self._checked(program.run(), program, batch)
        self._schedule.count_updates(1)
        self._summaries.append(program.summary(result))
        return program.errors(result) * (scaling.values.unit if scaling else 1.0)

    def reconfigure(self, *, retrace: bool) -> None:
        """Take up the algorithm's config, which has changed."""
        algorithm = self._algorithm
        if retrace:
            self._programs, self._numpy_acts = {}, {}
        self._updates_are_rare = algorithm.config.cadence != (1, "step")
        self._prioritized: bool = algorithm.config.prioritized
        self._rates = list(algorithm.learning_rates().values())
        self._scheduled = any(map(callable, self._rates))
        inputs = algorithm.policy.inputs
        self._row_bytes = sum(
            math.prod(shape) * dtype.itemsize
            for shape, dtype in zip(inputs.shapes, inputs.dtypes, strict=True)
        )

    def rates(self) -> list[float]:
        """The present learning rate of each optimiser."""
        if not self._scheduled:
            return self._rates  # type: ignore[return-value]
        progress = self._clock.progress_remaining
        return [
            checked("The learning rate schedule's value", each(progress), _rate) if callable(each) else each
            for each in self._rates
        ]

    def require_rate(self, at_step: int) -> None:
        """Refuse to update from ``at_step`` on, if the networks' learning rates have fallen to 0 for good by then."""
        rates = [each for name, each in self._algorithm.learning_rates().items() if name != "ent_coef"]
        horizon = self._clock.horizon
        if at_step >= horizon and all(callable(each) and each(0.0) == 0 for each in rates):
            raise UsageError(
                f"No weight can move after step {horizon:,}, where the learning rate's schedule ends at 0. Set "
                "learning_rate to a number, as in model.learning_rate = 1e-4, or set schedule_timesteps higher."
            )

    def beta(self) -> float:
        """The present exponent of the importance weights."""
        config = self._algorithm.config
        span = (
            self._clock.horizon
            if config.prioritized_replay_beta_iters is None
            else config.prioritized_replay_beta_iters
        )
        first: float = config.prioritized_replay_beta0
        return first + (1 - first) * self._clock.steps / span if self._clock.steps < span else 1.0

    def _program(self, updates: int, batch_size: int, envs: int, weighted: bool) -> Program:
        key = (updates, batch_size, envs, weighted)
        program = self._programs.get(key)
        if program is None:
            if updates and not any(each.variables for each in self._algorithm.optimizers.values()):
                raise UsageError("The model has no trainable weights: every layer is frozen.")
            program = self._programs[key] = Program(self._algorithm, *key)
            if self._algorithm.config.verbose >= 2:
                print(
                    f"{updates} updates and {envs} actions per call run {program.mode} on {self._algorithm.device}"
                )
        return program

    def _numpy_act(self, envs: int) -> Act | None:
        """The policy in NumPy, if it can run there.

        Where it is used, it chooses every action. Otherwise an action's rounding would depend on whether its step
        had updates due.
        """
        if envs not in self._numpy_acts:
            self._numpy_acts[envs] = numpy_act(self._algorithm, envs)
        return self._numpy_acts[envs]

    @functools.cached_property
    def _read_weights(self) -> Callable[[], list[Array]]:
        return reader([variable.value for variable in self._algorithm.policy.variables])

    @contextlib.contextmanager
    def caching_weights(self, is_safe: bool) -> Iterator[None]:
        """If ``is_safe``, the caller promises that in this context only updates change the weights."""
        self._follow_changes()
        self._is_caching = is_safe
        try:
            yield
        finally:
            self._is_caching, self._weights = False, None

    def _follow_changes(self) -> None:
        algorithm = self._algorithm
        algorithm.follow_changes()
        if algorithm.revision != self._revision:
            self._revision, self._programs = algorithm.revision, {}

    def forget_weights(self) -> None:
        """Something other than an update has set the weights."""
        self._weights = None

    def _chunk(self) -> int:
        """How many updates a call runs, if that many are due. It follows from the settings alone."""
        config = self._algorithm.config
        length, unit = config.cadence
        burst = config.gradient_steps
        if burst <= 0:
            burst = length * self.envs if unit == "step" else _SHORT_CHUNK
        most = min(
            _SHORT_CHUNK if self._prioritized else _LONGEST_CHUNK,
            _LARGEST_CHUNK_BYTES // (2 * config.batch_size * self._row_bytes),
        )
        return max(1, burst // math.ceil(burst / max(most, 1)))

    def _scaled(self, batch: Batch) -> Batch:
        scaling = self._algorithm.policy.scaling
        if scaling is None:
            return batch
        return batch._replace(
            observation=scaling.observations(batch.observation),
            reward=scaling.values.rewards(batch.reward, batch.discount),
            next_observation=scaling.observations(batch.next_observation),
        )

    def _checked(self, result: Array, program: Program | None = None, batch: Batch | None = None) -> Array:
        if is_finite(result):
            return result
        found = means(self._algorithm.logged_names, program.summary(result)) if program else {}
        bad = [f"{name} is {value}" for name, value in found.items() if not math.isfinite(value)]
        facts = [f"learning rate {max(self.rates()):g}"]
        if batch:
            facts.append(f"largest |reward| in the batch {abs(batch.reward).max():g}")
            facts.append(
                f"largest |observation| {max(float(abs(part).max()) for part in batch.observation):g}"
            )
        facts += [
            f"{name} just before {value:g}"
            for name, value in self.metrics().items()
            if name in ("q_mean", "ent_coef")
        ]
        update = self._clock.updates + (program.updates if program else 0)
        raise NonFiniteError(
            f"Training diverged at step {self._clock.steps}, update {update}: "
            f"{', '.join(bad) or 'the output of the network is not finite'} ({'; '.join(facts)}). Lower the "
            "learning rate, or scale observations and rewards, as preset='auto' does. No checkpoint was replaced."
        )

    def metrics(self) -> dict[str, float]:
        """Each metric's mean over the latest burst of updates that computed it."""
        names = self._algorithm.logged_names
        found: dict[str, float] = {}
        for summary in reversed(self._summaries):
            found = means(names, summary) | found
            if len(found) == len(names):
                break
        return {name: found[name] for name in names if name in found}

    def set_metrics(self, metrics: Mapping[str, float]) -> None:
        """Take back what ``metrics`` gave."""
        names = self._algorithm.logged_names
        sums, counts = [metrics.get(name, 0) for name in names], [name in metrics for name in names]
        self._summaries.clear()
        self._summaries.append(np.array(sums + counts, float))
