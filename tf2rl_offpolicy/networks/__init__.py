"""Keras networks, the policies around them, and their optimiser."""

from tf2rl_offpolicy.networks._q_functions import build_q_func, cnn_to_mlp, mlp

__all__ = ["build_q_func", "cnn_to_mlp", "mlp"]
