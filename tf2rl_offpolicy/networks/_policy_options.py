"""``policy`` and the keys of ``policy_kwargs``, with their checks."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import (
    Expected,
    Settings,
    checked,
    flag,
    function,
    integer,
    mapping,
    number,
    one_of,
    optional,
    positive,
    setting,
    sizes,
)
from tf2rl_offpolicy.networks import _foreign_names
from tf2rl_offpolicy.networks._layers import (
    LEAKY,
)

Layers = Sequence[int] | Mapping[str, Sequence[int]]  # Hidden sizes, as in `net_arch`.

POLICIES = ("MlpPolicy", "LnMlpPolicy", "CnnPolicy", "LnCnnPolicy", "MultiInputPolicy")

# The keys of `policy_kwargs` that every algorithm takes.
LAYER_KEYS = ("net_arch", "activation_fn", "layer_norm", "initializer", "encoder", "fourier_frequencies")
OTHER_KEYS = ("observation_keys", "normalize_images", "features_extractor_kwargs", "optimizer_kwargs")
# Keys that only some algorithms take.
OWN_NETWORK_KEYS = ("actor", "critic")
SDE_KEYS = ("log_std_init", "full_std", "use_expln", "clip_mean")
BATCH_NORM_KEYS = ("batch_norm", "batch_norm_momentum", "batch_norm_eps", "renorm_warmup_steps")


def layer_sizes(value: Any) -> list[int] | dict[str, list[int]]:
    if not isinstance(value, Mapping):
        return list(sizes(value))
    if set(value) != {"pi", "qf"}:
        raise Expected("a list of layer sizes, or dict(pi=[...], qf=[...])")
    return {key: list(sizes(value[key])) for key in ("pi", "qf")}


def convolutions(value: Any) -> list[list[int]]:
    try:
        convs = [list(sizes(each)) for each in value]
    except (Expected, TypeError):
        convs = [[]]
    if any(len(each) != 3 for each in convs):
        raise Expected("a list of (filters, kernel size, stride), such as [(32, 8, 4)]")
    return convs


def activation(value: Any) -> str | Callable[..., Any]:
    """The name of a Keras activation where there is one. Classes such as ``ReLU`` are known by their name."""
    name = value if isinstance(value, str) else getattr(value, "__name__", "")
    module = getattr(value, "__module__", "")
    by_name = isinstance(value, str) or module.startswith(("keras", "tensorflow", _foreign_names.TORCH))
    if re.fullmatch(rf"{LEAKY}\d*\.?\d+", name):
        return name
    if by_name and name == "LeakyReLU":  # The layers' default slopes are not that of Keras's function.
        return f"{LEAKY}{0.3 if 'keras' in module else _foreign_names.TORCH_LEAKY_SLOPE}"
    names = set(dir(keras.activations)) - {"get", "serialize", "deserialize"}
    known = {each.replace("_", ""): each for each in sorted(names)}
    if by_name and not name.startswith("_") and (key := name.lower().replace("_", "")) in known:
        return known[key]
    if callable(value) and not isinstance(value, type):
        return value
    raise Expected("a Keras activation such as 'relu' or 'tanh', or a function of a tensor")


def policy_name(value: Any) -> str:
    name = getattr(value, "__name__", value)
    if name not in POLICIES:
        raise UsageError(f"There is no policy {value!r}. {suggest(name, POLICIES)}")
    return str(name)


def canonical_policy_kwargs(value: Any) -> dict[str, Any]:
    """A copy with one spelling for each key and value, so that two can be compared and saved."""
    given = _foreign_names.with_our_keys({} if value is None else mapping(value))
    options = PolicyOptions.create("policy_kwargs", given)
    return {name: getattr(options, name) for name in given}


def _dict_of(**checks: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def check(value: Any) -> dict[str, Any]:
        if not mapping(value).keys() <= checks.keys():
            raise Expected(f"a dict with keys among {', '.join(checks)}")
        return {name: checked(name, each, checks[name]) for name, each in value.items()}

    return check


def _frequencies(value: Any) -> list[float]:
    if not isinstance(value, (list, tuple)) or not value:
        raise Expected("a list of frequencies, such as [0.3, 1, 3]")
    return [positive(each) for each in value]


def _betas(value: Any) -> list[float]:
    if not isinstance(value, (list, tuple)) or len(value) != 2:
        raise Expected("two numbers")
    return [number(0, 1 - 1e-7)(each) for each in value]


def _names(value: Any) -> list[str]:
    if not isinstance(value, (list, tuple)) or not value or not all(isinstance(each, str) for each in value):
        raise Expected("a list of keys, such as ['observation', 'desired_goal']")
    return list(value)


def _momentum(value: Any) -> float:
    try:
        return number(0, 0.5, above=True)(value)
    except Expected as wanted:
        raise Expected(f"{wanted} (where Keras and Flax say 0.99, it is 0.01)") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyOptions(Settings):
    """The keys of ``policy_kwargs``."""

    net_arch: Layers | None = setting(
        None, optional(layer_sizes), "Hidden layer sizes, or `dict(pi=, qf=)`. Also `layers`."
    )
    activation_fn: str | Callable[..., Any] = setting(
        "relu", activation, "A Keras activation, or `'leaky_relu_0.1'` for that slope. Also `act_fun`."
    )
    layer_norm: bool = setting(False, flag, "Layer norm before each hidden activation.")
    initializer: str | None = setting(
        None,
        one_of("glorot_uniform", "fan_in", "orthogonal", None),
        "`'fan_in'` is PyTorch's default. None: `'glorot_uniform'` for DQN that is not noisy, else `'fan_in'`.",
    )
    encoder: Any = setting(None, optional(function), "Your own trunk: `encoder(input_shape) -> keras.Model`.")
    q_func: Any = setting(
        None, optional(function), "DQN's whole network: `q_func(input_shape, num_actions)`, or a Keras model."
    )
    actor: Any = setting(
        None,
        optional(function),
        "SAC, TD3, DDPG: the whole actor, `actor(input_shape, outputs)`. It gives the action before tanh; for "
        "SAC, its mean and then its log deviation.",
    )
    critic: Any = setting(
        None,
        optional(function),
        "SAC, TD3, DDPG: all critics, `critic(input_shape, action_size)`. It takes `[observation, action]`, and "
        "gives a column for each critic.",
    )
    observation_keys: list[str] | None = setting(
        None, optional(_names), "The keys of a Dict observation that the networks read. None: all."
    )
    fourier_frequencies: list[float] | None = setting(
        None,
        optional(_frequencies),
        "Replace each feature x by sin(fx) and cos(fx) for each f. For a few coordinates on which values change "
        "sharply. Keep the lowest f below π over their range.",
    )
    normalize_images: bool = setting(True, flag, "Divide uint8 images by 255.")
    features_extractor_kwargs: dict[str, Any] | None = setting(
        None,
        optional(_dict_of(features_dim=integer(1), cnn_output_dim=integer(1), convolutions=convolutions)),
        "The Nature network's output size: `features_dim` (512), or in `MultiInputPolicy` "
        "`cnn_output_dim` (256). `convolutions` replaces its `[filters, kernel, stride]` triples.",
    )
    optimizer_kwargs: dict[str, Any] | None = setting(
        None,
        optional(_dict_of(eps=positive, betas=_betas, weight_decay=number(0))),
        "Adam's `eps` (1e-8), `betas` (0.9, 0.999) and `weight_decay` (0; an L2 term in the gradient).",
    )
    n_critics: int | None = setting(None, optional(integer(1)), "None: 1 for DDPG, else 2.")
    share_features_extractor: bool = setting(
        False, flag, "One trunk for actor and critics; the actor trains it."
    )
    log_std_init: float = setting(-3.0, number(), "gSDE: the first log standard deviation.")
    full_std: bool = setting(True, flag, "gSDE: one deviation per feature and action, not just per feature.")
    use_expln: bool = setting(False, flag, "gSDE: let deviations above 1 grow logarithmically.")
    clip_mean: float = setting(2.0, number(0), "gSDE: the bound on the mean before tanh; 0 for none.")
    dropout_rate: float = setting(
        0.0, number(0, 0.99), "SAC, TQC, CrossQ: dropout in the critics' hidden layers, as in DroQ."
    )
    n_quantiles: int = setting(25, integer(1), "TQC: the quantiles of each critic.")
    batch_norm: bool = setting(True, flag, "CrossQ: batch renormalisation before each dense layer.")
    batch_norm_momentum: float = setting(
        0.01, _momentum, "CrossQ: a batch's share in the running statistics, as in PyTorch."
    )
    batch_norm_eps: float = setting(0.001, positive, "CrossQ: added to the variance.")
    renorm_warmup_steps: int = setting(
        100_000, integer(), "CrossQ: a network's updates with plain batch norm, before it renormalises."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_unused("batch_norm", *BATCH_NORM_KEYS[1:])
        unused = ["share_features_extractor"] if self.actor or self.critic else []
        if self.critic:
            unused += ["n_critics", "dropout_rate"]
        if self.actor and self.critic:
            unused += LAYER_KEYS
        for name in unused:
            if getattr(self, name) != self.fields()[name].default:
                raise UsageError(f"{name} has no effect on an actor or critic of your own. Leave it out.")
