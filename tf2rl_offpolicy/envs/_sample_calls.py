"""Whether an env's ``get_state`` and ``set_state`` really hold all of its state.

Many envs have methods of those names that mean something else, such as a mode or the observation. So a few of
the env's calls are recorded, each with the state before it. A resumed run makes them again, and compares the results.
"""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from tf2rl_offpolicy.envs._attributes import equal
from tf2rl_offpolicy.state._tree import State

_CALLS_KEPT = {"step": 2, "reset": 1}  # By method.


def global_generators() -> State:
    """The state of NumPy's and Python's own generators, which many envs draw from."""
    return {"numpy": np.random.get_state(legacy=False), "python": random.getstate()}  # noqa: NPY002


def set_global_generators(state: State) -> None:
    if "numpy" in state:
        np.random.set_state(state["numpy"])  # noqa: NPY002
    if "python" in state:
        random.setstate(state["python"])


def _outcome(result: tuple[Any, ...]) -> list[Any]:
    """A step's or a reset's result, without its info."""
    observation, *numbers, _ = result
    return [copy.deepcopy(observation), *(np.asarray(each).tolist() for each in numbers)]


def _copy_of(core: Any) -> Any:
    """A copy to try calls on, so that the env itself sees no step twice. It shares what cannot be copied."""
    if hasattr(core, "__del__"):  # Dropping a copy would close resources that the env still uses.
        return core
    twin = object.__new__(type(core))
    memo = {id(core): twin}
    for name, value in vars(core).items():
        try:
            vars(twin)[name] = copy.deepcopy(value, memo)
        except Exception:  # The attribute holds a lock, a connection or a simulator.
            vars(twin)[name], memo = value, {id(core): twin}
    return twin


class SampleCalls:
    """The latest few calls that were recorded of ``core``, an env with no wrappers."""

    def __init__(self, core: Any) -> None:
        self._core = core
        self.calls: dict[str, list[State]] = {method: [] for method in _CALLS_KEPT}

    @contextlib.contextmanager
    def recording(self, method: str) -> Iterator[None]:
        """Record the first call of ``method`` in this context, with the arguments that the wrappers pass on."""
        core, is_instance_attribute = self._core, method in vars(self._core)
        original = getattr(core, method)

        def put_back() -> None:
            if is_instance_attribute:
                setattr(core, method, original)
            else:
                vars(core).pop(method, None)

        def record(*args: Any, **kwargs: Any) -> Any:
            put_back()
            before = {"env": core.get_state(), "generator": core.np_random.bit_generator.state}
            call = copy.deepcopy({**before, "globals": global_generators(), "args": args, "kwargs": kwargs})
            result = original(*args, **kwargs)
            if not kwargs.get("options"):  # Options may be objects that a checkpoint cannot hold.
                call["outcome"] = _outcome(result)
                self.calls[method] = [call, *self.calls[method]][: _CALLS_KEPT[method]]
            return result

        setattr(core, method, record)
        try:
            yield
        finally:
            put_back()

    def repeat(self) -> str | None:
        """Make the calls again. Returns the method that gave another result than before, if one did."""
        if not any(self.calls.values()):
            return None
        # Copying alone can break an env, so a failure on the copy is checked again on the env itself.
        return self._repeat_on(_copy_of(self._core)) and self._repeat_on(self._core)

    def _repeat_on(self, core: Any) -> str | None:
        present = global_generators()
        try:
            for method, calls in self.calls.items():
                for call in copy.deepcopy(calls):
                    core.set_state(call["env"])
                    core.np_random.bit_generator.state = call["generator"]
                    set_global_generators(call["globals"])
                    result = getattr(core, method)(*call["args"], **call["kwargs"])
                    if not equal(_outcome(result), call["outcome"]):
                        return method
        except Exception:  # The env lacks something that set_state should have given it.
            return method
        finally:
            set_global_generators(present)
        return None
