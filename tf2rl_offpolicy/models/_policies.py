"""Policies as classes, for scripts that pass ``MlpPolicy`` rather than ``"MlpPolicy"``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import checked, mapping, optional
from tf2rl_offpolicy.serving import ActWrapper


class BasePolicy:
    """A kind of network. A subclass of a built-in one may preset ``policy_kwargs``, and goes by its name.

    Observations may be Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those. Discrete ones are
    one-hot encoded. uint8 images are divided by 255, with channels first or last. A key that holds text must be left
    out by ``observation_keys``.
    """

    policy_kwargs: ClassVar[Mapping[str, Any]] = {}

    @staticmethod
    def load(path: Any, device: str = "cpu") -> ActWrapper:
        """What ``model.policy.save`` wrote."""
        return ActWrapper.load(path, device)


class MlpPolicy(BasePolicy):
    """Dense layers on the flattened observation."""


class LnMlpPolicy(BasePolicy):
    """``MlpPolicy`` with layer norm."""


class CnnPolicy(BasePolicy):
    """The Nature network on an image of at least 36 × 36, then dense layers."""


class LnCnnPolicy(BasePolicy):
    """``CnnPolicy`` with layer norm in the dense layers."""


class MultiInputPolicy(BasePolicy):
    """For Dict and Tuple observations: the Nature network on each image, joined with everything else.

    With ``normalize_images=False``, floats with three axes are images too.
    """


def _family(base: type[BasePolicy]) -> Iterator[type[BasePolicy]]:
    yield base
    for child in base.__subclasses__():
        yield from _family(child)


def resolve(policy: Any, base: Any, policy_kwargs: Any) -> dict[str, Any]:
    """The settings ``policy`` and ``policy_kwargs``, in terms of a built-in policy."""
    if base is not None and not (isinstance(base, type) and issubclass(base, BasePolicy)):
        raise UsageError(f"policy_base must be a subclass of BasePolicy, but is {base!r}.")
    known = {each.__name__: each for each in _family(base or BasePolicy) if each is not BasePolicy}
    found = known.get(policy) if isinstance(policy, str) else policy
    lineage = getattr(found, "__mro__", ())
    built_in = next(
        (each for each in lineage if each.__module__ == __name__ and each is not BasePolicy), None
    )
    if found is None or built_in is None:
        raise UsageError(f"There is no policy {policy!r}. {suggest(policy, known)}")
    given = checked("policy_kwargs", policy_kwargs, optional(mapping))
    return {"policy": built_in.__name__, "policy_kwargs": {**found.policy_kwargs, **(given or {})}}
