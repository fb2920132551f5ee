"""The settings of a run's remote actors, and how each of them explores."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

from tf2rl_offpolicy._noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from tf2rl_offpolicy._settings import checked, either, fraction, function, integer, optional, positive, text
from tf2rl_offpolicy.distributed._cluster import scheduler_or_client

_CHANCES = ("exploration_initial_eps", "exploration_final_eps", "random_exploration")
# Ape-X raises 0.4 to powers from 1 to 8. Those are 4.5 times 1 ± 7/9.
_POWER_RANGE = 7 / 9
_NOISE_RANGE = 2.0
_CHECKS = {
    "count": integer(1),
    "env": optional(either(text, function)),
    "scheduler": optional(scheduler_or_client),
    "chunk_size": integer(1),
    "exploration_spread": fraction,
    "timeout": optional(positive),
}


@dataclasses.dataclass(frozen=True)
class Actors:
    """Dask workers that play for a model: ``model.learn(total, actors=Actors(4, env=make_env))``.

    ``count`` workers each make ``env``, an id or a function, or else the model's env anew. ``scheduler`` is a
    Dask address or ``Client``; without one, a cluster starts on this machine. An actor plays at most
    ``chunk_size`` steps with one set of weights. ``exploration_spread`` is how far their rates differ.
    An actor that is silent for ``timeout`` seconds counts as hung (None: never).
    """

    count: int
    _: dataclasses.KW_ONLY
    env: Any = None
    scheduler: Any = None
    chunk_size: int = 64
    exploration_spread: float = 1.0
    timeout: float | None = 300.0

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            object.__setattr__(self, name, checked(name, getattr(self, name), check))


def settings_of_actor(actors: Actors, index: int, settings: dict[str, Any]) -> dict[str, Any]:
    """``settings`` as actor ``index`` has them. The first explores most, and the middle one as they say."""
    calmness = actors.exploration_spread * ((2 * index + 1) / actors.count - 1)  # Between -1 and 1.
    own = {name: settings[name] ** (1 + _POWER_RANGE * calmness) for name in _CHANCES if name in settings}
    noise = settings.get("action_noise")
    if isinstance(noise, (NormalActionNoise, OrnsteinUhlenbeckActionNoise)):
        own["action_noise"] = scaled = copy.copy(noise)
        scaled.sigma = noise.sigma / _NOISE_RANGE**calmness
    return {**settings, **own}
