"""Judging a policy: from a log alone, or against another policy in an env."""

from tf2rl_offpolicy.estimation._compare import Comparison, compare_policies
from tf2rl_offpolicy.estimation._estimate import estimate_value
from tf2rl_offpolicy.estimation._result import Estimate

__all__ = ["Comparison", "Estimate", "compare_policies", "estimate_value"]
