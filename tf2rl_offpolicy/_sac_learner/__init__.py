"""The config-style SAC of yarll, as a thin layer on ``SAC``."""

from tf2rl_offpolicy._sac_learner._config import SACLearnerConfig as _Config  # noqa: F401  For docs/settings.md.
from tf2rl_offpolicy._sac_learner._learner import SACLearner

__all__ = ["SACLearner"]
