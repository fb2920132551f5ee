"""From chosen presets to the settings of a run, or of a model that is made in Python."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from tf2rl_offpolicy._presets._catalog import ANY_ENV, Preset, choose, merged
from tf2rl_offpolicy._schedules import LinearDecay
from tf2rl_offpolicy._settings import Expected, checked, integer, mapping, number, optional, refuse_unknown
from tf2rl_offpolicy._spaces import Observations, Space
from tf2rl_offpolicy.replay import HerReplayBuffer, PrioritizedReplayBuffer, ReplayBuffer

_AUTO = "auto"
_GOALS = {"achieved_goal", "desired_goal"}
_BUFFERS = {each.__name__: each for each in (ReplayBuffer, PrioritizedReplayBuffer, HerReplayBuffer)}
_SCALED = {"scale_observations": _AUTO, "scale_rewards": _AUTO}
# An update on pictures costs far more, and replay holds far fewer of them.
_FOR_PICTURES = {"buffer_size": 100_000, "learning_rate": 1e-4, "batch_size": 32}
# The settings that together give the updates per step. Half of a preset's pair would change that many times over.
_BURST = {"train_freq", "gradient_steps"}
# The settings that were chosen for vectors alone. With pictures they are left to the algorithm's defaults.
_FOR_VECTORS = {*_BURST, "tau", "n_steps", "policy_kwargs"}
# Narrow networks were chosen on tasks with few features and no goals. Other tasks get wide ones.
_FEW = 16
_WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}
# The settings that shape a built-in network, besides those in `policy_kwargs`.
_SHAPING = ("dueling", "noisy", "n_quantiles")


def settings_of(
    presets: Sequence[Preset], observation_space: Space, given: Mapping[str, Any]
) -> dict[str, Any]:
    """A preset for any env is fitted here to the observations, and to the settings that the user has ``given``."""
    layers = [
        _fitted(each.settings, observation_space, given) if ANY_ENV in each.envs else each.settings
        for each in presets
    ]
    return merged(*layers)


def _fitted(preset: Mapping[str, Any], space: Space, given: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(preset)
    if given.get("prefill"):  # A small buffer would soon forget the log.
        settings.pop("buffer_size", None)
    if "normalize" in given:  # It says in full what is to be standardised.
        settings.pop("scale_observations", None)
    if given.keys() & _BURST:
        settings = {name: value for name, value in settings.items() if name not in _BURST}
    if isinstance(space, spaces.Dict) and space.spaces.keys() >= _GOALS:
        settings["replay_buffer_class"] = "HerReplayBuffer"
    observations = Observations(space)
    if "replay_buffer_class" in settings or sum(math.prod(leaf.shape) for leaf in observations.leaves) > _FEW:
        settings = merged(settings, _WIDE)
    if observations.has_pictures:
        settings = {name: value for name, value in settings.items() if name not in _FOR_VECTORS}
        settings.update(_FOR_PICTURES)
    return settings


def with_qrdqn_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of DQN that make it sb3-contrib's ``QRDQN`` with these arguments."""
    options = dict(checked("policy_kwargs", given.get("policy_kwargs"), optional(mapping)) or {})
    options.setdefault(
        "optimizer_kwargs", {"eps": 0.01 / checked("batch_size", given.get("batch_size", 32), integer(1))}
    )
    defaults = {
        "n_quantiles": options.pop("n_quantiles", 200),
        "learning_rate": 5e-5,
        "max_grad_norm": None,
        "exploration_fraction": 0.005,
        "exploration_final_eps": 0.01,
    }
    return {**defaults, **given, "policy_kwargs": options}


def as_object(name: str, value: Any) -> Any:
    """The few settings that are objects in Python have a form in YAML."""
    if name.endswith("learning_rate") and isinstance(value, dict):
        refuse_unknown(name, value, ("start", "end"))
        return LinearDecay(checked(f"{name}.start", value.get("start"), number(0)), value.get("end", 0.0))
    if name == "action_noise" and value is not None:
        noise = value if isinstance(value, dict) else {"sigma": value}
        refuse_unknown(name, noise, ("sigma", "theta", "dt"))
        kind = OrnsteinUhlenbeckActionNoise if noise.keys() - {"sigma"} else NormalActionNoise
        return kind(0.0, **{"sigma": 0.1, **noise})
    if name == "replay_buffer_class" and value is not None:
        if not isinstance(value, str) or value not in _BUFFERS:
            raise UsageError(f"There is no replay_buffer_class {value!r}. {suggest(value, _BUFFERS)}")
        return _BUFFERS[value]
    return value


def as_written(value: Any) -> Any:
    """The form in YAML of a default."""
    return {"start": value.start, "end": value.end} if isinstance(value, LinearDecay) else value


def _names(value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, (list, tuple)) or not names or not all(isinstance(each, str) for each in names):
        raise Expected("'auto', the name of a preset, or a list of names")
    return [name for name in names if name.lower() != _AUTO]


def model_settings(
    preset: Any,
    given: Mapping[str, Any],
    *,
    algo: str,
    env_id: str,
    is_wrapped: bool,
    n_envs: int,
    observation_space: Space,
) -> dict[str, Any]:
    """The keywords ``given`` to a model, laid over the settings of ``preset``. Those of a run are among them.

    ``is_wrapped`` says that wrappers may have changed the units which the env's own preset was tuned in.
    """
    chosen = choose(algo, env_id, checked("preset", preset, _names))
    settings = settings_of(chosen, observation_space, given)
    if settings.pop("normalize", False):
        settings["scale_observations"] = _AUTO
    if is_wrapped and any(each.envs for each in chosen) and not Observations(observation_space).has_pictures:
        settings.update(_SCALED)
    if (tuned_with := settings.get("n_envs", 1)) > n_envs:  # Keep its number of updates for each transition.
        settings["train_freq"] = round(settings.get("train_freq", 1) * tuned_with / n_envs)

    own = checked("policy_kwargs", given.get("policy_kwargs"), optional(mapping)) or {}
    if own.get("q_func") or (own.get("actor") and own.get("critic")):  # They leave nothing to shape.
        settings = {
            name: value for name, value in settings.items() if name not in ("policy_kwargs", *_SHAPING)
        }
    objects = {name: as_object(name, value) for name, value in settings.items()}
    return merged(objects, {**given, "policy_kwargs": own})
