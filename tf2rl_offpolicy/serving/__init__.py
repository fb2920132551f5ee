"""Acting without a learner: in Python, and as an export."""

from tf2rl_offpolicy.serving._act_wrapper import ActWrapper

__all__ = ["ActWrapper"]
