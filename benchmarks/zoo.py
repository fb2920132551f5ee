"""How many of the RL Baselines3 Zoo's off-policy entries `train --config` accepts.

An entry is accepted if it gives a model that makes an update. Many of the Zoo's envs cannot be installed, so each
entry gets a stand-in with the same kind of spaces, and a small replay buffer.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import warnings
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import gymnasium as gym
from ruamel.yaml import YAML

from tf2rl_offpolicy import UsageError
from tf2rl_offpolicy.cli import _config, _train

FILES = ("dqn", "qrdqn", "sac", "td3", "ddpg", "tqc", "crossq")
WHERE = "import importlib.util; print(importlib.util.find_spec('rl_zoo3').submodule_search_locations[0])"
QUICK = ["buffer_size=1000", "jit_compile=false", "verbose=0"]


def stand_in(algo, name, entry):
    """The id under which an env that suits the entry is now registered."""
    if name == "atari":
        return "PongNoFrameskip-v4"
    like = (
        "CartPole-v1"
        if algo == "dqn"
        else "PointMaze-v0"
        if "replay_buffer_class" in entry
        else "Pendulum-v1"
    )
    env_id, spec = "Unlisted-v0" if name == "default" else name, gym.spec(like)
    gym.registry[env_id] = gym.envs.registration.EnvSpec(env_id, spec.entry_point, max_episode_steps=50)
    return env_id


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has rl_zoo3 installed")
    package = subprocess.check_output([parser.parse_args().peer_python, "-c", WHERE], text=True).strip()
    warnings.simplefilter("ignore")
    accepted = total = 0
    for stem in FILES:
        file, algo = Path(package, "hyperparams", f"{stem}.yml"), stem.removeprefix("qr")
        for name, entry in YAML(typ="safe").load(file).items():
            total, registry = total + 1, dict(gym.registry)
            try:
                plan = _config.plan(algo, stand_in(algo, name, entry), file, QUICK, {})
                with contextlib.closing(plan.maker.vector(plan.run.n_envs)) as env:
                    model = _train.make_model(plan, env)
                    model.collect_rollouts(model.env, n_steps=60, learning_starts=60)
                    model.train(1)
                accepted += 1
            except UsageError as error:
                print(
                    f"{file.name}, {name}: {str(error).partition('cannot be used: ')[2] or error}", flush=True
                )
            gym.registry.update(registry)
    print(f"{accepted} of {total} entries are accepted.")
    sys.exit(accepted < 120)


if __name__ == "__main__":
    main()
