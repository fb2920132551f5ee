"""The callback interface of Stable-Baselines3, and how the runner drives it."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._progress import ProgressBar
from tf2rl_offpolicy.training._resume import by_kind
from tf2rl_offpolicy.training._runner import Runner


class BaseCallback(abc.ABC):
    """Override the methods with an underscore. A false result of ``_on_step``, other than None, stops a run.

    To have your own attributes survive a resume, override ``get_state`` and ``set_state``.
    """

    model: Any
    _kept: tuple[str, ...] = ()  # Attributes that a checkpoint holds.

    def __init__(self, verbose: int = 0) -> None:
        self.verbose = verbose
        self.n_calls = 0
        self.num_timesteps = 0
        self.locals: dict[str, Any] = {}
        self.globals: dict[str, Any] = {}
        self.parent: Any = None

    @property
    def training_env(self) -> Any:
        return self.model.get_env()

    @property
    def logger(self) -> Any:
        return self.model.logger

    def _children(self) -> list[BaseCallback]:
        return []

    def init_callback(self, model: Any) -> None:
        self.model = model
        self._init_callback()
        for child in self._children():
            child.init_callback(model)

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        self.locals, self.globals = locals_, globals_  # One dict for all, which the runner refreshes.
        self.num_timesteps = self.model.num_timesteps
        self._on_training_start()
        for child in self._children():
            child.on_training_start(locals_, globals_)

    def on_rollout_start(self) -> None:
        self._on_rollout_start()

    def on_step(self) -> bool:
        self.n_calls += 1
        self.num_timesteps = self.model.num_timesteps
        result = self._on_step()
        return result is None or bool(result)

    def on_rollout_end(self) -> None:
        self._on_rollout_end()

    def on_training_end(self) -> None:
        self._on_training_end()
        for child in self._children():
            child.on_training_end()

    def update_locals(self, locals_: Mapping[str, Any]) -> None:
        self.locals.update(locals_)
        self.update_child_locals(locals_)

    def update_child_locals(self, locals_: Mapping[str, Any]) -> None:
        for child in self._children():
            child.update_locals(locals_)

    def _init_callback(self) -> None: ...

    def _on_training_start(self) -> None: ...

    def _on_rollout_start(self) -> None: ...

    @abc.abstractmethod
    def _on_step(self) -> bool | None: ...

    def _on_rollout_end(self) -> None: ...

    def _on_training_end(self) -> None: ...

    def _has_stopped(self) -> bool:
        """Whether its state is that of a run which it has ended. Such a run stays ended when it is resumed."""
        return False

    def get_state(self) -> State:
        """What a checkpoint is to hold: dicts, lists, numbers, strings and NumPy arrays."""
        return {name: getattr(self, name) for name in self._kept}

    def set_state(self, state: State) -> None:
        """Called on a resume, after ``_on_training_start``."""
        for name in self._kept:
            setattr(self, name, state[name])


class CallbackList(BaseCallback):
    """Calls every one of ``callbacks``, even if one of them stops training."""

    def __init__(self, callbacks: Sequence[Any]) -> None:
        super().__init__()
        self.callbacks = [as_callback(each) for each in callbacks]

    def _children(self) -> list[BaseCallback]:
        return self.callbacks

    def _init_callback(self) -> None:
        for callback in self.callbacks:
            callback.parent = self.parent

    def _on_rollout_start(self) -> None:
        for callback in self.callbacks:
            callback.on_rollout_start()

    def _on_step(self) -> bool:
        return _step_all(self.callbacks)

    def _on_rollout_end(self) -> None:
        for callback in self.callbacks:
            callback.on_rollout_end()


def _step_all(callbacks: Sequence[BaseCallback]) -> bool:
    """If one raises, the rest still see the step, so that the checkpoint that follows is of one moment."""
    going = True
    for index, callback in enumerate(callbacks):
        try:
            going = callback.on_step() and going
        except BaseException:
            _step_all(callbacks[index + 1 :])
            raise
    return going


class ConvertCallback(BaseCallback):
    """Calls ``callback(locals, globals)`` on each step."""

    def __init__(self, callback: Callable[..., Any] | None, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.callback = callback

    def _on_step(self) -> Any:
        return self.callback is None or self.callback(self.locals, self.globals)


def as_callback(callback: Any) -> BaseCallback:
    if isinstance(callback, BaseCallback):
        if not hasattr(callback, "n_calls"):
            raise UsageError(f"{type(callback).__name__}.__init__ must call super().__init__().")
        return callback
    if isinstance(callback, (list, tuple)):
        return CallbackList(callback)
    if callable(callback) and not isinstance(callback, type):
        return ConvertCallback(callback)
    raise UsageError(
        f"callback must be a BaseCallback object, a list, or f(locals, globals), but is {callback!r}."
    )


class EventCallback(BaseCallback):
    """A base class for callbacks that call a child, by ``_on_event()``, when something happens."""

    def __init__(self, callback: Any = None, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.callback = self._adopt(callback)

    def _adopt(self, callback: Any) -> BaseCallback | None:
        if callback is None:
            return None
        child = as_callback(callback)
        child.parent = self
        return child

    def _children(self) -> list[BaseCallback]:
        return [self.callback] if self.callback else []

    def _on_event(self) -> bool:
        return self.callback.on_step() if self.callback else True

    def _on_step(self) -> bool:
        return True


class ProgressBarCallback(BaseCallback):
    """The bar of ``learn(progress_bar=True)``."""

    _bar: ProgressBar | None = None

    def _on_training_start(self) -> None:
        self._bar = ProgressBar()
        self._bar.on_start(self.model._runner)

    def _on_step(self) -> bool:
        if self._bar:
            self._bar.on_step(self.model._runner)
        return True

    def _on_training_end(self) -> None:
        if self._bar:
            self._bar.on_end(self.model._runner)

    def _close(self) -> None:
        if self._bar:
            self._bar.close()
        self._bar = None


def _family(callback: BaseCallback) -> list[BaseCallback]:
    return [callback, *(each for child in callback._children() for each in _family(child))]


def _overridden(callbacks: Sequence[BaseCallback], event: str) -> bool:
    return any(
        name in vars(each)
        or getattr(type(each), name) not in (getattr(BaseCallback, name), getattr(CallbackList, name))
        for each in callbacks
        for name in (event, f"_{event}")
    )


class CallbackHook(Hook):
    """Runs a callback from the runner. Unless ``whole_run``, it is told only of the rollout and its steps.

    A callback that plays in the training env breaks off its episodes, so new ones are started after it.
    """

    def __init__(
        self, model: Any, callback: BaseCallback, known: Mapping[str, Any], whole_run: bool = True
    ) -> None:
        self._model, self._callback, self._whole_run = model, callback, whole_run
        self._locals = {"self": model, "callback": callback, **known}
        self.stopped = False
        self.bars = [each for each in _family(callback) if isinstance(each, ProgressBarCallback)]

    def _mend(self, run: Runner, moves: int) -> None:
        if self._env.call_count != moves:
            run.reset()

    def on_start(self, run: Runner) -> None:
        self._run, self._env, config = run, run.env.unwrapped, run.learner.config
        moves = self._env.call_count
        self._locals.update(
            env=run.env,
            continue_training=True,
            num_collected_steps=run.learner.clock.rollout_ticks,
            num_collected_episodes=run.learner.clock.rollout_episodes,
            replay_buffer=run.learner.experience.front,
            total_timesteps=run.total,
            train_freq=config.train_freq,
            learning_starts=config.learning_starts,
            action_noise=getattr(config, "action_noise", None),
        )
        family = _family(self._callback)
        if self._whole_run or getattr(self._callback, "model", None) is not self._model:
            self._callback.init_callback(self._model)
        if self._whole_run:
            self._callback.on_training_start(self._locals, globals())
        else:
            for each in family:
                each.locals = self._locals
        self._mend(run, moves)
        # Updates wait for the next action, unless a callback would see that they have not run yet.
        self._settles = _overridden(family, "on_rollout_start")
        self._hears_rollout_end = _overridden(family, "on_rollout_end")

    def on_rollout_start(self, run: Runner) -> None:
        self._locals.update(num_collected_steps=0, num_collected_episodes=0)
        if self._settles:
            run.learner.settle()
            moves = self._env.call_count
            self._callback.on_rollout_start()
            self._mend(run, moves)

    def on_step(self, run: Runner) -> None:
        known, moves = self._locals, self._env.call_count
        known["actions"], known["buffer_actions"] = run.env_actions, run.actions
        known["new_obs"] = run.observation
        known["rewards"], known["dones"], known["infos"] = run.rewards, run.dones, run.infos
        # In Stable-Baselines3 these two are left over from a loop over the envs.
        known["idx"], known["done"] = len(run.dones) - 1, run.dones[-1]
        known["num_collected_steps"] += 1
        went_on = self._callback.on_step()
        known["num_collected_episodes"] += run.dones.tolist().count(True)
        if not went_on:
            self.stopped = True
            run.stop()
        self._mend(run, moves)

    def on_rollout_end(self, run: Runner) -> None:
        if self._hears_rollout_end:
            moves = self._env.call_count
            self._callback.on_rollout_end()
            self._mend(run, moves)

    def on_end(self, run: Runner) -> None:
        if self._whole_run:
            moves = self._env.call_count
            self._callback.on_training_end()
            self._mend(run, moves)

    def close(self) -> None:
        for bar in self.bars:
            bar._close()

    def get_state(self) -> State:
        named = by_kind(_family(self._callback))
        return {name: {"n_calls": each.n_calls, "own": each.get_state()} for name, each in named.items()}

    def set_state(self, state: State) -> None:
        for name, each in by_kind(_family(self._callback)).items():
            if name in state:
                each.n_calls = state[name]["n_calls"]
                each.set_state(state[name]["own"])
                if each._has_stopped():
                    self.stopped = True
                    self._run.stop()
