"""The hook through which a run drives Stable-Baselines3's callbacks."""

from __future__ import annotations

import collections
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import InexactResumeWarning
from tf2rl_offpolicy.models._callbacks import BaseCallback, CallbackList, ProgressBarCallback
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._local_envs import EnvSource
from tf2rl_offpolicy.training._run import Run


def _family(callback: BaseCallback) -> list[BaseCallback]:
    return [callback, *(each for child in callback.child_callbacks() for each in _family(child))]


def _by_key(callbacks: Sequence[BaseCallback]) -> dict[str, BaseCallback]:
    """A callback's key in a checkpoint is the public name of its class, and its number among those of that class.

    So keys stay the same when a callback of another class is added or removed.
    """
    seen: collections.Counter[str] = collections.Counter()
    keyed = {}
    for callback in callbacks:
        kind = type(callback).__name__
        keyed[f"{kind}/{seen[kind]}"] = callback
        seen[kind] += 1
    return keyed


def _overridden(callbacks: Sequence[BaseCallback], event: str) -> bool:
    return any(
        name in vars(each)
        or getattr(type(each), name) not in (getattr(BaseCallback, name), getattr(CallbackList, name))
        for each in callbacks
        for name in (event, f"_{event}")
    )


def _warn_of_missing(state: State, callbacks: Mapping[str, BaseCallback]) -> None:
    if missing := [key for key, saved in state.items() if saved["own"] and key not in callbacks]:
        warnings.warn(
            f"The checkpoint has the state of the callback {missing[0].partition('/')[0]}, which this call "
            "lacks. The run goes on without that state.",
            InexactResumeWarning,
            stacklevel=3,
        )


class NoCallbacks(Hook):
    """Stands in where a call has no callbacks, to notice those of the run that it resumes."""

    state_key, may_set_weights = "callbacks", False

    def set_state(self, state: State) -> None:
        _warn_of_missing(state, {})


class CallbackHook(Hook):
    """``known`` are the first entries of the callback's ``locals``.

    Unless ``whole_run``, the callback hears only of a rollout and its steps.
    """

    state_key = "callbacks"

    def __init__(
        self, model: Any, callback: BaseCallback, known: Mapping[str, Any], whole_run: bool = True
    ) -> None:
        self._model, self._callback, self._whole_run = model, callback, whole_run
        self._locals = {"self": model, "callback": callback, **known}
        self.stopped = False
        self.bars = [each for each in _family(callback) if isinstance(each, ProgressBarCallback)]

    def _restart_if_played(self) -> None:
        """A callback that has played in the training env has broken off its episodes, so new ones are started."""
        if self._source.was_moved:
            self._run.reset_source()

    def on_start(self, run: Run) -> None:
        assert isinstance(run.source, EnvSource)
        self._run, self._source, config = run, run.source, run.config
        self._locals.update(
            env=run.source.env,
            continue_training=True,
            num_collected_steps=run.clock.rollout_ticks,
            num_collected_episodes=run.clock.rollout_episodes,
            replay_buffer=run.replay.outermost,
            total_timesteps=run.total,
            train_freq=config.train_freq,
            learning_starts=config.learning_starts,
            action_noise=getattr(config, "action_noise", None),
        )
        self._start_callback()

    def _start_callback(self) -> None:
        family = _family(self._callback)
        if self._whole_run or getattr(self._callback, "model", None) is not self._model:
            self._callback.init_callback(self._model)
        if self._whole_run:
            self._callback.on_training_start(self._locals, globals())
        else:
            for each in family:
                each.locals = self._locals
        self._restart_if_played()
        self._hears_rollout_start = _overridden(family, "on_rollout_start")
        self._hears_rollout_end = _overridden(family, "on_rollout_end")

    def on_rollout_start(self, run: Run) -> None:
        self._locals.update(num_collected_steps=0, num_collected_episodes=0)
        if self._hears_rollout_start:
            run.update()  # In Stable-Baselines3 the last rollout's updates have run by now.
            self._callback.on_rollout_start()
            self._restart_if_played()

    def on_step(self, run: Run) -> None:
        known, source = self._locals, self._source
        assert run.latest
        known["actions"], known["buffer_actions"] = source.env_action, run.latest.action
        known["new_obs"] = source.observation
        known["rewards"], known["dones"], known["infos"] = source.rewards, source.dones, source.infos
        # In Stable-Baselines3 these two are left over from a loop over the envs.
        known["idx"], known["done"] = len(source.dones) - 1, source.dones[-1]
        known["num_collected_steps"] += 1
        goes_on = self._callback.on_step()
        known["num_collected_episodes"] += source.dones.tolist().count(True)
        if not goes_on:
            self.stopped = True
            run.stop()
        self._restart_if_played()

    def on_rollout_end(self, run: Run) -> None:
        if self._hears_rollout_end:
            self._callback.on_rollout_end()
            self._restart_if_played()

    def on_end(self, run: Run) -> None:
        if self._whole_run:
            self._callback.on_training_end()
            self._restart_if_played()

    def close(self) -> None:
        for bar in self.bars:
            bar.close_bar()

    def get_state(self) -> State:
        callbacks = _by_key(_family(self._callback))
        return {key: {"n_calls": each.n_calls, "own": each.get_state()} for key, each in callbacks.items()}

    def set_state(self, state: State) -> None:
        callbacks = _by_key(_family(self._callback))
        _warn_of_missing(state, callbacks)
        for key, callback in callbacks.items():
            if key in state:
                callback.n_calls = state[key]["n_calls"]
                callback.set_state(state[key]["own"])
                if callback.keeps_run_stopped():
                    self.stopped = True
                    self._run.stop()


class FitCallbackHook(CallbackHook):
    """For ``fit``, where each step is an update and there is no env."""

    def _restart_if_played(self) -> None: ...

    def on_start(self, run: Run) -> None:
        self._run = run
        self._locals.update(total_timesteps=run.total, dones=np.zeros(0, bool), infos=[])
        self._start_callback()

    def on_step(self, run: Run) -> None:
        if not self._callback.on_step():
            self.stopped = True
            run.stop()
