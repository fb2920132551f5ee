"""What an agent is made of, and what its modules are shown of each step."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from tf2rl_offpolicy import _settings
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, text
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.modular._blueprint import Blueprint
from tf2rl_offpolicy.state._tree import State


class Module:
    """One part of an agent, which has it as ``agent.<module_name>``.

    An attribute that a module lacks is looked up on the agent, so ``self.config`` and ``self.replay_buffer``
    work. A subclass may define ``_process_experience(experience)`` and ``_optimize()``. Pass ``locals=locals()``
    to record the constructor's arguments in ``config.json``.

    An agent that lacks one of ``required_agent_modules`` refuses it. ``config_defaults`` adds keys to the config.
    """

    config_defaults: ClassVar[Mapping[str, Any]] = {}  # The config keys that it reads.
    _agent: Any = None

    def __init__(
        self,
        module_name: str,
        required_agent_modules: Iterable[str] | None = None,
        locals: Mapping[str, Any] | None = None,
    ) -> None:
        self.module_name: str = checked("module_name", module_name, text)
        required = required_agent_modules or ()
        self.required_agent_modules = [required] if isinstance(required, str) else list(required)
        self.recorded_arguments = {
            k: v for k, v in (locals or {}).items() if k != "__class__" and v is not self
        }

    @property
    def agent(self) -> Any:
        """The ``Agent`` that it is in."""
        if self._agent is None:
            raise UsageError(f"This {type(self).__name__} is not in an agent yet. Do that work in _setup.")
        return self._agent

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._agent is None or hasattr(type(self), name):
            return super().__getattribute__(name)  # The usual error, or the one from inside a property.
        try:
            return getattr(self._agent, name)
        except AttributeError as error:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}. {error}") from None

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        """For the standard modules: say what the core's model is to be."""

    def attach_to(self, agent: Any) -> None:
        if self._agent not in (None, agent):
            raise UsageError(
                f"The module {self.module_name!r} is in another agent already. Make new modules for each agent."
            )
        self._agent = agent

    def start_in_agent(self) -> None:
        self._setup()
        self.new_task()

    def _setup(self) -> None:
        """Called once, when all modules are attached and the networks are built."""

    def new_task(self) -> None:
        """Called after ``_setup``, and by ``agent.new_task()``."""

    def get_state(self) -> State:
        """What a save is to keep: dicts, lists, numbers, strings and NumPy arrays."""
        return {}

    def set_state(self, state: State) -> None:
        """Take back what ``get_state`` returned."""

    def save(self, folder: str) -> None:
        """For state that needs files: what is written into this empty folder becomes part of the save."""

    def load(self, folder: str) -> None:
        """Read the files that ``save`` wrote. The folder is gone afterwards."""


def overrides(thing: Any, base: type, method: str) -> bool:
    return getattr(type(thing), method) is not getattr(base, method)


class FunctionModule(Module):
    """A function as a module, under its own name unless ``name`` is given."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        name = name or getattr(function, "__name__", "")
        if not name.isidentifier():
            raise UsageError(f"{function!r} has no name to go by. Pass one, as in name='goal_reward'.")
        super().__init__(name, locals={"function": function})
        self.function = checked("function", function, _settings.function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


@dataclasses.dataclass(slots=True)
class Experience:
    """One step of every env. Each field has a row per env; observations are raw, and actions in env units.

    The fields are ``state``, ``action``, ``reward``, ``info``, ``next_state`` (the true successor), ``done``
    (terminated), ``trajectory_over`` (either ending), ``reset_state`` (what the policy sees next) and ``dont_record``.
    """

    state: Any
    action: Array
    reward: Array
    next_state: Any  # The true successor, even where the env has been reset since.
    done: Array  # Terminated.
    trajectory_over: Array  # Terminated or truncated.
    info: Any = None
    reset_state: Any = None  # What the policy sees next. None: `next_state`.
    dont_record: Any = None  # Not 0 keeps that env's episode out of replay.

    def __post_init__(self) -> None:
        self.reward = np.array(self.reward, np.float64, ndmin=1)
        self.done = np.array(self.done, bool, ndmin=1)
        self.trajectory_over = np.array(self.trajectory_over, bool, ndmin=1)
        if self.info is None:
            self.info = [{} for _ in self.reward]
        if self.reset_state is None:
            self.reset_state = self.next_state
        if self.dont_record is None:
            self.dont_record = np.zeros(len(self.reward))
