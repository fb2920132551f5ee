"""The time of one update of the Nature network and its four env steps, under the settings that bear on it.

There is a process for each setting, on one pinned core, and they take turns.
"""

import json
import os
import statistics
import subprocess
import sys
import time

import workloads

WORKLOAD, UPDATES, ROUNDS = "dqn-pixels", 10, 9
# The model's keywords, and the process's variables.
SETTINGS = {
    "Defaults": ({}, {}),
    '`precision="bfloat16"`': ({"precision": "bfloat16"}, {}),
    "`jit_compile=True`": ({"jit_compile": True}, {}),
    "`TF_ENABLE_ONEDNN_OPTS=0`": ({}, {"TF_ENABLE_ONEDNN_OPTS": "0"}),
}


def serve(keywords):
    model, _ = workloads.build(workloads.OURS, WORKLOAD, **json.loads(keywords))
    steps = UPDATES * workloads.period(WORKLOAD)
    model.learn(workloads.LEARNING_STARTS + steps)
    print(flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        print(1000 * (time.perf_counter() - started) / UPDATES, flush=True)


def start(keywords, variables):
    return subprocess.Popen(
        [sys.executable, __file__, json.dumps(keywords)],
        env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""} | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def ask(worker):
    print(file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main():
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    workers = [start(*setting) for setting in SETTINGS.values()]
    for worker in workers:
        worker.stdout.readline()
    rounds = [[ask(worker) for worker in workers] for _ in range(ROUNDS)]
    print("| Setting | Milliseconds |\n|---|--:|")
    for name, times in zip(SETTINGS, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {statistics.median(times):,.0f} |")
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    serve(sys.argv[1]) if sys.argv[1:] else main()
