"""Named sets of settings, one YAML file each, and which of them a run gets."""

from tf2rl_offpolicy._presets._catalog import ANY_ENV, NONE, Preset, choose, find, merged, shipped
from tf2rl_offpolicy._presets._settings import (
    as_object,
    as_written,
    model_settings,
    settings_of,
    with_qrdqn_defaults,
)

__all__ = [
    "ANY_ENV",
    "NONE",
    "Preset",
    "as_object",
    "as_written",
    "choose",
    "find",
    "merged",
    "model_settings",
    "settings_of",
    "shipped",
    "with_qrdqn_defaults",
]
