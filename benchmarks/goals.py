"""Hindsight and curiosity. A stopped part carries on where it was, and a larger --steps extends the maze runs.

maze --layout FILE   MEGA, OMEGA and hindsight alone, from the presets
picture              their curves, and the spread of the first OMEGA run's goals over time
share --layout FILE  how much of a MEGA run's time goes into choosing goals
fetch                FetchReach-v4, from its preset
bits                 15-bit flipping, with and without hindsight
"""

import argparse
import csv
import os
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path

from results import OUT, Results

ROOT = Path(__file__).parents[1]
MAZE = {
    "OMEGA": ["--preset", "omega-maze"],
    "MEGA": ["--preset", "mega-maze"],
    "hindsight": ["--preset", "mega-maze", "--set", "goal_curiosity=null"],
}
BIT_STEPS = 40_000


def command(*arguments):
    subprocess.run([sys.executable, "-m", "tf2rl_offpolicy", *map(str, arguments)], check=True)


def train(folder, seed, *arguments):
    """The test success by step, and the CPU time that this call has taken."""
    before = os.times()
    command("train", *arguments, "--seed", seed, "--run-dir", folder)
    with (folder / "progress.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["eval/success_rate"]]
    curve = [(int(row["time/total_timesteps"]), float(row["eval/success_rate"])) for row in rows]
    return {"curve": curve, "cpu_seconds": sum(os.times()[2:4]) - sum(before[2:4])}


def summarise(name, runs, goal):
    curves = [dict(run["curve"]) for run in runs]
    medians = {step: statistics.median(each[step] for each in curves) for step in curves[0]}
    first = next((f"{step:,}" for step, median in medians.items() if median >= goal), "never")
    last = ", ".join(f"{each[max(each)]:.2f}" for each in curves)
    print(f"| {name} | {first} | {max(medians.values()):.2f} | {last} |", flush=True)


def maze(options):
    results = Results(options.out / "results.jsonl")

    def run(label, seed):
        name, layout = label.split()[0], f"env_kwargs.layout={options.layout.resolve()}"
        arguments = ("ddpg", "PointMaze-v0", *MAZE[name], "--set", layout, "--steps", options.steps)
        return train(options.out / f"{name}-seed{seed}", seed, *arguments)

    for name in options.only or MAZE:
        summarise(name, [results.get(f"{name} {options.steps}", seed, run) for seed in options.seeds], 0.9)


def fetch(options):
    def run(name, seed):
        return train(
            options.out / f"{name}-seed{seed}", seed, "sac", "FetchReach-v4", "--set", "eval_episodes=20"
        )

    results = Results(options.out / "results.jsonl")
    summarise("FetchReach", [results.get("fetch", seed, run) for seed in options.seeds], 0.95)


def bits(options):
    example, results = (
        runpy.run_path(str(ROOT / "examples" / "hindsight.py")),
        Results(options.out / "results.jsonl"),
    )

    def run(name, seed):
        buffer = example["HerReplayBuffer"] if name == "bits, hindsight" else None
        return {"solved": example["solved"](example["train"](BIT_STEPS, seed, buffer))}

    for name in ("bits, hindsight", "bits, plain"):
        print(name, [results.get(name, seed, run)["solved"] for seed in options.seeds], flush=True)


def share(options):
    from tf2rl_offpolicy.cli import _config, _process

    layout = f"env_kwargs.layout={options.layout.resolve()}"
    plan = _config.plan("ddpg", "PointMaze-v0", None, [layout], {}, ["mega-maze"])
    _process.start_tensorflow(plan)
    from tf2rl_offpolicy.cli._train import make_model

    model = make_model(plan, plan.maker.vector(plan.run.n_envs)).learn(6400)  # Past warm-up and compiling.
    guide, spent = model.trainer.run.explorer.guide, []

    def timed(method):
        def call(*arguments):
            started = time.perf_counter()
            result = method(*arguments)
            spent.append(time.perf_counter() - started)
            return result

        return call

    for name in ("aim", "vary", "follow", "optimize"):
        setattr(guide, name, timed(getattr(guide, name)))
    started = time.perf_counter()
    model.learn(steps := 12_800, reset_num_timesteps=False)
    seconds = time.perf_counter() - started
    print(f"{steps / seconds:,.0f} steps a second; curiosity takes {sum(spent) / seconds:.1%} of the time")


def picture(options):
    import matplotlib.pyplot as plt
    import numpy as np

    from tf2rl_offpolicy import HerReplayBuffer
    from tf2rl_offpolicy.envs._maze import PointMaze
    from tf2rl_offpolicy.state._checkpoints import Checkpoints

    runs = [f"{name}={folder}" for name in MAZE for folder in sorted(options.out.glob(f"{name}-seed*"))]
    command("plot", *runs, "--metric", "eval/success_rate", "--out", ROOT / "docs" / "maze-success.png")

    env = PointMaze(options.layout)
    with Checkpoints(options.out / "OMEGA-seed0" / "checkpoints") as checkpoints:
        state = checkpoints.load()[0]["replay"]
    buffer = HerReplayBuffer(state["size"], env.observation_space, env.action_space)
    buffer.set_state(state)
    figure, panels = plt.subplots(1, 4, figsize=(11, 3), layout="constrained")
    for axes, end in zip(panels, (10_000, 30_000, 70_000, len(buffer)), strict=True):
        axes.plot(*buffer.stored_goals("ag", np.linspace(0, end - 1, 20_000).astype(int)).T, ",", alpha=0.6)
        axes.plot(
            *np.unique(buffer.stored_goals("bg", np.arange(end - 5000, end)), axis=0).T, ".", markersize=4
        )
        for left, bottom, right, top in env._maze.walls():
            axes.plot([left, right], [bottom, top], "k", linewidth=0.8)
        axes.set(title=f"{end // 1000}k steps", aspect="equal")
        axes.axis("off")
    figure.savefig(ROOT / "docs" / "maze-goals.png", dpi=90)


def main():
    parts = {part.__name__: part for part in (maze, picture, share, fetch, bits)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--layout", type=Path, help="the maze's text file")
    parser.add_argument("--steps", type=int, default=200_000, help="of each maze run")
    parser.add_argument("--only", nargs="+", choices=MAZE)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=OUT / "goals")
    options = parser.parse_args()
    if options.layout is None and options.part in ("maze", "picture", "share"):
        parser.error(f"{options.part} needs --layout")
    parts[options.part](options)


if __name__ == "__main__":
    main()
