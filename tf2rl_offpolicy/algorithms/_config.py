"""The settings that every algorithm has."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import (
    Expected,
    Settings,
    either,
    flag,
    fraction,
    function,
    integer,
    mapping,
    no_effect,
    number,
    one_of,
    optional,
    path,
    positive,
    setting,
    text,
)
from tf2rl_offpolicy.networks._architecture import SDE_KEYS, PolicyOptions, normal_policy_kwargs, policy_name
from tf2rl_offpolicy.replay import HerReplayBuffer, PrioritizedReplayBuffer, ReplayBuffer
from tf2rl_offpolicy.replay._hindsight import PrioritizedHerReplayBuffer

Rate = float | Callable[[float], float]

rate = either(number(0), function)
_auto_or_flag = either(one_of("auto"), flag)

# How Pitis et al. 2020 relabel. A model with curiosity does so too, unless it is told otherwise.
_CURIOUS_GOALS = {"goal_selection_strategy": "rfaab_1_4_3_1_1", "future_warm_up": 25_000}


def bounds(value: Any) -> tuple[float, float]:
    pair = isinstance(value, (tuple, list)) and len(value) == 2
    if not (pair and all(isinstance(each, numbers.Real) for each in value) and value[0] < value[1]):
        raise Expected("(low, high) with low < high, such as (-50, 0)")
    return float(value[0]), float(value[1])


def _train_freq(value: Any) -> Any:
    try:
        if isinstance(value, (tuple, list)) and len(value) == 2:
            return integer(1)(value[0]), one_of("step", "episode")(value[1])
        return integer(1)(value)
    except Expected:
        raise Expected("a whole number of at least 1, (n, 'step') or (n, 'episode')") from None


def _buffer_class(value: Any) -> Any:
    if not isinstance(value, type) or not issubclass(value, ReplayBuffer):
        raise Expected("ReplayBuffer or a subclass")
    return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Settings):
    has_sde: ClassVar[bool] = False
    # Settings that no compiled code reads, so that a callback can change them without a new trace.
    host_settings: ClassVar[frozenset[str]] = frozenset(
        [
            "learning_rate",
            "learning_starts",
            "batch_size",
            "gamma",
            "train_freq",
            "gradient_steps",
            "n_steps",
            "schedule_timesteps",
            "prioritized_replay_beta0",
            "prioritized_replay_beta_iters",
            "prioritized_replay_eps",
            "prioritized_replay_weights",
            "action_noise",
            "varied_action_noise",
            "random_exploration",
            "exploration_fraction",
            "exploration_initial_eps",
            "exploration_final_eps",
            "verbose",
        ]
    )

    policy: str = setting("MlpPolicy", policy_name, "The kind of network.", fixed=True)
    learning_rate: Rate = setting(3e-4, rate, "A number, or a function of the remaining progress (1 to 0).")
    buffer_size: int = setting(1_000_000, integer(1), "Transitions in replay, over all envs.", fixed=True)
    learning_starts: int = setting(100, integer(), "Steps of uniform actions before the first update.")
    batch_size: int = setting(256, integer(1), "Transitions per update.")
    tau: float = setting(0.005, number(0, 1, above=True), "How far targets move towards their networks.")
    gamma: float = setting(0.99, fraction, "The discount.")
    train_freq: Any = setting(1, _train_freq, "Train every n steps of the vector env, or `(n, 'episode')`.")
    gradient_steps: int = setting(1, integer(-1), "Updates each time; -1 for one per transition collected.")
    n_steps: int = setting(1, integer(1), "Steps of reward before bootstrapping.")
    scale_observations: bool | str = setting(
        False,
        _auto_or_flag,
        "Standardise observations [inside the policy](untuned.md#units). `'auto'` spares what a network of your "
        "own needs raw.",
        fixed=True,
    )
    scale_rewards: bool | str = setting(
        False,
        _auto_or_flag,
        "Learn values in units of the rewards' spread. `'auto'`: unless a setting or your network fixes the units.",
        fixed=True,
    )
    target_clip: tuple[float, float] | None = setting(
        None, optional(bounds), "`(low, high)`: the range that TD targets are clipped to."
    )
    max_grad_norm: float | None = setting(
        None, optional(positive), "The bound on the global norm of each network's gradient.", fixed=True
    )
    gradient_clip_value: float | None = setting(
        None, optional(positive), "The bound on each component of each gradient, after that.", fixed=True
    )
    prioritized_replay: bool = setting(False, flag, "Sample in proportion to TD error.", fixed=True)
    prioritized_replay_alpha: float = setting(0.6, number(0), "The exponent on priorities.", fixed=True)
    prioritized_replay_beta0: float = setting(
        0.4, fraction, "The first exponent β of the importance weights."
    )
    prioritized_replay_beta_iters: int | None = setting(
        None, optional(integer()), "Steps until β is 1. None: the whole run."
    )
    prioritized_replay_eps: float = setting(1e-6, positive, "Added to each priority.")
    prioritized_replay_weights: str = setting(
        "batch_mean",
        one_of("batch_mean", "buffer_max"),
        "What importance weights are divided by. Baselines' `'buffer_max'` can shrink the loss a thousandfold.",
    )
    replay_buffer_class: Any = setting(
        None, optional(_buffer_class), "`HerReplayBuffer`, or your subclass of `ReplayBuffer`.", fixed=True
    )
    replay_buffer_kwargs: Any = setting(None, optional(mapping), "Its further arguments.", fixed=True)
    goal_curiosity: Any = setting(
        None,
        lambda value: value,  # The model checks it, as it builds the parts.
        "Choose each episode's goal: `'mega'`, `'omega'` and [others](goals.md#curiosity).",
        fixed=True,
    )
    optimize_memory_usage: bool = setting(False, flag, "Either way, each observation is stored just once.")
    schedule_timesteps: int | None = setting(
        None,
        optional(integer(1)),
        "The steps that schedules span. None: those of `learn`, or 100,000 in your own loop.",
    )
    use_sde: bool = setting(
        False, flag, "SAC only. Explore with gSDE: smooth, state-dependent noise.", fixed=True
    )
    sde_sample_freq: int = setting(
        -1, integer(-1), "Redraw gSDE's noise every n steps, besides each rollout."
    )
    use_sde_at_warmup: bool = setting(False, flag, "Warm up with gSDE instead of uniform actions.")
    sde_support: bool = setting(False, flag, "False refuses `use_sde`.", fixed=True)
    policy_kwargs: Any = setting(None, normal_policy_kwargs, "The networks' shape.", fixed=True)
    convolve_float_images: bool = setting(
        True,
        flag,
        "With `normalize_images=False`, `MultiInputPolicy` takes floats with three axes for images.",
        fixed=True,
    )
    seed: int | None = setting(
        None, optional(integer()), "Fixes weights, actions, replay and envs.", fixed=True
    )
    device: str = setting("auto", text, "`'auto'` (a GPU if there is one), `'cpu'` or `'gpu:N'`.", fixed=True)
    precision: str = setting(
        "float32", one_of("float32", "bfloat16"), "The type that hidden layers compute in.", fixed=True
    )
    jit_compile: Any = setting(
        "auto", _auto_or_flag, "Compile with XLA. `'auto'`: unless a CPU is to run a `Conv2D`."
    )
    run_eagerly: bool = setting(False, flag, "Run updates op by op, for debugging.")
    verbose: int = setting(0, integer(), "1 prints the log; 2 also prints how the step was compiled.")
    tensorboard_log: str | None = setting(None, optional(path), "The folder for TensorBoard runs.")
    full_tensorboard_log: bool = setting(False, flag, "Also log histograms of the weights.")
    stats_window_size: int = setting(100, integer(1), "Episodes in the logged means.", fixed=True)
    monitor_wrapper: bool = setting(True, flag, "Wrap a plain env in `Monitor`.", fixed=True)
    create_eval_env: bool = setting(False, flag, "Make a second env for `learn(eval_freq=...)`.", fixed=True)
    support_multi_env: bool = setting(True, flag, "False refuses a vector env of several envs.", fixed=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.goal_curiosity is None:
            self.refuse_unused("replay_buffer_class", "replay_buffer_kwargs")
        elif not self.hindsight:
            raise UsageError("With goal_curiosity, replay_buffer_class must be a HerReplayBuffer.")
        self._refuse_idle()
        if self.use_sde and not (self.has_sde and self.sde_support):
            raise UsageError("use_sde=True needs SAC, with sde_support=True.")
        if self.prioritized_replay and not self.prioritized:
            raise UsageError(
                "With prioritized_replay, replay_buffer_class must be a PrioritizedReplayBuffer."
            )
        if self.scale_rewards is True and (names := self.settings_in_reward_units):
            raise UsageError(
                f"scale_rewards=True cannot go with {names[0]}, which needs the env's own rewards. Leave one out."
            )
        if self.run_eagerly and self.jit_compile is True:
            raise UsageError("run_eagerly=True compiles nothing, so it cannot go with jit_compile=True.")

    @classmethod
    def idle(cls, values: Mapping[str, Any]) -> dict[str, str]:
        """The settings that have no effect beside ``values``, each with the one that would give it one.

        Keys of ``policy_kwargs`` are among them.
        """
        idle: dict[str, str] = {}
        buffer = values["replay_buffer_class"]
        if not (values["prioritized_replay"] or "Prioritized" in str(getattr(buffer, "__mro__", buffer))):
            names = [name for name in values if name.startswith("prioritized_replay_")]
            idle |= dict.fromkeys(names, "prioritized_replay")
        options = values["policy_kwargs"]
        if not isinstance(options, Mapping) or options.get("normalize_images", True):
            idle["convolve_float_images"] = "normalize_images=False"
        if not values["use_sde"]:
            idle |= dict.fromkeys(("sde_sample_freq", "use_sde_at_warmup", *SDE_KEYS), "use_sde")
        return idle

    @classmethod
    def without_idle(cls, settings: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """``settings``, less those that have no effect and that the user has not just ``given``.

        So a preset's or a file's settings do not stand in the way of a user who switches their feature off.
        """
        idle = cls.idle({name: settings.get(name, field.default) for name, field in cls.fields().items()})
        kept = {name: value for name, value in settings.items() if name in given or name not in idle}
        if isinstance(options := kept.get("policy_kwargs"), Mapping):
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

    @property
    def cadence(self) -> tuple[int, str]:
        return self.train_freq if isinstance(self.train_freq, tuple) else (self.train_freq, "step")

    @property
    def buffer_class(self) -> type[ReplayBuffer]:
        named = self.replay_buffer_class or (None if self.goal_curiosity is None else HerReplayBuffer)
        if named is HerReplayBuffer and self.prioritized_replay:
            return PrioritizedHerReplayBuffer
        return named or (PrioritizedReplayBuffer if self.prioritized_replay else ReplayBuffer)

    @property
    def buffer_arguments(self) -> dict[str, Any]:
        given = self.replay_buffer_kwargs or {}
        if self.goal_curiosity is None:
            return given
        return {"termination": "success", **({} if "n_sampled_goal" in given else _CURIOUS_GOALS), **given}

    @property
    def hindsight(self) -> bool:
        return issubclass(self.buffer_class, HerReplayBuffer)

    @property
    def prioritized(self) -> bool:
        return issubclass(self.buffer_class, PrioritizedReplayBuffer)
