"""Write a small sample of every file format, and the values that it must give back, into a new folder.

    python tests/formats/make_fixtures.py tests/formats/v2

A released folder is never made again: it stands for the files that users have.
"""

import json
import sys
from pathlib import Path

import numpy as np

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.state import _segments

SETTINGS = {"buffer_size": 32, "batch_size": 4, "learning_starts": 8, "jit_compile": False, "seed": 0}


def main(folder):
    folder.mkdir()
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
    (folder / "checkpoints" / ".lock").unlink(missing_ok=True)
    dqn.act.save(folder / "act.zip")
    dqn.export(folder / "export")
    seen = rng.normal(size=(6, 4)).astype(np.float32)

    hindsight = {"copy_info_dict": True, "prioritized_mode": "mep", "refit_every": 160}
    curious = {"goal_curiosity": "omega", "replay_buffer_kwargs": hindsight, "random_exploration": 0.5}
    omega = rl.DDPG("MlpPolicy", "PointMaze-v0", **{**small, "buffer_size": 170}, **curious).learn(180)
    omega.ag_kde.set_state({"fit": None})  # It is large, and is made again when it is needed.
    omega.save(folder / "goals.zip", include=["replay_buffer"])
    drawn = omega.replay_buffer.sample(8)

    expected = {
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
    (folder / "expected.json").write_text(json.dumps(expected, default=np.ndarray.tolist) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
