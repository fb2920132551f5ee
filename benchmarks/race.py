"""Wall time from launch to a solved env: our presets against Stable-Baselines3 and SBX on the Zoo's settings.

Each run is a new process, pinned to one core. The clock stops while the greedy policy is checked. Finished runs are
kept in ``out/race.jsonl`` and skipped, so the command can be stopped and started again.
"""

import argparse
import functools
import json
import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import racer
from results import OUT, Results
from workloads import MODULES, OURS

SEEDS = 5
# These runs go on to the end, to be compared with our final score.
SCORED = ("SB3", "Pendulum-v1")


def launch(python, library, env, name, seed):
    core = max(os.sched_getaffinity(0))
    order = {"library": library, "env_id": env, "seed": seed, "to_the_end": (library, env) == SCORED}
    done = subprocess.run(
        [python, racer.__file__, json.dumps({**order, "launched": time.time()})],
        stdout=subprocess.PIPE,
        check=True,
        env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""},
        preexec_fn=lambda: os.sched_setaffinity(0, [core]),
    )
    return json.loads(done.stdout.splitlines()[-1])


def median(rows, key):
    """A run that never solved the env counts as endless."""
    return statistics.median(row[key] if row["solved"] else math.inf for row in rows)


def cell(rows, key, form):
    value = median(rows, key)
    return format(value, form) if math.isfinite(value) else "not solved"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "envs", nargs="*", default=list(racer.RACES), help=f"default: {' '.join(racer.RACES)}"
    )
    parser.add_argument("--libraries", nargs="+", default=list(MODULES), choices=list(MODULES))
    parser.add_argument("--peer-python", required=True, help="a Python that has peers.txt installed")
    parser.add_argument("--out", type=Path, default=OUT / "race.jsonl")
    arguments = parser.parse_args()
    if unknown := set(arguments.envs) - racer.RACES.keys():
        parser.error(f"no race on {unknown.pop()!r}; choose from {', '.join(racer.RACES)}")

    results, scored = Results(arguments.out), []
    print("| Env | Library | Seconds | Steps | Seconds by seed |\n|---|---|--:|--:|---|")
    for env in arguments.envs:
        for library in arguments.libraries:
            python = sys.executable if library == OURS else arguments.peer_python
            run = functools.partial(launch, python, library, env)
            rows = [results.get(f"{env} {library}", seed, run) for seed in range(SEEDS)]
            each = ", ".join(f"{'' if row['solved'] else '>'}{row['seconds']:.1f}" for row in rows)
            cells = (env, library, cell(rows, "seconds", ".1f"), cell(rows, "steps", ","), each)
            print(f"| {' | '.join(cells)} |", flush=True)
            scored += [row["return"] for row in rows if "return" in row]
    if scored:
        each = ", ".join(f"{value:.1f}" for value in scored)
        print(f"\nFinal returns of {' on '.join(SCORED)}: median {statistics.median(scored):.1f} ({each})")


if __name__ == "__main__":
    main()
