"""One run of ``race.py``: train until the env is solved, and print how long that took since the launch.

This file runs in our environment and in the peers', so it imports only the library that it is asked for.
"""

import importlib
import json
import sys
import time
import warnings
from typing import NamedTuple

from results import EPISODES, mean_return, preset_model
from workloads import MODULES, OURS, wait_for

CHECKED_EPISODES = 20


class Race(NamedTuple):
    algorithm: str
    solved: float  # The mean return.
    every: int  # Steps between checks.
    steps: int
    zoo: dict


_LARGE = {"policy_kwargs": {"net_arch": [256, 256]}}
_CARTPOLE = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
}
_LANDER = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
}
RACES = {
    "CartPole-v1": Race("DQN", 475, 1000, 50_000, {**_CARTPOLE, **_LARGE}),
    "LunarLander-v3": Race("DQN", 200, 5000, 100_000, {**_LANDER, **_LARGE}),
    "Pendulum-v1": Race("SAC", -200, 500, 20_000, {"learning_rate": 1e-3, **_LARGE}),
}


def run(library, env_id, seed, launched, to_the_end):
    """With ``to_the_end``, the run goes on to its last step, and is scored as ``scores.py`` scores ours."""
    warnings.simplefilter("ignore")
    module, race = importlib.import_module(MODULES[library]), RACES[env_id]
    report = {"solved": False}
    callbacks = module if library == OURS else importlib.import_module("stable_baselines3.common.callbacks")

    class Judge(callbacks.BaseCallback):
        paused = 0.0

        def _on_step(self):
            if self.num_timesteps % race.every or report["solved"]:
                return True
            wait_for(library, self.model)
            stopped = time.time()
            report.update(steps=self.num_timesteps, seconds=stopped - launched - self.paused)
            report["solved"] = mean_return(self.model, env_id, CHECKED_EPISODES) >= race.solved
            self.paused += time.time() - stopped
            return to_the_end or not report["solved"]

    if library == OURS:
        model, steps = preset_model(race.algorithm.lower(), env_id, seed=seed)
    else:
        model, steps = getattr(module, race.algorithm)("MlpPolicy", env_id, seed=seed, **race.zoo), race.steps
    model.learn(steps, callback=Judge())
    if to_the_end:
        report["return"] = mean_return(model, env_id, EPISODES)
    return report


if __name__ == "__main__":
    print(json.dumps(run(**json.loads(sys.argv[1]))))
