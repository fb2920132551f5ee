"""Write a small sample of every file format, and the values that it must give back, into a new folder.

    PYTHONPATH=tests python tests/formats/make_fixtures.py tests/formats/v2

A released folder is never made again: it stands for the files that users have.
"""

import contextlib
import json
import sqlite3
import sys
from pathlib import Path

import numpy as np
from cluster_keys import address_of
from command_line import as_json
from part_envs import Parts

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.distributed._cluster import connect
from tf2rl_offpolicy.state import _segments

SETTINGS = {"buffer_size": 32, "batch_size": 4, "learning_starts": 8, "jit_compile": False, "seed": 0}

# No preset, since a later release may tune those anew.
SHARED = ["--preset=none", "--steps=41", "--set=eval_episodes=1", "--set=env_kwargs.max_episode_steps=15"]
SHARED += [f"--set={name}={value}" for name, value in SETTINGS.items() if name != "seed"]
LINES = {
    "train": [
        *("td3", "Pendulum-v1", *SHARED, "--set=policy_kwargs.net_arch=[4]", "--set=eval_freq=20"),
        *("--set=normalize=true", "--set=action_noise=0.2", "--set=learning_rate.start=0.01"),
    ],
    "sweep": ["dqn", "CartPole-v1", *SHARED, "--seeds=[3]", "--grid=policy_kwargs.net_arch=[[4]]"],
    "tune": ["dqn", "CartPole-v1", *SHARED, "--set=policy_kwargs.net_arch=[4]", "--trials=2"],
}
LOG_DESCRIPTION = """source: historian.csv
observation: [level]
action: {valve: [valve], mode: mode}
reward: level
"""


def run_commands(folder):
    """Each command gets the folder of its own name. Returns their lines and what they printed."""
    found = {}
    with connect(None, 1) as client, address_of(client) as address:
        for name, line in LINES.items():
            where = [] if name == "train" else ["--scheduler", address]
            printed = as_json(name, *line, "--run-dir", folder / name, *where)
            found[name] = {"line": [name, *line], **printed}
    found["eval"] = as_json("eval", folder / "train", "--episodes=2")
    (folder / "sweep" / "sweep.png").unlink()  # It is large, and nothing reads it.
    with contextlib.closing(sqlite3.connect(folder / "tune" / "study.db")) as database:
        database.executescript("PRAGMA page_size = 512; VACUUM")  # A quarter of the size.
    paths = ("run_dir", "export", "table", "plot", "study", "best")
    return {name: {k: v for k, v in each.items() if k not in paths} for name, each in found.items()}


def main(folder):
    folder.mkdir()
    commands = run_commands(folder)
    rng = np.random.default_rng(0)
    small = {**SETTINGS, "policy_kwargs": {"net_arch": [4]}}

    sac = rl.SAC("MlpPolicy", rl.VecNormalize(rl.make_vec_env("Pendulum-v1")), gamma=0.9, **small).learn(40)
    sac.save(folder / "model.zip")
    sac.save_replay_buffer(folder / "replay.zip")
    sac.get_vec_normalize_env().save(folder / "normalizer.zip")
    raw = rng.normal(size=(3, 3)).astype(np.float32)
    normalized = sac.get_vec_normalize_env().normalize_obs(raw)

    _segments.INLINE_BYTES = 0  # So that a tiny buffer has segments.
    dqn = rl.DQN("MlpPolicy", "CartPole-v1", prioritized_replay=True, **small)
    dqn.learn(41, checkpoint_path=folder / "checkpoints", checkpoint_freq=30)  # It ends with no update due.
    dqn.act.save(folder / "act.zip")
    dqn.export(folder / "export")
    seen = rng.normal(size=(6, 4)).astype(np.float32)

    hindsight = {"copy_info_dict": True, "prioritized_mode": "mep", "refit_every": 160}
    curious = {"goal_curiosity": "omega", "replay_buffer_kwargs": hindsight, "random_exploration": 0.5}
    omega = rl.DDPG("MlpPolicy", "PointMaze-v0", **{**small, "buffer_size": 170}, **curious).learn(180)
    omega.ag_kde.set_state({"fit": None})  # It is large, and is made again when it is needed.
    omega.save(folder / "goals.zip", include=["replay_buffer"])
    drawn = omega.replay_buffer.sample(8)

    plant = rl.SAC("MlpPolicy", Parts("dict"), history=3, **small).learn(40)
    plant.save(folder / "parts.zip", include=["replay_buffer"])
    state = plant.predict([1.0], deterministic=True)[1]

    fit = ["fit", "historian.yaml", "--run-dir=fit", "--updates=10", "--set=policy_kwargs.net_arch=[4]"]
    fit += ["--set=batch_size=4", "--set=jit_compile=false"]
    rows = [
        f"{level:.2f},{valve:.1f},{mode}"
        for level, valve, mode in zip(*rng.random((2, 120)), "ab" * 60, strict=True)
    ]
    with contextlib.chdir(folder):
        Path("historian.csv").write_text("\n".join(["level,valve,mode", *rows]) + "\n")
        Path("historian.yaml").write_text(LOG_DESCRIPTION)
        commands["fit"] = {"line": fit, **as_json(*fit)}
        Path("fit/estimate.png").unlink()  # It is large, and nothing reads it.
    commands["fit"]["action"] = rl.IQL.load(folder / "fit/model.zip").predict([0.5], deterministic=True)[0]

    for lock in folder.rglob(".lock"):
        lock.unlink()
    expected = {
        "commands": commands,
        "parts": {"state": state, "action": plant.predict([0.0], state, deterministic=True)[0]},
        "goals": {"cutoff": omega.ag_curiosity.cutoff, "goals": drawn.observations["desired_goal"]},
        "sac": {
            "raw": raw,
            "normalized": normalized,
            "actions": sac.act(raw, stochastic=False),
            "q_values": sac.q_values(normalized),
            "alpha": sac.alpha,
            "reward_scale": sac.get_vec_normalize_env().normalize_reward(np.ones(1)),
            "replay": sac.replay_buffer.to_arrays(),
        },
        "dqn": {
            "settings": {**small, "prioritized_replay": True},
            "observations": seen,
            "actions": dqn.act(seen, stochastic=False),
            "q_values": dqn.q_values(seen),
            "replay": dqn.replay_buffer.to_arrays(),
        },
    }
    (folder / "expected.json").write_text(json.dumps(expected, default=lambda array: array.tolist()) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
