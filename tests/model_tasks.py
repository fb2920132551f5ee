"""Tiny tasks with known answers, and small models for them."""

import io

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy import DDPG, DQN, SAC, TD3, TQC, BaseCallback, CrossQ, NormalActionNoise

NEVER = 10**9  # As `learning_starts`, this keeps a model from compiling anything.
CUES = np.array([[-1.0], [1.0]], np.float32)


class Cue(gym.Env):
    """Shows -1 or 1. The best action is then 0 or 2 if discrete, else 2.5 or 7.5 in [0, 10]."""

    def __init__(self, discrete=False, keyed=False, length=1):
        self.discrete, self.keyed, self.length = discrete, keyed, length
        self.action_space = spaces.Discrete(3) if discrete else spaces.Box(0, 10, (1,))
        self.observation_space = spaces.Box(-1, 1, (1,))
        if keyed:
            self.observation_space = spaces.Dict(cue=self.observation_space, other=spaces.Discrete(2))

    def show(self):
        self.cue = int(self.np_random.choice([-1, 1]))
        cue = np.array([self.cue], np.float32)
        return {"cue": cue, "other": int(self.np_random.integers(2))} if self.keyed else cue

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        miss = action != 1 + self.cue if self.discrete else abs(action[0] - 5 - 2.5 * self.cue) / 2.5
        self.count += 1
        return self.show(), -float(miss), self.count == self.length, False, {}


class Ticks(gym.Env):
    """Shows 0, 1, ... ``length``, pays 1 a step, and keeps the actions and seeds that it is given."""

    def __init__(self, length=5, action_space=None, truncate=False):
        self.observation_space = spaces.Box(0, 1000, (1,))
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.length, self.truncate = length, truncate
        self.actions, self.seeds, self.pay = [], [], 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.actions.append(action)
        self.count += 1
        end = self.count == self.length
        info = {"is_success": len(self.seeds) % 2 == 0} if end else {}
        return np.float32([self.count]), self.pay, end and not self.truncate, end and self.truncate, info


class Sampled(gym.Env):
    """Observations are drawn from any space."""

    def __init__(self, observation_space, action_space=None, length=4):
        self.observation_space, self.length = observation_space, length
        self.action_space = spaces.Discrete(2) if action_space is None else action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.count += 1
        return self.observation_space.sample(), float(np.sum(action)), self.count == self.length, False, {}


def box_ticks(length=5, low=0, high=10):
    return Ticks(length, spaces.Box(low, high, (1,)))


ALGORITHMS = {
    "DQN": (DQN, {"train_freq": 1, "target_update_interval": 20}),
    "SAC": (SAC, {"ent_coef": "auto_0.05"}),
    "V-form SAC": (SAC, {"ent_coef": "auto_0.05", "value_network": True}),
    "gSDE SAC": (SAC, {"ent_coef": "auto_0.05", "use_sde": True}),
    "TD3": (TD3, {"action_noise": NormalActionNoise([0], [0.2])}),
    "DDPG": (DDPG, {"action_noise": NormalActionNoise([0], [0.2])}),
    "Rainbow": (
        DQN,
        {
            **{"train_freq": 1, "target_update_interval": 20, "double_q": True, "dueling": True},
            **{"noisy": True, "n_quantiles": 5},
        },
    ),
    "discrete SAC": (SAC, {"ent_coef": "auto_0.5"}),
    "TQC": (TQC, {"ent_coef": "auto_0.05", "policy_kwargs": {"n_quantiles": 5}}),
    "DroQ": (SAC, {"ent_coef": "auto_0.05", "policy_kwargs": {"dropout_rate": 0.01, "layer_norm": True}}),
    "CrossQ": (CrossQ, {"ent_coef": "auto_0.05", "policy_kwargs": {"renorm_warmup_steps": 50}}),
}
DISCRETE = ("DQN", "Rainbow", "discrete SAC")


def one_of_each(name, env, policy="MlpPolicy", **more):
    """A small model of the algorithm ``name``."""
    cls, settings = ALGORITHMS[name]
    policy_kwargs = {**settings.get("policy_kwargs", {}), **more.get("policy_kwargs", {})}
    return small(cls, env, policy, **{**settings, **more, "policy_kwargs": policy_kwargs})


def small(cls, env, policy="MlpPolicy", **settings):
    usual = {"batch_size": 8, "buffer_size": 5000, "learning_starts": 10, "jit_compile": False, "seed": 0}
    policy_kwargs = {"net_arch": [8], **settings.pop("policy_kwargs", {})}
    return cls(policy, env, policy_kwargs=policy_kwargs, **{**usual, **settings})


def idle(env, cls=DQN, **settings):
    """A model that stays in its warm-up."""
    return small(cls, env, learning_starts=NEVER, **settings)


def saved(model, **options):
    file = io.BytesIO()
    model.save(file, **options)
    return file


def assert_same(one, other):
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name)


def differ(one, other):
    return any(not np.array_equal(one[name], other[name]) for name in one)


class Spy(BaseCallback):
    """Keeps what ``look(callback)`` returns on each step."""

    def __init__(self, look):
        super().__init__()
        self.look, self.seen = look, []

    def _on_step(self):
        self.seen.append(self.look(self))
