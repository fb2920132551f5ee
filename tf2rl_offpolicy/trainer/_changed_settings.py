"""The hook that keeps, in checkpoints, the settings that callbacks have changed during a run."""

from __future__ import annotations

import warnings
from typing import Any

from tf2rl_offpolicy._errors import InexactResumeWarning
from tf2rl_offpolicy._noise import ActionNoise
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.trainer import _portable
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._run import Run


class ChangedSettings(Hook):
    state_key = "settings"
    may_set_weights = False

    def __init__(self, run: Run) -> None:
        self._run, self._first_config = run, run.config
        self._first_noise = self._noise_arguments()

    def _noise_arguments(self) -> Any:
        """A callback may change the noise in place, as by setting its ``sigma``."""
        return _portable.to_json("action_noise", getattr(self._run.config, "action_noise", None), {}, {})

    def get_state(self) -> State:
        changed = self._run.config.changes_since(self._first_config)
        state = {name: _portable.to_json(name, value, {}, {}) for name, value in changed.items()}
        if (noise := self._noise_arguments()) != self._first_noise:
            state["action_noise"] = noise
        return state

    def set_state(self, state: State) -> None:
        for name, saved in state.items():
            try:
                value, present = _portable.from_json(name, saved, {}), getattr(self._run.config, name)
                if isinstance(value, ActionNoise) and type(value) is type(present):
                    vars(present).update(vars(value))  # In place, since the script may hold the object.
                else:
                    self._run.reconfigure({name: value})
            except _portable.Missing:
                warnings.warn(
                    f"A callback had set {name} to code, which a checkpoint does not hold. Set it again.",
                    InexactResumeWarning,
                    stacklevel=2,
                )
