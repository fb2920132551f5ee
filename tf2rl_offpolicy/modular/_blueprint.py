"""The description of one of the core's models, to which an agent's modules add."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.goals import CuriosityAlphaMixtureModule, QAchievedGoalCuriosity
from tf2rl_offpolicy.goals._part import Part
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.modular._config import COUNTERS, STANDARD_DEFAULTS

_AGENTS_OWN = ("parent_folder", "agent_name", "seed", *COUNTERS)
# By a part's name: the config keys that are attributes of it, and a class whose constructor checks them.
_KEYS_BY_PART: dict[str, tuple[type[Part], tuple[str, ...]]] = {
    "ag_curiosity": (
        QAchievedGoalCuriosity,
        (
            *("initial_cutoff", "cutoff_success_threshold", "go_eexplore", "go_reset_percent"),
            *("overshoot_goal_percent", "direct_overshoots", "dg_score_multiplier"),
        ),
    ),
    "curiosity_alpha": (CuriosityAlphaMixtureModule, ("curiosity_beta",)),
}
PART_KEYS = {key for _, keys in _KEYS_BY_PART.values() for key in keys}


def guides_goals(module: Any) -> bool:
    """Whether ``module`` belongs in ``goal_curiosity``: a part of ours, or a user's density or interest."""
    methods = ("evaluate_log_density", "evaluate_log_interest")
    return isinstance(module, Part) or any(hasattr(type(module), name) for name in methods)


def own_keys(module: Any) -> dict[str, Any]:
    """The config keys that ``module`` brings with it, and their defaults."""
    if isinstance(module, Part):
        _, keys = _KEYS_BY_PART.get(module.module_name, (None, ()))
        return {key: getattr(module, key) for key in keys}
    return dict(module.config_defaults)


class Blueprint:
    """Each module adds to this. ``blueprint[key]`` reads the config, and notes that the key has had an effect."""

    def __init__(self, modules: Mapping[str, Any], config: Mapping[str, Any], given: set[str]) -> None:
        self.modules, self._config = modules, config
        self.given = given  # The keys that the user has set.
        self._read = {*_AGENTS_OWN, *(key for module in modules.values() for key in own_keys(module))}
        self.model_class: type[OffPolicyAlgorithm] | None = None
        self.wrap_env: Callable[[VecEnv], VecEnv] | None = None
        self.settings: dict[str, Any] = {"seed": config["seed"]}
        self.policy_kwargs: dict[str, Any] = {}
        self.buffer_kwargs: dict[str, Any] = {}
        self.derived: dict[str, Any] = {}  # Config entries that follow from the modules.
        self._attributes: list[tuple[Part, str, Any]] = []

    def complete(self) -> None:
        """Once all modules have added to it: add the parts of a curiosity, and refuse keys that nothing has read."""
        modules, config, given = self.modules, self._config, self.given
        if parts := [module for module in modules.values() if guides_goals(module)]:
            self.settings["goal_curiosity"] = parts
        for name in _KEYS_BY_PART.keys() & modules.keys():
            if not isinstance(modules[name], Part):
                raise UsageError(
                    f"The name {name!r} is for a class of tf2rl_offpolicy.goals, or a subclass of one. Give "
                    f"the {type(modules[name]).__name__} another."
                )
            checker, keys = _KEYS_BY_PART[name]
            checked_values = checker(**{key: config[key] for key in keys})
            self._attributes += [(modules[name], key, getattr(checked_values, key)) for key in keys]
        for key in sorted(given - self._read):
            if key not in STANDARD_DEFAULTS or config[key] != STANDARD_DEFAULTS[key]:
                raise UsageError(
                    f"The config sets {key}, which has no effect with this env and these modules: "
                    f"{', '.join(modules) or 'none'}. Leave it out, or add the module that reads it."
                )

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        return self._config[key]

    def reads(self, *keys: str) -> None:
        """For keys that a module looks up as it runs."""
        self._read.update(keys)

    def require(self, owner: str, name: str, kind: type) -> Any:
        module = self.modules[name]
        if not isinstance(module, kind):
            raise UsageError(
                f"The module {owner!r} needs {name!r} to be a {kind.__name__} or a subclass, but it is a "
                f"{type(module).__name__}."
            )
        return module

    def all_settings(self) -> dict[str, Any]:
        """The model's keywords. Those given to the algorithm module add to what the config says."""
        algorithm = self.modules["algorithm"]
        own = dict(algorithm.settings)
        settings = {
            **self.settings,
            "policy_kwargs": _joined("policy_kwargs", self.policy_kwargs, own.pop("policy_kwargs", {})),
        }
        if self.buffer_kwargs:
            settings["replay_buffer_kwargs"] = self.buffer_kwargs
        return {**algorithm.default_settings(self), **_joined(type(algorithm).__name__, settings, own)}

    def set_attributes(self) -> None:
        for part, key, value in self._attributes:
            setattr(part, key, value)

    def env(self) -> VecEnv:
        vector: VecEnv = self.modules["env"].env
        return self.wrap_env(vector) if self.wrap_env else vector


def _joined(owner: str, planned: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    if both := sorted(planned.keys() & checked(owner, own, dict).keys()):
        raise UsageError(
            f"{owner} was given {both[0]}, which the agent's config and modules decide. docs/modular.md has the "
            "config's key for it."
        )
    return {**planned, **own}
