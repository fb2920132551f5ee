"""Replay: storage, samplers and views. NumPy only."""

from tf2rl_offpolicy.replay._buffers import PrioritizedReplayBuffer, ReplayBuffer
from tf2rl_offpolicy.replay._expert import ExpertDataset

__all__ = ["ExpertDataset", "PrioritizedReplayBuffer", "ReplayBuffer"]
