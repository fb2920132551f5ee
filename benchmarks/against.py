"""The speed of this checkout beside another's, in interleaved rounds on one core.

git worktree add ../before COMMIT
python benchmarks/against.py ../before dqn sac-small
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

from speed import Worker
from workloads import OURS


def compare(workload, other, rounds, seconds, ours_first):
    """Our rate over the other's, for each round of one pair of processes."""
    core, roots = [min(os.sched_getaffinity(0))], [Path(__file__).parents[1], other]
    workers = {
        root: Worker(sys.executable, OURS, workload, "", core, PYTHONPATH=str(root))
        for root in (roots if ours_first else reversed(roots))
    }
    ours, theirs = map(workers.get, roots)
    for worker in (ours, theirs):
        steps = worker.train(worker.train(0) * seconds) * seconds
    for index in range(rounds):
        for worker in (ours, theirs) if index % 2 else (theirs, ours):
            worker.rates.append(worker.train(steps))
    for worker in (ours, theirs):
        worker.close()
    return [one / another for one, another in zip(ours.rates, theirs.rates, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path, help="the root of another checkout")
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--pairs", type=int, default=4, help="of processes, which differ by a percent or two")
    parser.add_argument("--rounds", type=int, default=21, help="for each pair")
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of one turn")
    arguments = parser.parse_args()
    for workload in arguments.workloads:
        ratios = []
        for pair in range(arguments.pairs):
            ratios += compare(
                workload, arguments.other.resolve(), arguments.rounds, arguments.seconds, pair % 2
            )
        low, median, high = statistics.quantiles(ratios)
        print(f"{workload}: {median:.3f} times as fast (quartiles {low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
