"""The ``tf2rl-offpolicy`` command. TensorFlow is imported only once the arguments have been checked."""

from tf2rl_offpolicy.cli._app import main

__all__ = ["main"]
