"""DQN from pixels, with the shipped presets: Pong, and MinAtar's Breakout (``pip install minatar``).

Runs keep checkpoints in ``out/pixels``, so the command can be stopped and started again.
"""

import argparse
import csv
import dataclasses
import json
import os
import statistics
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
from matplotlib.figure import Figure

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.cli import _presets
from tf2rl_offpolicy.cli._config import RunSettings

FRESH_SEED = 10_000  # No training env has these seeds.


class StopWhenWinning(rl.BaseCallback):
    """Ends the run once the last 10 training games have been won by more than 8 on average."""

    def _on_step(self):
        scores = [game["r"] for game in list(self.model.ep_info_buffer)[-10:]]
        return len(scores) < 10 or statistics.mean(scores) <= 8


def stacked_atari(*arguments, **options):
    return rl.VecFrameStack(rl.make_atari_env(*arguments, **options), 4)


@dataclasses.dataclass
class Task:
    name: str
    env: str
    make: object
    seeds: int
    window: int  # Training games in a mean.
    fresh_games: int
    changes: dict = dataclasses.field(default_factory=dict)  # To its preset.
    callback: object = None
    eval_envs: int = 1  # All of them play until the longest game is over.
    eval_env_kwargs: dict | None = None


TASKS = [
    Task(
        "pong", "PongNoFrameskip-v4", stacked_atari, 1, 10, 10, {"precision": "bfloat16"}, StopWhenWinning()
    ),
    Task(
        "minatar",
        "MinAtar/Breakout-v0",
        rl.make_vec_env,
        1,
        100,
        100,
        eval_envs=100,
        eval_env_kwargs={"max_episode_steps": 10_000},
    ),
]


def train(task, seed, folder):
    settings = {"policy": "CnnPolicy", **_presets.find(task.name, "dqn").settings, **task.changes}
    run = RunSettings(**{key: settings.pop(key) for key in RunSettings.fields() if key in settings})
    model = rl.DQN(env=task.make(task.env, run.n_envs, monitor_dir=folder / "games"), seed=seed, **settings)
    started = time.process_time()
    model.learn(
        run.steps, task.callback, checkpoint_path=folder / "checkpoints", checkpoint_freq=run.checkpoint_freq
    )
    print(f"{task.name}, seed {seed}: {time.process_time() - started:.0f} CPU-seconds since the last start")
    model.save(folder / "model.zip")


def games(folder):
    """The env steps of the run at the end of each training game, and the games' scores."""
    logs = [list(csv.DictReader(path.read_text().splitlines()[1:])) for path in (folder / "games").iterdir()]
    steps = np.concatenate([np.cumsum([int(row["l"]) for row in log]) * len(logs) for log in logs])
    order = np.argsort(steps, kind="stable")
    return steps[order], np.array([float(row["r"]) for log in logs for row in log])[order]


def result(task, seed, folder):
    if not (folder / "model.zip").exists():
        train(task, seed, folder)
    if not (folder / "result.json").exists():
        model = rl.DQN.load(folder / "model.zip")
        env = task.make(task.env, task.eval_envs, FRESH_SEED, env_kwargs=task.eval_env_kwargs)
        scores, _ = rl.evaluate_policy(model, env, task.fresh_games, return_episode_rewards=True)
        (folder / "result.json").write_text(json.dumps({"steps": model.num_timesteps, "scores": scores}))
    return json.loads((folder / "result.json").read_text())


def main():
    names = [task.name for task in TASKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=names, help=f"default: {' '.join(names)}")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out" / "pixels")
    arguments = parser.parse_args()
    tasks = [TASKS[names.index(name)] for name in arguments.names]

    figure = Figure((4 * len(tasks), 2.8), layout="tight")
    lines = ["| Env | Seed | Steps | Last training games | Fresh games, greedy |", "|---|--:|--:|--:|---|"]
    for task, panel in zip(tasks, figure.subplots(1, len(tasks), squeeze=False)[0], strict=True):
        for seed in range(task.seeds):
            folder = arguments.out / f"{task.name}-{seed}"
            found, (steps, scores) = result(task, seed, folder), games(folder)
            means, fresh = np.convolve(scores, np.ones(task.window) / task.window, "valid"), found["scores"]
            panel.plot(steps[task.window - 1 :] / 1000, means, linewidth=1)
            greedy = f"{np.mean(fresh):.1f} ({min(fresh):g} to {max(fresh):g})"
            lines.append(f"| {task.env} | {seed} | {found['steps']:,} | {means[-1]:.1f} | {greedy} |")
        panel.set(title=task.env, xlabel="Thousands of steps", ylabel=f"Last {task.window} training games")
        panel.grid(alpha=0.3)
    figure.savefig(arguments.out / "pixels.png", dpi=100)
    print("\n".join(lines))


if __name__ == "__main__":
    main()
