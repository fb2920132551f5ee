"""The source of steps that plays in a vector env of this process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._clock import Clock
from tf2rl_offpolicy._errors import NonFiniteError, StepError, UsageError
from tf2rl_offpolicy._spaces import Array, Leaves, Observations
from tf2rl_offpolicy.envs._base import Infos, VecEnv, layers
from tf2rl_offpolicy.envs._make import is_monitored
from tf2rl_offpolicy.envs._normalize import find_normalizer, wrapper_normalizer
from tf2rl_offpolicy.replay._steps import NO_STEP, Steps
from tf2rl_offpolicy.replay._storage import ONGOING, TERMINATED, TRUNCATED
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._source import Source


class EnvSource(Source):
    """A source whose steps have the form of a vector env's, and pass through the normaliser of ``env``."""

    # The latest step as the vector env gave it, which is how callbacks see it.
    observation: Any = None
    env_action: Array
    rewards: Array
    dones: Array
    infos: Infos

    was_moved = False  # Whether someone else has stepped or reset the envs since this source did.

    def __init__(self, env: VecEnv, actions: Actions, clock: Clock) -> None:
        self.env, self.envs, self.is_monitored = env, env.num_envs, is_monitored(env)
        self._actions, self._clock = actions, clock
        self.normalizer = find_normalizer(env)
        # The normaliser, if it changes observations. It then has the raw ones.
        self._keeper_of_raw = self.normalizer if self.normalizer and self.normalizer.norm_obs else None
        self._env_observations = self.observations = Observations(env.observation_space)
        if self._keeper_of_raw:
            self.observations = self._keeper_of_raw.raw_observations
            for layer in layers(env):
                if layer is self._keeper_of_raw:
                    break
                if layer.observation_space != self._keeper_of_raw.observation_space:
                    raise UsageError(
                        f"{type(layer).__name__} changes observations after VecNormalize, so replay could "
                        "not hold them raw. Make VecNormalize the outermost wrapper."
                    )

    def _steps(
        self, before: Leaves, action: Array, after: Leaves, only_reset: Array | None, first_lane: int = 0
    ) -> Steps:
        """The record of the latest step. ``after`` has the raw observations that it gave, those of resets included."""
        ending, next_observation = [ONGOING] * self.envs, after
        if only_reset is not None:
            ending = [NO_STEP if is_reset else ONGOING for is_reset in only_reset.tolist()]
        if True in (dones := self.dones.tolist()):
            try:
                self.observations.require_finite(after)  # Replay checks the steps, but does not see a reset.
            except NonFiniteError as error:
                raise self._clock.refusal(error) from None
            next_observation = tuple([part.copy() for part in after])
            for index in (index for index, done in enumerate(dones) if done):
                ending[index] = TRUNCATED if self.infos[index].get("TimeLimit.truncated") else TERMINATED
                for part, last in zip(next_observation, self._last_observation(index), strict=True):
                    part[index] = last[0]
        reward = self.normalizer.old_reward if self.normalizer else self.rewards
        return Steps(before, action, reward, next_observation, ending, self.infos, first_lane)

    def _last_observation(self, index: int) -> Leaves:
        """The raw observation with which an env's episode has just ended, as a batch of one."""
        keeper = self._keeper_of_raw
        last = keeper.raw_finals[index] if keeper else self.infos[index]["terminal_observation"]
        return self.observations.split(self.observations.stack([last]))

    def wrapper_statistics(self) -> State | None:
        found = wrapper_normalizer(self.env)
        return found.describe() if found else None

    def identity(self) -> dict[str, Any]:
        return self.env.take_settings()

    def state_names(self) -> list[str]:
        return sorted(self.env.state_names())


class LocalEnvs(EnvSource):
    """It keeps the open episodes from one loop to the next."""

    def __init__(self, env: VecEnv, actions: Actions, clock: Clock) -> None:
        super().__init__(env, actions, clock)
        self._core = env.unwrapped
        self._own_calls = self._core.call_count  # The env's count of calls, after this source's latest.
        self._pending: Array | None = None  # An action whose step failed. The resumed run takes it again.
        self.is_playing = False  # Whether episodes are open. Setting it to False gives them up.

    @property
    def was_moved(self) -> bool:  # type: ignore[override]
        return self._core.call_count != self._own_calls

    @property
    def needs_reset(self) -> bool:  # type: ignore[override]
        return not self.is_playing or self.has_failed or self.was_moved

    @property
    def takes_actions(self) -> bool:  # type: ignore[override]
        return self._pending is None

    @property
    def is_at_rest(self) -> bool:  # type: ignore[override]
        return self._pending is not None

    def _take_observation(self, observation: Any) -> Leaves:
        """Note what the envs show now, and return it raw."""
        self.observation, self._own_calls = observation, self._core.call_count
        self.raw = self.normalized = self._env_observations.split(observation)
        if self._keeper_of_raw:
            self.raw = self.observations.split(self._keeper_of_raw.old_obs)
        return self.raw

    def reset(self, seed: int | None = None) -> bool:
        self.is_playing = self.has_failed = False
        self._pending = None
        if seed is not None:
            self.env.seed(seed)
        try:
            self.observations.require_finite(self._take_observation(self.env.reset()))
        except NonFiniteError as error:
            raise NonFiniteError(f"At the reset before step {self._clock.steps + 1}, {error}.") from None
        self.is_playing = True
        return True

    def step(self, action: Array | None, cut_short: Sequence[int]) -> Steps:
        env, before = self.env, self.raw
        if action is None:
            action, self._pending = self._pending, None
            assert action is not None
        if cut_short:
            env.truncate_next(cut_short)
        self.env_action, self.has_failed = self._actions.to_env(action), True  # Until the step is through.
        try:
            observation, self.rewards, self.dones, self.infos = env.step(self.env_action)
        except NonFiniteError as error:
            raise self._clock.refusal(error) from None
        except BaseException as error:
            self._pending = action
            if isinstance(error, StepError):
                raise StepError(f"At step {self._clock.steps + 1}, {error}.") from error.__cause__
            if isinstance(error, Exception):
                error.add_note(f"The env failed at step {self._clock.steps + 1}.")
            raise
        steps = self._steps(before, action, self._take_observation(observation), env.only_reset)
        self.has_failed = False
        return steps

    def start_recording(self) -> list[str]:
        return self.env.start_recording()

    def get_state(self) -> State:
        is_whole = not self.has_failed or self._core.took_step_back
        return {
            "observation": list(self.normalized),
            "raw": list(self.raw),
            "pending": self._pending,
            "env": self.env.snapshot_envs(),
            "problems": [] if is_whole else ["the run failed in the middle of an env step"],
        }

    def set_state(self, state: State) -> list[str]:
        problems: list[str] = state["problems"] + self.env.restore_envs(state["env"])
        if not problems:
            self.normalized, self.raw = tuple(state["observation"]), tuple(state["raw"])
            self.observation = self._env_observations.join(self.normalized)
            self._pending = state["pending"]
            self.is_playing, self.has_failed, self._own_calls = True, False, self._core.call_count
        return problems
