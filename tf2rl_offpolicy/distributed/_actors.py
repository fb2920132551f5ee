"""The settings of a run's remote actors, and how each of them explores."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

from tf2rl_offpolicy._noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from tf2rl_offpolicy._settings import (
    Settings,
    either,
    fraction,
    function,
    integer,
    optional,
    setting,
    text,
)
from tf2rl_offpolicy.distributed._cluster import scheduler_or_client

_CHANCES = ("exploration_initial_eps", "exploration_final_eps", "random_exploration")
# Ape-X raises 0.4 to powers from 1 to 8. Those are 4.5 times 1 ± 7/9.
_POWER_RANGE = 7 / 9
_NOISE_RANGE = 2.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Actors(Settings):
    """Dask workers that play for a model: ``model.learn(total, actors=Actors(4, env=make_env))``."""

    count: int = dataclasses.field(kw_only=False, metadata={"check": integer(1), "doc": "One per worker."})
    env: Any = setting(
        None,
        optional(either(text, function)),
        "An id, or a function that makes an env or a vector env. None: the model's env, made anew.",
    )
    scheduler: Any = setting(
        None, optional(scheduler_or_client), "A Dask address or `Client`. None: a cluster on this machine."
    )
    chunk_size: int = setting(64, integer(1), "The most steps that an actor plays with one set of weights.")
    exploration_spread: float = setting(1.0, fraction, "How far the actors' rates differ. 0: not at all.")

    def _exploration(self, index: int, settings: dict[str, Any]) -> dict[str, Any]:
        """``settings`` as actor ``index`` has them. The first explores most, and the middle one as they say."""
        calm = self.exploration_spread * ((2 * index + 1) / self.count - 1)  # Between -1 and 1.
        own = {name: settings[name] ** (1 + _POWER_RANGE * calm) for name in _CHANCES if name in settings}
        if isinstance(
            noise := settings.get("action_noise"), (NormalActionNoise, OrnsteinUhlenbeckActionNoise)
        ):
            own["action_noise"] = scaled = copy.copy(noise)
            scaled.sigma = noise.sigma / _NOISE_RANGE**calm
        return {**settings, **own}
