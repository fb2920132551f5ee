"""sb3-contrib's name for DQN with quantiles."""

from __future__ import annotations

from typing import Any

from tf2rl_offpolicy._presets import with_qrdqn_defaults
from tf2rl_offpolicy.models._algorithms import DQN


class QRDQN(DQN):
    """``DQN`` with the defaults of sb3-contrib's ``QRDQN``, which takes ``n_quantiles`` in ``policy_kwargs``."""

    def __init__(self, policy: Any, env: Any = None, *args: Any, **settings: Any) -> None:
        by_position = dict(zip(self._positional, args, strict=False))
        settings = with_qrdqn_defaults({**by_position, **settings})
        super().__init__(
            policy, env, *args, **{key: each for key, each in settings.items() if key not in by_position}
        )
