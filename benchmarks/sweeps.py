"""`sweep` against the same runs in turn, and `tune` on a poor config.

python benchmarks/sweeps.py in-turn | sweep | tune [--folder D]

`sweep` compares its time and its weights with those that `in-turn` has left in the folder.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from results import OUT

from tf2rl_offpolicy.state import _archive

SEEDS = 4
TRIALS = 12
SETTINGS = ("learning_rate=1e-3", "eval_freq=2000", "policy_kwargs.net_arch=[64,64]")
RUN = ["sac", "Pendulum-v1", "--steps", 5000, "--preset", "none", *(f"--set={each}" for each in SETTINGS)]
POOR = """\
preset: none
steps: 15_000
learning_rate: 1e-5
gamma: 0.9
target_update_interval: 10_000
learning_starts: 1000
"""


def command(*arguments):
    line = [sys.executable, "-m", "tf2rl_offpolicy", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def anew(folder):
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def weights(run):
    return _archive.read(run / "model.zip", "model")["saved"]["learner"]["algorithm"]["parameters"]


def in_turn(folder):
    runs, started = anew(folder / "in-turn"), time.perf_counter()
    for seed in range(SEEDS):
        command("train", *RUN, "--seed", seed, "--run-dir", runs / f"seed{seed}")
    (runs / "seconds").write_text(str(seconds := time.perf_counter() - started))
    print(f"In turn: {seconds:.1f} s")


def sweep(folder):
    runs, started = anew(folder / "sweep"), time.perf_counter()
    command("sweep", *RUN, "--seeds", SEEDS, "--run-dir", runs)
    seconds, before = time.perf_counter() - started, float((folder / "in-turn/seconds").read_text())
    print(f"Sweep: {seconds:.1f} s, {before / seconds:.2f}x")
    for seed in range(SEEDS):
        one, other = (weights(folder / kind / f"seed{seed}") for kind in ("in-turn", "sweep"))
        assert all(np.array_equal(one[name], other[name]) for name in one), f"seed {seed} differs"
    print("The weights are identical")


def tune(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (poor := folder / "poor.yaml").write_text(POOR)
    found = command(
        "tune", "dqn", "CartPole-v1", "--config", poor, "--trials", TRIALS, "--run-dir", folder / "tune"
    )
    print(f"{sum(each['state'] == 'pruned' for each in found['trials'])} of {TRIALS} trials were pruned")
    for config in (poor, Path(found["best"])):
        runs = command(
            "sweep", "dqn", "CartPole-v1", "--config", config, "--seeds", 3, "--run-dir", folder / config.stem
        )
        returns = [run["mean_return"] for run in runs["runs"]]
        print(
            f"{config.name} on seeds 0-2: mean {np.mean(returns):.0f} ({', '.join(f'{r:.0f}' for r in returns)})"
        )


if __name__ == "__main__":
    parts = {"in-turn": in_turn, "sweep": sweep, "tune": tune}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=parts)
    parser.add_argument("--folder", type=Path, default=OUT / "sweeps")
    arguments = parser.parse_args()
    parts[arguments.what](arguments.folder)
