"""The config-style SAC of yarll, as a thin layer on ``SAC``."""

from tf2rl_offpolicy._sac_learner._learner import SACLearner

__all__ = ["SACLearner"]
