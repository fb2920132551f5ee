"""Env steps per second of the public ``learn``, beside Stable-Baselines3, SBX and RLtools.

Each library runs in two processes: one pinned to a core, and one free to use two. All processes of a workload
take turns: in each round every one of them trains for about ``--seconds`` while the others wait. The figures are
medians over the rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import arithmetic
import workloads
from results import OUT
from workloads import OURS, RLTOOLS

_HAS_BFLOAT16 = "_bf16" in Path("/proc/cpuinfo").read_text()
VARIANTS = {"dqn": ["prioritized", "callback"]} | {
    workload: ["bfloat16"] for workload in ("sac", "dqn-pixels") if _HAS_BFLOAT16
}


class Worker:
    def __init__(self, python, library, workload, variant, cores, **variables):
        self.library, self.variant, self.cores, self.rates = library, variant, len(cores), []
        self._period = workloads.period(workload)
        self._updates = workloads.WORKLOADS[workload][2].get("gradient_steps", 1)
        started = time.perf_counter()
        self._process = subprocess.Popen(
            [python, workloads.__file__, library, workload, variant],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": "", **variables},
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        self._read()
        self.startup = time.perf_counter() - started

    def _read(self):
        line = self._process.stdout.readline()
        if not line:
            raise ChildProcessError(f"The {self.library} worker has failed.")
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
    if workload in workloads.FOR_RLTOOLS:
        try:
            Worker(peer_python, RLTOOLS, workload, "", cores).close()  # This one compiles it.
            workers += [Worker(peer_python, RLTOOLS, workload, "", cores[: i + 1]) for i in range(len(cores))]
        except ChildProcessError:
            print("RLtools is skipped, since it cannot be built here. It needs g++ and MKL.", file=sys.stderr)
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
            "peak_mb": worker.peak_mb,
        }
        for worker in workers
    ]


def of(results, library, variant=""):
    """The row of one pinned core, and then that of two."""
    return [row for row in results if (row["library"], row["variant"]) == (library, variant)]


def print_speeds(results):
    def speeds(rows):
        return " / ".join(f"{row['steps_per_second']:,.0f}" for row in rows)

    peers = [of(results, "SB3"), of(results, "SBX"), of(results, RLTOOLS)]
    fastest = max(row["steps_per_second"] for rows in peers for row in rows)
    for variant in dict.fromkeys(row["variant"] for row in results):
        ours = of(results, OURS, variant)
        name = f"`{results[0]['workload']}`" + (f", {variant}" if variant else "")
        ratios = " / ".join(f"{row['steps_per_second'] / fastest:.2f}×" for row in ours)
        print(f"| {name} | {speeds(ours)} | {' | '.join(map(speeds, peers))} | {ratios} |", flush=True)


def print_costs(results, limit):
    libraries, workload = [of(results, library) for library in workloads.MODULES], results[0]["workload"]
    memory = " / ".join(f"{max(row['peak_mb'] for row in rows):,.0f}" for rows in libraries)
    flop = arithmetic.flop_per_step(workload)
    share = flop * of(results, OURS)[0]["steps_per_second"] / limit
    print(f"| `{workload}` | {memory} | {flop / 1e6:,.1f} | {share:.0%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(workloads.WORKLOADS), help="default: all")
    parser.add_argument("--peer-python", required=True, help="a Python that has peers.txt installed")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=0.25, help="the length of one turn")
    parser.add_argument("--out", type=Path, default=OUT / "speed.json")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - workloads.WORKLOADS.keys():
        parser.error(f"no workload {unknown.pop()!r}; choose from {', '.join(workloads.WORKLOADS)}")

    print("Env steps per second, on one pinned core / on two cores.\n")
    print(
        f"| Workload | {OURS} | SB3 | SBX | RLtools | Against the fastest peer |\n|---|--:|--:|--:|--:|--:|"
    )
    measured, limits = [], []
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    for workload in arguments.workloads:
        limits.append(arithmetic.flop_per_second())
        measured.append(measure(workload, arguments.peer_python, arguments.rounds, arguments.seconds))
        print_speeds(measured[-1])
        arguments.out.write_text(json.dumps([row for results in measured for row in results], indent=1))

    print(f"\nOurs / SB3 / SBX. One core's limit is {max(limits) / 1e9:.0f} GFLOP/s.\n")
    print("| Workload | Peak memory (MB) | MFLOP a step | Our share of the limit |\n|---|--:|--:|--:|")
    for results in measured:
        print_costs(results, max(limits))


if __name__ == "__main__":
    main()
