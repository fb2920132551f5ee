"""The one training loop."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from tf2rl_offpolicy._errors import NonFiniteError, StepError, UsageError
from tf2rl_offpolicy._spaces import Array, Leaves, Observations
from tf2rl_offpolicy.envs._base import Infos, VecEnv, layers
from tf2rl_offpolicy.envs._make import is_monitored
from tf2rl_offpolicy.envs._normalize import find_normalizer
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._learner import Learner

_EVENTS = ("on_rollout_start", "before_step", "on_step", "on_rollout_end")


class Runner:
    """Steps ``env`` with the learner's actions. It keeps the open episodes from one ``run`` to the next."""

    # The latest step, for hooks.
    actions: Array  # In model units.
    env_actions: Array
    rewards: Array
    dones: Array
    infos: Infos

    def __init__(self, learner: Learner, env: VecEnv) -> None:
        self.learner, self.env = learner, env
        self._normalizer = normalizer = find_normalizer(env)
        if normalizer and normalizer.norm_obs:
            for layer in layers(env):
                if layer is normalizer:
                    break
                if layer.observation_space != normalizer.observation_space:
                    raise UsageError(
                        f"{type(layer).__name__} changes observations after VecNormalize, so replay could "
                        "not hold them raw. Make VecNormalize the outermost wrapper."
                    )
        self._seen = Observations(env.observation_space)
        self._unnormalized = normalizer if normalizer and normalizer.norm_obs else None
        raw = self._unnormalized.raw_observations if self._unnormalized else self._seen
        learner.attach(normalizer, env.frame_stacking(), raw.space, env)
        learner.episodes.monitored = is_monitored(env)
        self.observation: Any = None  # What the policy sees next; None until the envs are reset.
        self._raw: Leaves = ()
        self._pending: Array | None = None  # Chosen for a step that the env then failed.
        self.total = 0
        self.steps_before = 0  # The step count before the latest step.
        self.stopped = self.running = False
        self.savable = True  # Whether the state is that of a moment between two steps.
        self._env_lost = False
        self._in_rollout = False  # Whether the hooks have heard of this rollout's start.

    @property
    def raw_rewards(self) -> Array:
        return self._normalizer.old_reward if self._normalizer else self.rewards

    @property
    def env_failed(self) -> bool:
        """Whether the latest step was broken off inside the env."""
        return self._env_lost

    def stop(self) -> None:
        self.stopped = True

    def reset(self) -> None:
        self.observation, self._pending, self._env_lost = None, None, False
        try:
            observation = self.env.reset()
            raw = self._raw_leaves(observation)
            self.learner.observations.require_finite(raw)
        except NonFiniteError as error:
            raise NonFiniteError(
                f"At the reset before step {self.learner.clock.steps + 1}, {error}."
            ) from None
        self.learner.begin_episodes(self.env.num_envs)
        self.observation, self._raw = observation, raw

    def _raw_leaves(self, observation: Any) -> Leaves:
        return self.learner.observations.split(
            self._unnormalized.old_obs if self._unnormalized else observation
        )

    def run(self, total: int, hooks: Sequence[Hook], checkpointer: Hook | None = None) -> None:
        """Step until the count reaches ``total`` or a hook stops the run.

        ``checkpointer`` comes after every other hook, and its ``on_end`` before the last updates: a longer
        run would run those together with its next action, and a resumed one must do the same.
        """
        learner, clock = self.learner, self.learner.clock
        self.total, self.stopped, self.running, self.savable = total, False, True, True
        last = [checkpointer] if checkpointer else []
        try:
            with contextlib.ExitStack() as closing:
                if self.observation is None or self._env_lost:
                    self.reset()
                for hook in (*hooks, *last):
                    closing.callback(hook.close)
                    hook.on_start(self)
                meddling = [hook for hook in hooks if hook.may_set_weights]
                with learner.updater.keeping_weights(not any(_listeners(meddling, each) for each in _EVENTS)):
                    self._loop(*(_listeners(hooks, event) for event in _EVENTS), _listeners(last, "on_step"))
                for hook in last:
                    hook.on_end(self)
                self.savable = False
                if clock.steps >= total and not self.stopped:
                    learner.settle()
                for hook in hooks:
                    hook.on_end(self)
        except BaseException:
            if not self.savable:
                learner.experience.buffer.mend()
            raise
        finally:
            self.running = self._in_rollout = False

    def _loop(self, *listeners: list[Callable[[Runner], None]]) -> None:
        on_rollout_start, before_step, on_step, on_rollout_end, checkpoint = listeners
        clock = self.learner.clock
        while clock.steps < self.total and not self.stopped:
            if not self._in_rollout:
                self._in_rollout = True
                if on_rollout_start:
                    self._tell(on_rollout_start)
            if before_step:
                self._tell(before_step)
            if self.stopped:
                break
            self._in_rollout = not self._step()
            try:
                self._tell(on_step)
            except BaseException:
                if checkpoint and not self._in_rollout:  # The resumed run will begin with the next rollout.
                    self._tell(on_rollout_end)
                raise
            if on_rollout_end and (not self._in_rollout or clock.steps >= self.total) and not self.stopped:
                self._in_rollout = False
                self._tell(on_rollout_end)
            for listener in checkpoint:
                listener(self)

    def _tell(self, listeners: list[Callable[[Runner], None]]) -> None:
        """Every listener hears of the event even if one raises, so that a checkpoint misses no log row."""
        for index, listener in enumerate(listeners):
            try:
                listener(self)
            except BaseException:
                self._tell(listeners[index + 1 :])
                raise

    def _step(self) -> bool:
        learner, env = self.learner, self.env
        self.savable, self.steps_before = False, learner.clock.steps
        actions = self._pending
        if actions is None:
            actions = learner.act(self._seen.split(self.observation), self._raw)
        if learner.cut_short:
            env.truncate_next(learner.cut_short)
        self.actions, self.env_actions, self._pending = actions, learner.actions.to_env(actions), None
        self._env_lost = True
        try:
            try:
                observation, self.rewards, self.dones, self.infos = env.step(self.env_actions)
            except NonFiniteError:
                raise
            except BaseException as error:
                self._pending, self.savable = actions, True
                if isinstance(error, StepError):
                    raise StepError(f"At step {learner.clock.steps + 1}, {error}.") from error.__cause__
                if isinstance(error, Exception):
                    error.add_note(f"The env failed at step {learner.clock.steps + 1}.")
                raise
            raw = self._raw_leaves(observation)
            finals = {lane: self._final(lane) for lane, done in enumerate(self.dones.tolist()) if done}
            complete = learner.observe(
                self._raw, actions, self.raw_rewards, raw, finals, self.infos, env.only_reset
            )
        except NonFiniteError as error:
            raise learner.at_step(error) from None
        self.observation, self._raw, self.savable, self._env_lost = observation, raw, True, False
        return complete

    def _final(self, lane: int) -> Leaves:
        final = (
            self._unnormalized.raw_finals[lane]
            if self._unnormalized
            else self.infos[lane]["terminal_observation"]
        )
        observations = self.learner.observations
        return tuple([part[0] for part in observations.split(observations.stack([final]))])

    def start_recording(self) -> list[str]:
        """Get ready for ``get_state``. Returns the reasons why a restore would not be exact."""
        return self.env.start_recording()

    def get_state(self) -> State:
        taken_back = not self._env_lost or self.env.unwrapped.took_step_back
        return {
            "observation": list(self._seen.split(self.observation)),
            "raw": list(self._raw),
            "pending": self._pending,
            "in_rollout": self._in_rollout,
            "env": self.env.snapshot_envs(),
            "problems": [] if taken_back else ["the run failed in the middle of an env step"],
        }

    def set_state(self, state: State) -> list[str]:
        """Returns the reasons why the envs are not as they were. If there are any, they have been reset."""
        problems = state["problems"] + self.env.restore_envs(state["env"])
        self._in_rollout = state["in_rollout"]
        if problems:
            self.env.seed(int(self.learner.streams.fresh("resume", self.learner.clock.steps).integers(2**31)))
            self.reset()
        else:
            self.observation, self._raw = self._seen.join(state["observation"]), tuple(state["raw"])
            self._pending, self._env_lost, self.learner.envs = state["pending"], False, self.env.num_envs
        return problems


def _listeners(hooks: Sequence[Hook], event: str) -> list[Callable[[Runner], None]]:
    return [getattr(hook, event) for hook in hooks if getattr(type(hook), event) is not getattr(Hook, event)]
