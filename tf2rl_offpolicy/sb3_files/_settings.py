"""A saved model's attributes as our settings. _networks.py gives those that shape its networks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tf2rl_offpolicy._noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from tf2rl_offpolicy._schedules import LinearDecay
from tf2rl_offpolicy.sb3_files._model import SavedModel
from tf2rl_offpolicy.sb3_files._pickles import Record, as_dict, as_plain, described, name_of

# The attributes that are settings of the same name and meaning here. Each algorithm has some of them.
_SAME = (
    *("buffer_size", "learning_starts", "batch_size", "tau", "gamma", "gradient_steps", "n_steps"),
    *("seed", "verbose", "tensorboard_log", "max_grad_norm", "target_update_interval"),
    *("exploration_fraction", "exploration_initial_eps", "exploration_final_eps"),
    *("ent_coef", "target_entropy", "use_sde", "sde_sample_freq", "use_sde_at_warmup"),
    *("policy_delay", "target_policy_noise", "target_noise_clip", "top_quantiles_to_drop_per_net"),
)
_SB3 = "stable_baselines3"
HINDSIGHT = "HerReplayBuffer"


class _OwnCode(Exception):
    """A setting is the user's code. Its argument says what that is."""


def settings_of(saved: SavedModel) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings, and a description of each that is the user's code, and so is left out."""
    settings = {name: as_plain(saved[name]) for name in _SAME if name in saved}
    settings["stats_window_size"] = saved.get("_stats_window_size", 100)
    if not isinstance(settings.get("tensorboard_log"), str):  # A pickled `Path`.
        settings["tensorboard_log"] = None
    if settings.get("target_noise_clip") == 0:  # That is how Stable-Baselines3 switches the noise off.
        settings["target_policy_noise"] = 0.0
    count, unit = saved["train_freq"].arguments
    settings["train_freq"] = count if _enum_value(unit) == "step" else (count, "episode")

    missing = {}
    readers: dict[str, Callable[[Any], Any]] = {
        "learning_rate": _schedule,
        "action_noise": _noise,
        "replay_buffer_class": _buffer_class,
    }
    for name, read in readers.items():
        try:
            settings[name] = read(saved.get(name))
        except _OwnCode as code:
            missing[name] = str(code)
    if settings.get("replay_buffer_class") == HINDSIGHT:
        settings["replay_buffer_kwargs"] = _hindsight_arguments(as_dict(saved["replay_buffer_kwargs"]))
    return settings, missing


def _enum_value(member: Record) -> Any:
    """Python pickles a member of an enum by its value, or in some releases by its name."""
    value = member.arguments[-1]
    return value.lower() if isinstance(value, str) else value


def _schedule(value: Any) -> float | LinearDecay:
    kind = name_of(value, _SB3, "rl_zoo3")
    if kind == "FloatSchedule":
        return _schedule(value.state["value_schedule"])
    if kind == "ConstantSchedule":
        return _schedule(value.state["val"])
    if kind == "LinearSchedule":
        return LinearDecay(*(as_plain(value.state[name]) for name in ("start", "end", "end_fraction")))
    if kind == "SimpleLinearSchedule":
        return LinearDecay(value.state["initial_value"])
    if not isinstance(rate := as_plain(value), (int, float)):
        raise _OwnCode(described(value))
    return rate


def _noise(value: Any) -> NormalActionNoise | OrnsteinUhlenbeckActionNoise | None:
    if value is None:
        return None
    kind = name_of(value, _SB3)
    if kind == "VectorizedActionNoise":
        return _noise(value.state["_base_noise"])
    if kind == "NormalActionNoise":
        return NormalActionNoise(as_plain(value.state["_mu"]), as_plain(value.state["_sigma"]))
    if kind == "OrnsteinUhlenbeckActionNoise":
        names = ("_mu", "_sigma", "_theta", "_dt", "initial_noise")
        return OrnsteinUhlenbeckActionNoise(*(as_plain(value.state[name]) for name in names))
    raise _OwnCode(described(value))


def _buffer_class(value: Any) -> str | None:
    kind = name_of(value, _SB3)
    if value is None or kind in ("ReplayBuffer", "DictReplayBuffer", "NStepReplayBuffer"):
        return None
    if kind != HINDSIGHT:
        raise _OwnCode(described(value))
    return kind


def _hindsight_arguments(saved: dict[str, Any]) -> dict[str, Any]:
    names = ("n_sampled_goal", "goal_selection_strategy", "copy_info_dict", "handle_timeout_termination")
    arguments = {name: as_plain(saved[name]) for name in names if name in saved}
    if isinstance(strategy := arguments.get("goal_selection_strategy"), Record):
        value = _enum_value(strategy)
        arguments["goal_selection_strategy"] = (
            value if isinstance(value, str) else ("future", "final", "episode")[value]
        )
    return arguments
