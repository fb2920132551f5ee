"""Replay: storage, samplers and views. NumPy only."""

from tf2rl_offpolicy.replay._buffers import PrioritizedReplayBuffer, ReplayBuffer
from tf2rl_offpolicy.replay._expert import ExpertDataset
from tf2rl_offpolicy.replay._hindsight import HerReplayBuffer

__all__ = ["ExpertDataset", "HerReplayBuffer", "PrioritizedReplayBuffer", "ReplayBuffer"]
