"""What densities, predictors and curiosities have in common."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.state._tree import State

if TYPE_CHECKING:
    from tf2rl_offpolicy.goals._scene import Scene


class Part:
    """One piece of a model's ``goal_curiosity``. Pieces find each other by ``module_name``.

    Each constructor argument is kept as an attribute of the same name. All that changes in training is made
    anew in ``_join``.
    """

    module_name: str
    _joined: Scene | None = None

    @property
    def _scene(self) -> Scene:
        if self._joined is None:
            raise UsageError(f"This {type(self).__name__} has no model yet. Pass it in goal_curiosity=[...].")
        return self._joined

    def _join(self, scene: Scene) -> None:
        self._joined = scene

    def _optimize(self, before: int, after: int) -> None:
        """The count of updates, those that warm-up leaves out included, has gone from ``before`` to ``after``."""

    def _gauges(self) -> dict[str, float]:
        """Values for the log, by tag."""
        return {}

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None: ...

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        names: list[str] = []
        for kind in type(self).__mro__[:-2]:
            if "__init__" in vars(kind):
                parameters = list(inspect.signature(vars(kind)["__init__"]).parameters.values())[1:]
                names += [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]
                if not any(each.kind is each.VAR_KEYWORD for each in parameters):
                    break
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def __repr__(self) -> str:
        shown = (
            f"{name}={list(value) if isinstance(value, tuple) else getattr(value, '__qualname__', value)!r}"
            for name, value in self.get_config().items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"
