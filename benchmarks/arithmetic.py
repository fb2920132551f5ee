"""The arithmetic that each workload needs, and how much of it one core of this machine can do."""

import itertools
import os
import subprocess
import sys
import timeit

import numpy as np
from workloads import WORKLOADS, period

# The sizes of the observation and of the action.
_SIZES = {"CartPole-v1": (4, 2), "Pendulum-v1": (3, 1), "reach": (6, 2)}
# Multiplications for one picture, layer by layer.
_NATURE = [20 * 20 * 32 * 8 * 8 * 4, 9 * 9 * 64 * 4 * 4 * 32, 7 * 7 * 64 * 3 * 3 * 64, 3136 * 512, 512 * 6]


def _dense(*sizes):
    return [inputs * outputs for inputs, outputs in itertools.pairwise(sizes)]


def _trained(layers):
    """A pass for the target, one forwards, and two backwards, of which the first layer needs one."""
    return 4 * sum(layers) - layers[0]


def flop_per_step(workload):
    """In matrix products and convolutions, for acting and for updates."""
    algorithm, env, settings = WORKLOADS[workload]
    if env == "pixels":
        acting = _NATURE
    else:
        (inputs, actions), hidden = _SIZES[env], settings["policy_kwargs"]["net_arch"]
        acting = _dense(inputs, *hidden, actions if algorithm == "DQN" else 2 * actions)
    row = _trained(acting)
    if algorithm == "SAC":  # The actor's loss goes through both critics and back.
        critic = _dense(inputs + actions, *hidden, 1)
        row += 2 * (_trained(critic) + 2 * sum(critic))
    return 2 * (
        sum(acting) + row * settings["batch_size"] * settings.get("gradient_steps", 1) / period(workload)
    )


def flop_per_second():
    """The best that NumPy's BLAS does on large float32 matrices, in a process that is pinned to a core."""
    core = min(os.sched_getaffinity(0))
    done = subprocess.check_output(
        [sys.executable, __file__], preexec_fn=lambda: os.sched_setaffinity(0, [core])
    )
    return float(done)


if __name__ == "__main__":
    square = np.random.default_rng(0).random((1024, 1024), np.float32)
    print(2 * 1024**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=50)))
