"""The settings of the networks: their shape, their scaling, and where and how they compute."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import Settings, auto_or_flag, flag, integer, one_of, setting, text
from tf2rl_offpolicy.networks._policy_options import canonical_policy_kwargs, policy_name


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings):
    policy: str = setting("MlpPolicy", policy_name, "The kind of network.", fixed=True)
    policy_kwargs: dict[str, Any] = setting(None, canonical_policy_kwargs, "The networks' shape.", fixed=True)
    history: int = setting(
        1,
        integer(1),
        "The policy sees [this many observations](actions-and-history.md#history), and the actions between them.",
        fixed=True,
    )
    convolve_float_images: bool = setting(
        True,
        flag,
        "With `normalize_images=False`, `MultiInputPolicy` takes floats with three axes for images.",
        fixed=True,
    )
    scale_observations: bool | str = setting(
        False,
        auto_or_flag,
        "Standardise observations [inside the policy](untuned.md#units). `'auto'` spares what a network of your "
        "own needs raw.",
        fixed=True,
    )
    scale_rewards: bool | str = setting(
        False,
        auto_or_flag,
        "Learn values in units of the rewards' spread. `'auto'`: unless a setting or your network fixes the units.",
        fixed=True,
    )
    device: str = setting("auto", text, "`'auto'` (a GPU if there is one), `'cpu'` or `'gpu:N'`.", fixed=True)
    precision: str = setting(
        "float32", one_of("float32", "bfloat16"), "The type that hidden layers compute in.", fixed=True
    )
    jit_compile: bool | str = setting(
        "auto", auto_or_flag, "Compile with XLA. `'auto'`: unless a CPU is to run a `Conv2D`."
    )
    run_eagerly: bool = setting(False, flag, "Run updates op by op, for debugging.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.run_eagerly and self.jit_compile is True:
            raise UsageError("run_eagerly=True compiles nothing, so it cannot go with jit_compile=True.")

    @classmethod
    def idle(cls, values: Mapping[str, Any]) -> dict[str, str]:
        idle, options = super().idle(values), values["policy_kwargs"]
        if not isinstance(options, Mapping) or options.get("normalize_images", True):
            idle["convolve_float_images"] = "normalize_images=False"
        return idle
