"""An agent's config: the standard keys with their checks, and the dict that holds them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

from tf2rl_offpolicy._errors import UnknownSettingError, suggest
from tf2rl_offpolicy._settings import (
    Settings,
    checked,
    flag,
    fraction,
    integer,
    number,
    one_of,
    optional,
    path,
    setting,
    text,
)
from tf2rl_offpolicy.algorithms._config import Rate, bounds, rate
from tf2rl_offpolicy.networks._policy_options import activation

COUNTERS = ("env_steps", "opt_steps")


@dataclasses.dataclass(frozen=True, kw_only=True)
class StandardKeys(Settings):
    """The keys that the standard modules read, under mrl's names. docs/settings.md lists them."""

    parent_folder: str | None = setting(
        None, optional(path), "Holds the agent's folder. It is required.", fixed=True
    )
    agent_name: str | None = setting(None, optional(text), "None: `agent_<timestamp>`.", fixed=True)
    seed: int = setting(0, integer(), "Fixes weights, actions, replay and envs.", fixed=True)
    save_replay_buf: bool = setting(False, flag, "Whether `save` includes replay.")
    num_envs: int = setting(
        12, integer(1), "Becomes that of the module `env`, with which it must agree.", fixed=True
    )
    num_eval_envs: int = setting(10, integer(1), "The same for `eval_env`.", fixed=True)
    log_every: int = setting(5000, integer(1), "Env steps between dumps of the log.")
    activ: str | Callable[..., Any] = setting(
        "gelu", activation, "The activation in `Actor` and `Critic`.", fixed=True
    )

    gamma: float = setting(0.99, fraction, "The discount.")
    optimize_every: int = setting(2, integer(1), "Env steps per `optimize()`.")
    batch_size: int = setting(2000, integer(1), "Transitions per update.")
    warm_up: int = setting(10_000, integer(), "Updates start once replay holds more than this.")
    n_step_returns: int = setting(1, integer(1), "Steps of reward before bootstrapping.")
    actor_lr: Rate = setting(1e-3, rate, "The actor's learning rate.")
    critic_lr: Rate = setting(1e-3, rate, "The critics', and DQN's.")
    actor_weight_decay: float = setting(0.0, number(0), "An L2 term in the gradient.", fixed=True)
    critic_weight_decay: float = setting(0.0, number(0), "The same for the critics.", fixed=True)
    grad_norm_clipping: float = setting(-1.0, number(), "On the global norm; 0 or less is off.", fixed=True)
    grad_value_clipping: float = setting(-1.0, number(), "On each component, after that.", fixed=True)
    target_network_update_frac: float = setting(0.005, number(0, 1, above=True), "How far targets move.")
    target_network_update_freq: int = setting(1, integer(1), "Updates between those moves.")
    clip_target_range: tuple[float, float] = setting(
        (-math.inf, math.inf),
        bounds,
        "The range of TD targets. With rewards of 0 and −1, take (−1/(1−γ), 0).",
    )
    action_l2_regularization: float = setting(1e-2, number(0), "The weight of the mean squared action.")
    policy_opt_noise: float = setting(0.0, number(0), "Noise on the actor's action in its own loss.")
    bc_loss: float = setting(0.0, number(0), "The weight of the distance from the stored action.")
    td3_noise: float = setting(0.1, number(0), "Noise on the target's action.")
    td3_noise_clip: float = setting(0.3, number(0), "The bound on it.")
    td3_delay: int = setting(2, integer(1), "Critic updates per update of the actor.")
    entropy_coef: float = setting(0.2, number(0), "SAC's fixed α.", fixed=True)

    initial_explore: int = setting(10_000, integer(), "Actions are uniform while replay holds less.")
    eexplore: float = setting(0.0, fraction, "The chance of a uniform action after that, or DQN's ε.")
    action_noise: float = setting(0.1, number(0), "The scale of `ContinuousActionNoise`.")
    varied_action_noise: bool = setting(False, flag, "Space the envs' scales evenly from 0 to that.")
    use_actor_target: bool = setting(False, flag, "Explore with the target actor.")

    replay_size: int = setting(1_000_000, integer(1), "Transitions in replay.", fixed=True)
    her: str | None = setting(
        "futureactual_2_2",
        optional(text),
        "The [mixture of goals](goals.md#hindsight-replay). None: no relabelling.",
        fixed=True,
    )
    future_warm_up: int = setting(25_000, integer(), "Until this step, all goals are future.", fixed=True)
    never_done: bool = setting(False, flag, "No relabelled transition is terminal.", fixed=True)
    first_visit_succ: bool = setting(
        False, flag, "One that reaches its goal is. A goal env needs one of these two.", fixed=True
    )
    sparse_reward_shaping: float = setting(0.0, number(0), "Rewards getting closer to the goal.", fixed=True)
    prioritized_mode: str = setting(
        "none", one_of("none", "mep"), "`'mep'` with a `prioritized_replay` module.", fixed=True
    )


STANDARD_DEFAULTS = StandardKeys().as_dict()


def check_entry(key: str, value: Any, known: Mapping[str, Any]) -> Any:
    """``value`` in its normal form."""
    if key not in known:
        raise UnknownSettingError(
            f"No module reads the config key {key!r}. {suggest(key, known)} If it is for a module of your own, "
            f"give that class config_defaults = {{{key!r}: ...}}."
        )
    if key in COUNTERS:
        return checked(key, value, integer())
    field = StandardKeys.fields().get(key)
    return checked(key, value, field.metadata["check"]) if field else value


class Config(dict[str, Any]):
    """A dict whose keys are attributes too. In an agent's own, a change is checked and takes effect at once."""

    __slots__ = ("_change",)
    _change: Callable[[Mapping[str, Any]], None]

    def __getattr__(self, key: str) -> Any:
        if key in self:
            return self[key]
        raise AttributeError(f"The config has no key {key!r}. {suggest(key, self)}")

    def __setattr__(self, key: str, value: Any) -> None:
        self[key] = value

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def update(self, *args: Any, **entries: Any) -> None:
        getattr(self, "_change", self.put_unchecked)(dict(*args, **entries))

    def __ior__(self, entries: Any) -> Self:  # type: ignore[override,misc]
        self.update(entries)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Config, (dict(self),)  # A copy belongs to no agent.

    def put_unchecked(self, entries: Mapping[str, Any]) -> None:
        super().update(entries)

    def send_changes_to(self, change: Callable[[Mapping[str, Any]], None]) -> None:
        object.__setattr__(self, "_change", change)
