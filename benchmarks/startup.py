"""Seconds from launch to the first update of `sac-small`, beside importing TensorFlow and Keras alone.

Every process is pinned to one core. They take turns, and the figures are medians over the rounds.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from speed import Worker
from workloads import OURS

CORE = sorted(os.sched_getaffinity(0))[:1]


def import_alone():
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", "import tensorflow, keras; print(flush=True)"],
        stdout=subprocess.PIPE,
        env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""},
        preexec_fn=lambda: os.sched_setaffinity(0, CORE),
    ) as process:
        process.stdout.readline()
        return time.perf_counter() - started


def first_update(python, library, cache="off"):
    worker = Worker(python, library, "sac-small", "", CORE, TF2RL_OFFPOLICY_CACHE=cache)
    worker.close()
    return worker.startup


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has peers.txt installed")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    compileall.compile_dir(Path(__file__).parents[1] / OURS, quiet=1)  # As pip does when it installs.
    with tempfile.TemporaryDirectory() as cache:
        first_update(sys.executable, OURS, cache)
        launches = {
            "Importing TensorFlow and Keras": import_alone,
            f"{OURS}, with a warm compile cache": lambda: first_update(sys.executable, OURS, cache),
            f"{OURS}, the first time": lambda: first_update(sys.executable, OURS),
            "SB3": lambda: first_update(arguments.peer_python, "SB3"),
            "SBX": lambda: first_update(arguments.peer_python, "SBX"),
        }
        rounds = [[launch() for launch in launches.values()] for _ in range(arguments.rounds)]
    print("| | Seconds | Against the import |\n|---|--:|--:|")
    for i, name in enumerate(launches):
        ratio = statistics.median(seconds[i] / seconds[0] for seconds in rounds)
        print(f"| {name} | {statistics.median(seconds[i] for seconds in rounds):.1f} | {ratio:.2f}× |")


if __name__ == "__main__":
    main()
