"""The callback interface of Stable-Baselines3."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._progress import ProgressBar


class BaseCallback(abc.ABC):
    """Override ``_on_step``, and any of ``_init_callback``, ``_on_training_start``, ``_on_rollout_start``,
    ``_on_rollout_end`` and ``_on_training_end``.

    A false result of ``_on_step``, other than None, stops the run, after the step is stored. To have your own
    attributes survive a resume, override ``get_state`` and ``set_state``. Whoever drives a callback calls
    ``init_callback``, ``on_training_start``, ``on_rollout_start``, ``on_step``, ``on_rollout_end``,
    ``on_training_end``, ``update_locals`` and ``update_child_locals``.

    Attributes:
        model (OffPolicyAlgorithm): The model, with its ``training_env``, ``logger`` and ``num_timesteps``.
        n_calls (int): The steps that this callback has seen.
        locals (dict): ``self``, ``actions``, ``buffer_actions``, ``new_obs``, ``rewards``, ``dones``, ``infos``,
            ``done`` (the last env's), ``env``, ``replay_buffer`` and ``total_timesteps``, among others. ``globals``
            goes with it.
        parent (BaseCallback): The callback that calls this one, or None.
    """

    model: Any
    _kept: tuple[str, ...] = ()  # The attributes that a checkpoint holds, under these names.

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

    def child_callbacks(self) -> list[BaseCallback]:
        """The callbacks that this one calls."""
        return []

    def init_callback(self, model: Any) -> None:
        self.model = model
        self._init_callback()
        for child in self.child_callbacks():
            child.init_callback(model)

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        self.locals, self.globals = locals_, globals_  # One dict for all, which is refreshed at each step.
        self.num_timesteps = self.model.num_timesteps
        self._on_training_start()
        for child in self.child_callbacks():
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
        for child in self.child_callbacks():
            child.on_training_end()

    def update_locals(self, locals_: Mapping[str, Any]) -> None:
        self.locals.update(locals_)
        self.update_child_locals(locals_)

    def update_child_locals(self, locals_: Mapping[str, Any]) -> None:
        for child in self.child_callbacks():
            child.update_locals(locals_)

    def _init_callback(self) -> None: ...

    def _on_training_start(self) -> None: ...

    def _on_rollout_start(self) -> None: ...

    @abc.abstractmethod
    def _on_step(self) -> bool | None: ...

    def _on_rollout_end(self) -> None: ...

    def _on_training_end(self) -> None: ...

    def keeps_run_stopped(self) -> bool:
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

    def child_callbacks(self) -> list[BaseCallback]:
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

    def child_callbacks(self) -> list[BaseCallback]:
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
        self._bar.on_start(self.model.trainer.run)

    def _on_step(self) -> bool:
        if self._bar:
            self._bar.on_step(self.model.trainer.run)
        return True

    def _on_training_end(self) -> None:
        if self._bar:
            self._bar.on_end(self.model.trainer.run)

    def close_bar(self) -> None:
        if self._bar:
            self._bar.close()
        self._bar = None
