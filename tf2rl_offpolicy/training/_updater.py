"""Runs updates: draws batches, picks the compiled program, and keeps what comes back."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import NonFiniteError, UsageError
from tf2rl_offpolicy._settings import checked, number
from tf2rl_offpolicy._spaces import Array, Leaves, is_finite
from tf2rl_offpolicy.algorithms._base import Algorithm, Clock
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.networks._calls import reader
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._experience import Experience
from tf2rl_offpolicy.training._numpy_acting import Act, numpy_act
from tf2rl_offpolicy.training._program import Program, means

_LONGEST_CHUNK = 128
_SHORT_CHUNK = 16  # Where bursts vary in length, or priorities should not grow stale.
_LARGEST_CHUNK_BYTES = 8 << 20

_rate = number(0)


class Updater:
    def __init__(self, algorithm: Algorithm[Any], clock: Clock) -> None:
        self._algorithm, self._clock = algorithm, clock
        self._rng = algorithm.streams["updates"]
        self._summaries: collections.deque[Array] = collections.deque(maxlen=256)  # One for each burst.
        self._programs: dict[tuple[int, int, int, bool], Program] = {}
        self._numpy_acts: dict[int, Act | None] = {}  # By the number of envs.
        self._weights: list[Array] | None = None  # The policy's, while they are known not to have changed.
        self._keeping = False
        algorithm.follow_changes()
        self._revision = algorithm.revision
        self.reconfigure(retrace=False)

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
            math.prod(leaf.shape) * dtype.itemsize
            for leaf, dtype in zip(inputs.leaves, inputs.dtypes, strict=True)
        )

    def rates(self) -> list[float]:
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
                how = (
                    "eagerly"
                    if self._algorithm.config.run_eagerly
                    else "with XLA"
                    if program.jit
                    else "as a graph"
                )
                print(f"{updates} updates and {envs} actions per call run {how} on {self._algorithm.device}")
        return program

    def _numpy_act(self, envs: int) -> Act | None:
        """It then chooses every action, or rounding would depend on which steps had updates due."""
        if envs not in self._numpy_acts:
            self._numpy_acts[envs] = numpy_act(self._algorithm, envs)
        return self._numpy_acts[envs]

    @functools.cached_property
    def _read_weights(self) -> Callable[[], list[Array]]:
        return reader([variable.value for variable in self._algorithm.policy.variables])

    @contextlib.contextmanager
    def keeping_weights(self, keep: bool) -> Iterator[None]:
        """With ``keep``, the caller promises that nothing but updates will change the weights or freeze them."""
        self._follow_changes()
        self._keeping = keep
        try:
            yield
        finally:
            self._keeping, self._weights = False, None

    def _follow_changes(self) -> None:
        algorithm = self._algorithm
        algorithm.follow_changes()
        if algorithm.revision != self._revision:
            self._revision, self._programs = algorithm.revision, {}

    def forget_weights(self) -> None:
        """Something other than an update has set the weights."""
        self._weights = None

    def _chunk(self, envs: int) -> int:
        """How many updates a call runs, if that many are due. It follows from the settings alone."""
        config = self._algorithm.config
        every, unit = config.cadence
        usual = (
            config.gradient_steps
            if config.gradient_steps > 0
            else every * envs
            if unit == "step"
            else _SHORT_CHUNK
        )
        most = min(
            _SHORT_CHUNK if self._prioritized else _LONGEST_CHUNK,
            _LARGEST_CHUNK_BYTES // (2 * config.batch_size * self._row_bytes),
        )
        return max(1, usual // -(-usual // max(most, 1)))

    def run(
        self,
        count: int,
        experience: Experience,
        normalizer: Normalizer | None,
        envs: int,
        leaves: Leaves | None = None,
        noise: Array | None = None,
    ) -> Any:
        """``count`` updates. With ``leaves``, returns the algorithm's ``act`` on them after those."""
        config, clock, prioritized = self._algorithm.config, self._clock, self._prioritized
        if not self._keeping:
            self._follow_changes()
        chunk = self._chunk(envs) if count > 1 else 1
        self._weights = None
        acting = 0 if self._updates_are_rare and self._numpy_act(envs) else envs
        rates, beta, summary = self.rates(), self.beta() if prioritized else 0.0, None
        while True:
            updates = chunk if count >= chunk else 1
            program = self._program(updates, config.batch_size, acting, prioritized)
            batch, rows = experience.draw(updates, config, beta, normalizer)
            batch = self._scaled(batch)
            program.load_batch(batch, clock.updates, rates, self._rng)
            count -= updates
            if not count and acting and leaves is not None:
                program.load_observation(leaves, noise)
            result = self._checked(program.run(), program, batch)
            clock.updates += updates
            summary = program.summary(result) if summary is None else summary + program.summary(result)
            if prioritized:
                assert rows is not None
                experience.reprioritize(
                    rows, np.abs(program.errors(result), dtype=np.float64) + config.prioritized_replay_eps
                )
            if not count:
                if program.complete:  # Then the memory of the older ones is reused while it is in the cache.
                    self._summaries.clear()
                self._summaries.append(summary)
                if leaves is None:
                    return None
                return program.action(result) if acting else self.act(leaves, noise)

    def _scaled(self, batch: Batch) -> Batch:
        scaling = self._algorithm.policy.scaling
        if scaling is None:
            return batch
        return batch._replace(
            observation=scaling.observations(batch.observation),
            reward=scaling.values.rewards(batch.reward, batch.discount),
            next_observation=scaling.observations(batch.next_observation),
        )

    def act(self, leaves: Leaves, noise: Array | None) -> Array:
        envs = len(leaves[0])
        if self._updates_are_rare and (act := self._numpy_act(envs)):
            weights = self._weights or self._read_weights()
            if self._keeping:
                self._weights = weights
            return self._checked(act(weights, leaves, noise))
        program = self._program(0, 0, envs, False)
        program.load_observation(leaves, noise)
        return program.action(self._checked(program.run()))

    def run_on(self, batch: Batch) -> Array:
        """One update on a batch of the caller's, with weights. Returns its TD errors, in the batch's units."""
        self._follow_changes()
        program, scaling = self._program(1, len(batch.reward), 0, True), self._algorithm.policy.scaling
        batch = self._scaled(batch)
        program.load_batch(batch, self._clock.updates, self.rates(), self._rng)
        result = self._checked(program.run(), program, batch)
        self._clock.updates += 1
        self._summaries.append(program.summary(result))
        return program.errors(result) * (scaling.values.unit if scaling else 1.0)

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

    def get_state(self) -> State:
        return {"metrics": self.metrics()}

    def set_state(self, state: State) -> None:
        names, metrics = self._algorithm.logged_names, state["metrics"]
        self._summaries.clear()
        self._summaries.append(
            np.array([metrics.get(name, 0) for name in names] + [name in metrics for name in names], float)
        )


def require_transitions(experience: Experience) -> None:
    if not len(experience):
        raise UsageError(
            "The replay buffer is empty, so there is nothing to learn from. Observe or prefill first."
        )
