"""The config of a model: the settings that every update has, joined with those of a run's other parts."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import (
    Expected,
    either,
    flag,
    function,
    integer,
    no_effect,
    number,
    optional,
    positive,
    setting,
)
from tf2rl_offpolicy.envs._settings import EnvSettings
from tf2rl_offpolicy.exploration._explorer import ExplorationSettings
from tf2rl_offpolicy.logs._settings import LogSettings
from tf2rl_offpolicy.networks._policy_options import PolicyOptions
from tf2rl_offpolicy.networks._settings import NetworkSettings
from tf2rl_offpolicy.replay._settings import ReplaySettings

Rate = float | Callable[[float], float]

rate = either(number(0), function)


def bounds(value: Any) -> tuple[float, float]:
    pair = isinstance(value, (tuple, list)) and len(value) == 2
    if not (pair and all(isinstance(each, numbers.Real) for each in value) and value[0] < value[1]):
        raise Expected("(low, high) with low < high, such as (-50, 0)")
    return float(value[0]), float(value[1])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(EnvSettings, LogSettings, NetworkSettings, ReplaySettings, ExplorationSettings):
    """Users give all settings as flat keywords, so this is one class. Each part reads its own base class of it."""

    has_sde: ClassVar[bool] = False

    learning_rate: Rate = setting(
        3e-4, rate, "A number, or a function of the remaining progress (1 to 0).", host=True
    )
    tau: float = setting(0.005, number(0, 1, above=True), "How far targets move towards their networks.")
    target_clip: tuple[float, float] | None = setting(
        None, optional(bounds), "`(low, high)`: the range that TD targets are clipped to."
    )
    max_grad_norm: float | None = setting(
        None, optional(positive), "The bound on the global norm of each network's gradient.", fixed=True
    )
    gradient_clip_value: float | None = setting(
        None, optional(positive), "The bound on each component of each gradient, after that.", fixed=True
    )
    allow_offline: bool = setting(
        False, flag, "Let `fit` and `update` learn [from logs alone](offline.md), with no env.", host=True
    )
    seed: int | None = setting(
        None, optional(integer()), "Fixes weights, actions, replay and envs.", fixed=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._refuse_idle()
        if self.use_sde and not (self.has_sde and self.sde_support):
            raise UsageError("use_sde=True needs SAC, with sde_support=True.")
        if self.history > 1 and self.goal_curiosity is not None:
            raise UsageError(
                "goal_curiosity values goals from single observations, so it cannot go with history."
            )
        if self.scale_rewards is True and (names := self.settings_in_reward_units):
            raise UsageError(
                f"scale_rewards=True cannot go with {names[0]}, which needs the env's own rewards. Leave one out."
            )

    @classmethod
    def without_idle(cls, settings: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """``settings``, less those that have no effect and that the user has not just ``given``.

        So a preset's or a file's settings do not stand in the way of a user who switches their feature off.
        """
        idle = cls.idle({name: settings.get(name, field.default) for name, field in cls.fields().items()})
        kept = {name: value for name, value in settings.items() if name in given or name not in idle}
        if isinstance(options := kept.get("policy_kwargs"), Mapping):  # Its keys can be idle too.
            own = given.get("policy_kwargs") or {}
            kept["policy_kwargs"] = {
                key: value for key, value in options.items() if key in own or key not in idle
            }
        return kept

    def effective(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Those of ``changes`` that would have an effect."""
        idle = self.idle({**self.as_dict(), **changes})
        return {name: value for name, value in changes.items() if name not in idle}

    def _refuse_idle(self) -> None:
        values = {**self.policy_kwargs, **self.as_dict()}
        fields = {**PolicyOptions.fields(), **self.fields()}
        for name, switch in self.idle(self.as_dict()).items():
            if name in values and values[name] != fields[name].default:
                raise no_effect(name, switch)

    @property
    def settings_in_reward_units(self) -> list[str]:
        """The settings in force whose meaning would change if rewards were scaled."""
        in_force = {"target_clip": self.target_clip, "hindsight replay": self.hindsight}
        return [name for name, value in in_force.items() if value]
