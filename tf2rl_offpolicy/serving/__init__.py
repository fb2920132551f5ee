"""Acting without a learner: in Python, and as an export."""

from tf2rl_offpolicy.serving._act_wrapper import ActWrapper
from tf2rl_offpolicy.serving._exported import ExportedPolicy
from tf2rl_offpolicy.serving._formats import FORMATS

__all__ = ["FORMATS", "ActWrapper", "ExportedPolicy"]
