"""Short runs of every interface that leave as many settings as they can to the defaults, and the files that they store.

    python tests/stored_runs.py tests/formats/v2/runs

Each run is a function from a folder to a few numbers that follow from its final weights. It uses only what every
release has, so the same call both writes a release's fixture and resumes it. A released folder is never made again.
"""

import json
import os
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from command_line import succeeds

import tf2rl_offpolicy as rl
from tf2rl_offpolicy import modular

POLES = np.linspace(-0.1, 0.1, 12, dtype=np.float32).reshape(3, 4)
PENDULUMS = np.float32([[1, 0, 0.5], [0, -1, -2], [-0.6, 0.8, 3]])
SMALL = {"buffer_size": 32, "learning_starts": 8, "jit_compile": False, "seed": 0}


def deepq(folder):
    config = {"max_timesteps": 90, "learning_starts": 20, "checkpoint_freq": 60, "prioritized_replay": True}
    config.update(checkpoint_path=folder, jit_compile=False, seed=0)
    learner = rl.DeepqLearner("CartPole-v1", rl.mlp([4]), config)
    learner.run()
    return learner.debug["q_values"](POLES)


class Fading(gym.Env):
    """Episodes of two steps that pay ever less, so the best model is an early one."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)
    steps = 0

    def reset(self, *, seed=None, options=None):
        return POLES[0], {}

    def step(self, action):
        self.steps += 1
        return POLES[1 + self.steps % 2], 10 - self.steps / 10, self.steps % 2 == 0, False, {}

    def get_state(self):
        return {"steps": self.steps}

    def set_state(self, state):
        self.steps = state["steps"]


def deepq_with_best(folder):
    config = {**SMALL, "max_timesteps": 320, "checkpoint_freq": 50, "checkpoint_path": folder}
    learner = rl.DeepqLearner(Fading(), rl.mlp([4]), config)
    learner.run()
    return np.append(learner.debug["q_values"](POLES), learner.saved_mean_reward)


def sac_learner(folder):
    config = {"max_steps": 45, "n_hidden_units": 4, "replay_start_size": 8, "batch_size": 4}
    config.update(
        checkpoint_freq=30, test_frequency=20, n_test_episodes=1, summaries=False, jit_compile=False
    )
    act = rl.SACLearner(gym.make("Pendulum-v1", max_episode_steps=15), folder, seed=0, **config).learn()
    return act(PENDULUMS, stochastic=False)


def agent(folder):
    def make():
        return gym.make("Pendulum-v1", max_episode_steps=15)

    config = modular.Config(modular.standard_modules(make, modular.SAC(), layers=[4]))
    config.update(parent_folder=folder, agent_name="agent", save_replay_buf=True, replay_size=64)
    config.update(batch_size=4, warm_up=8, initial_explore=8)
    made = modular.config_to_agent(config)
    if not made.config.env_steps:
        made.train(30)
        made.eval(1)
        made.save()
    made.train(14)
    return made.model.predict(PENDULUMS, deterministic=True)[0]


def default_preset(folder):
    settings = {**SMALL, "policy_kwargs.net_arch": [4], "checkpoint_freq": 30, "eval_episodes": 1}
    changes = [f"--set={name}={value}" for name, value in settings.items()]
    env = "--set=env_kwargs.max_episode_steps=15"
    succeeds(
        "train", "dqn", "CartPole-v1", "--preset=default", "--steps=45", "--run-dir", folder, env, *changes
    )
    return rl.DQN.load(Path(folder, "model.zip")).q_values(POLES)


RUNS = {each.__name__: each for each in (deepq, deepq_with_best, sac_learner, agent, default_preset)}

# By file name: the class, the env, and observations.
MODELS = {
    "tqc.zip": (rl.TQC, "Pendulum-v1", PENDULUMS),
    "crossq.zip": (rl.CrossQ, "Pendulum-v1", PENDULUMS),
    "discrete_sac.zip": (rl.SAC, "CartPole-v1", POLES),
}


def trained_on(name, folder):
    """The values of a stored model as it is, and after five more steps."""
    kind, env, observations = MODELS[name]
    model = kind.load(folder / name, env)
    before = model.q_values(observations)
    return [before, model.learn(5, reset_num_timesteps=False).q_values(observations)]


def main(folder):
    """Everything is written relative to ``folder``, since an agent records its path."""
    folder.mkdir()
    os.chdir(folder)
    folder = Path()
    expected = {name: run(folder / name) for name, run in RUNS.items()}
    for name, (kind, env, _) in MODELS.items():
        model = kind("MlpPolicy", env, batch_size=4, policy_kwargs={"net_arch": [4]}, **SMALL).learn(20)
        model.save(folder / name, include=["replay_buffer"])
        expected[name] = trained_on(name, folder)
    for lock in folder.rglob(".lock"):
        lock.unlink()
    (folder / "expected.json").write_text(json.dumps(expected, default=np.ndarray.tolist) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
