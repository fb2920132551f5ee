"""Env steps per second under each of TensorFlow's thread settings, and whether the weights depend on it.

The command line's choice of threads rests on this. There is a process for each setting, and they take turns.
"""

import json
import os
import statistics
import subprocess
import sys
import time
import zlib

import workloads

# Threads within an op, and between ops. 0 is one for each core, and -1 runs ops in the calling thread.
SETTINGS = [(0, 0), (1, 1), (1, -1), (0, -1), (1, 2)]
STEPS = {"dqn": 1000, "sac-small": 400, "dqn-burst": 512, "sac": 50, "dqn-pixels": 32}
ROUNDS = 5


def serve():
    models = {name: workloads.build("tf2rl_offpolicy", name)[0] for name in STEPS}
    for name, model in models.items():
        period = workloads.period(name)
        model.learn((workloads.LEARNING_STARTS // period + 2) * period)
    print(flush=True)
    for name in map(str.strip, sys.stdin):
        started = time.perf_counter()
        models[name].learn(STEPS[name], reset_num_timesteps=False)
        speed = STEPS[name] / (time.perf_counter() - started)
        weights = b"".join(each.tobytes() for each in models[name].get_parameters().values())
        print(json.dumps([speed, zlib.crc32(weights)]), flush=True)


def start(intra, inter):
    variables = {"TF_NUM_INTRAOP_THREADS": str(intra), "TF_NUM_INTEROP_THREADS": str(inter)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(
        [sys.executable, __file__, "serve"], env=os.environ | variables, text=True, **pipes
    )


def ask(worker, name):
    print(name, file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def main():
    workers = [start(*setting) for setting in SETTINGS]
    for worker in workers:
        worker.stdout.readline()
    print("| Workload |", " | ".join(f"{intra}, {inter}" for intra, inter in SETTINGS), "|")
    print("|---" + "|--:" * len(SETTINGS) + "|")
    for name in STEPS:
        rounds = [[ask(worker, name) for worker in workers] for _ in range(ROUNDS)]
        kinds = list(dict.fromkeys(checksum for _, checksum in rounds[-1]))
        cells = [  # Equal letters are equal weights.
            f"{statistics.median(speed for speed, _ in column):,.0f} {'abcde'[kinds.index(column[-1][1])]}"
            for column in zip(*rounds, strict=True)
        ]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main()
