"""Logs of a plant: from a table with one row per time step to transitions. It needs no TensorFlow."""

from tf2rl_offpolicy.logged._log import Log
from tf2rl_offpolicy.logged._read import read_log

__all__ = ["Log", "read_log"]
