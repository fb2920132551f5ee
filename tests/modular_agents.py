"""Tiny modular agents."""

import functools

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy import modular
from tf2rl_offpolicy.envs._maze import PointMaze


class Walk(gym.Env):
    """Observes the step's number and its own position, and ends after 5 steps."""

    observation_space = gym.spaces.Box(-1000, 1000, (2,))

    def __init__(self, discrete=False, terminates=False):
        self.action_space = gym.spaces.Discrete(2) if discrete else gym.spaces.Box(-2, 2, (1,))
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, self.np_random.random()], np.float32)
        return self.state, {}

    def step(self, action):
        self.state = self.state + np.array([1, np.sum(action)], np.float32)
        over, info = bool(self.state[0] == 5), {"is_success": self.state[0] == 2}
        return self.state, 1.0, over and self.terminates, over and not self.terminates, info

    def get_state(self):
        return {"state": self.state}

    def set_state(self, state):
        self.state = state["state"]


def corridor():
    env = PointMaze("EE.")
    env.max_steps = 6
    return env


def config_of(folder, algorithm=modular.DDPG, env=None, num_envs=1, settings=None, **entries):
    """An entry that is None is left out. Updates run as plain graphs, which are the quickest to start."""
    env = env or functools.partial(Walk, discrete=algorithm is modular.DQN)
    module = algorithm(**{"jit_compile": False, **(settings or {})})
    config = {
        **modular.standard_modules(env, module, num_envs=num_envs, layers=[4]),
        "logger": None,
        "parent_folder": folder,
        "agent_name": "agent",
        "batch_size": 4,
        "replay_size": 500,
        "warm_up": 8,
        "initial_explore": 8,
        **entries,
    }
    return {key: value for key, value in config.items() if value is not None}


def agent_of(*args, **entries):
    return modular.config_to_agent(config_of(*args, **entries))


def idle_agent(*args, **entries):
    """One that acts uniformly and never updates, so that nothing is compiled."""
    return agent_of(*args, **{"warm_up": 499, "initial_explore": 500, **entries})


class Hooked(modular.Module):
    """Calls ``on_experience(self, experience)``, and keeps the experiences."""

    def __init__(self, on_experience=None, name="hooked"):
        super().__init__(name)
        self.seen, self.on_experience = [], on_experience

    def _process_experience(self, experience):
        self.seen.append(experience)
        if self.on_experience:
            self.on_experience(self, experience)
