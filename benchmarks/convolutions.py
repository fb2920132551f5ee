"""The time of one update of the Nature network and its four env steps, under the settings that bear on it.

There is a process for each setting, on one pinned core, and they take turns.
"""

import os
import statistics
import sys

import workloads
from speed import Worker

WORKLOAD, UPDATES, ROUNDS = "dqn-pixels", 10, 9
# The workload's variant, and the process's variables.
SETTINGS = {
    "Defaults": ("", {}),
    '`precision="bfloat16"`': ("bfloat16", {}),
    "`jit_compile=True`": ("xla", {}),
    "`TF_ENABLE_ONEDNN_OPTS=0`": ("", {"TF_ENABLE_ONEDNN_OPTS": "0"}),
}


def main():
    cores, period = [max(os.sched_getaffinity(0))], workloads.period(WORKLOAD)
    workers = [
        Worker(sys.executable, workloads.OURS, WORKLOAD, variant, cores, **variables)
        for variant, variables in SETTINGS.values()
    ]
    for worker in workers:  # Whatever is left to compile.
        worker.train(UPDATES * period)
    for _ in range(ROUNDS):
        for worker in workers:
            worker.rates.append(worker.train(UPDATES * period))
    print("| Setting | Milliseconds |\n|---|--:|")
    for name, worker in zip(SETTINGS, workers, strict=True):
        print(f"| {name} | {1000 * period / statistics.median(worker.rates):,.0f} |")
        worker.close()


if __name__ == "__main__":
    main()
