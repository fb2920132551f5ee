"""The names that scripts for Stable-Baselines and PyTorch use, as docs/migration.md lists them."""

from collections.abc import Mapping
from typing import Any

from tf2rl_offpolicy._errors import UsageError

CUDA = "cuda"  # PyTorch's name for a GPU. Stable-Baselines3 takes the CPU if there is none.
TORCH = "torch"  # The package of activation classes such as `torch.nn.Tanh`.
TORCH_LEAKY_SLOPE = 0.01

_ALIASES = {"layers": "net_arch", "act_fun": "activation_fn"}  # Stable Baselines 2's keys, and ours.
_UNSUPPORTED = {  # Stable-Baselines3's keys, and what to do instead.
    "features_extractor_class": "Pass encoder=f instead, where f(input_shape) returns a keras.Model.",
    "optimizer_class": "The optimiser is Adam. optimizer_kwargs takes its eps, betas and weight_decay.",
}


def with_our_keys(policy_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of ``policy_kwargs`` in which each alias is replaced by the key that it stands for."""
    ours = dict(policy_kwargs)
    for key in policy_kwargs:
        if key in _UNSUPPORTED:
            raise UsageError(f"policy_kwargs cannot take {key!r}. {_UNSUPPORTED[key]}")
        if name := _ALIASES.get(key):
            if name in ours:
                raise UsageError(
                    f"policy_kwargs has both {key!r} and {name!r}, which mean the same. Give one."
                )
            ours[name] = ours.pop(key)
    return ours
