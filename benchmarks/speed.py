"""Env steps per second of the public ``learn``, beside Stable-Baselines3 and SBX.

Each library runs in two processes: one pinned to a core, and one free to use two. All processes of a workload
are started one after another, which gives the start-up times, and then take turns: in each round every one of
them trains for about ``--seconds`` while the others wait. The figures are medians over the rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import workloads

OURS = "tf2rl_offpolicy"
VARIANTS = {"dqn": ["prioritized", "callback"]}


class Worker:
    def __init__(self, python, library, workload, variant, cores):
        self.library, self.variant, self.cores, self.rates = library, variant, len(cores), []
        self._period = workloads.period(workload)
        self._updates = workloads.WORKLOADS[workload][2].get("gradient_steps", 1)
        started = time.perf_counter()
        self._process = subprocess.Popen(
            [python, workloads.__file__, library, workload, variant],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""},
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        self._read()
        self.startup = time.perf_counter() - started

    def _read(self):
        line = self._process.stdout.readline()
        if not line:
            sys.exit(f"The {self.library} worker has failed.")
        report = json.loads(line)
        self.peak_mb = report["peak_mb"]
        return report

    def train(self, steps):
        steps = max(2, round(steps / self._period)) * self._period
        print(steps, file=self._process.stdin, flush=True)
        report = self._read()
        if (report["steps"], report["updates"]) != (steps, steps // self._period * self._updates):
            sys.exit(f"{self.library} did other work than the {steps} steps that it was asked for: {report}")
        return steps / report["seconds"]

    def close(self):
        self._process.stdin.close()
        self._process.wait()


def measure(workload, peer_python, rounds, seconds):
    cores = sorted(os.sched_getaffinity(0))[:2]
    entries = [(OURS, variant) for variant in ["", *VARIANTS.get(workload, [])]] + [("SB3", ""), ("SBX", "")]
    workers = [
        Worker(sys.executable if library == OURS else peer_python, library, workload, variant, cores[:count])
        for library, variant in entries
        for count in range(1, len(cores) + 1)
    ]
    for worker in workers:  # Whatever is left to compile, and then a first estimate of the speed.
        worker.pace = worker.train(worker.train(0) * seconds / 4)
    for index in range(rounds):
        for worker in workers if index % 2 else reversed(workers):
            worker.rates.append(worker.train(worker.pace * seconds))
    for worker in workers:
        worker.close()
    return [
        {
            "workload": workload,
            "library": worker.library,
            "variant": worker.variant,
            "cores": worker.cores,
            "steps_per_second": statistics.median(worker.rates),
            "rounds": worker.rates,
            "startup_seconds": worker.startup,
            "peak_mb": worker.peak_mb,
        }
        for worker in workers
    ]


def print_rows(results):
    def of(library, variant=""):
        return [row for row in results if (row["library"], row["variant"]) == (library, variant)]

    def speeds(rows):
        return " / ".join(f"{row['steps_per_second']:,.0f}" for row in rows)

    peers = [of("SB3"), of("SBX")]
    fastest = max(row["steps_per_second"] for rows in peers for row in rows)
    for variant in dict.fromkeys(row["variant"] for row in results):
        ours = of(OURS, variant)
        name = results[0]["workload"] + (f", {variant}" if variant else "")
        ratio = max(row["steps_per_second"] for row in ours) / fastest
        startup = " / ".join(f"{min(row['startup_seconds'] for row in rows):.1f}" for rows in (ours, *peers))
        print(
            f"| {name} | {speeds(ours)} | {speeds(peers[0])} | {speeds(peers[1])} | {ratio:.2f}× | {startup} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(workloads.WORKLOADS), help="default: all")
    parser.add_argument("--peer-python", required=True, help="a Python that has peers.txt installed")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=0.25, help="the length of one turn")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out" / "speed.json")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - workloads.WORKLOADS.keys():
        parser.error(f"no workload {unknown.pop()!r}; choose from {', '.join(workloads.WORKLOADS)}")

    print(
        "Steps per second on one pinned core / on two cores. Start-up is from launch to the first update.\n"
    )
    print(f"| Workload | {OURS} | SB3 | SBX | Against the fastest peer | Start-up (s): ours / SB3 / SBX |")
    print("|---|--:|--:|--:|--:|--:|")
    everything = []
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    for workload in arguments.workloads:
        results = measure(workload, arguments.peer_python, arguments.rounds, arguments.seconds)
        print_rows(results)
        everything += results
        arguments.out.write_text(json.dumps(everything, indent=1))


if __name__ == "__main__":
    main()
