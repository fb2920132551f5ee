"""The models that benchmarks/sb3_files.py has Stable-Baselines3 save. The tests keep the files of a few."""

import copy
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Noise(gym.Env):
    """Random observations and rewards, in episodes of ten steps."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = copy.deepcopy(observations), actions
        self.observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), self.np_random.normal(), False, self.steps == 10, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum(-1)


def batch_of(space, count):
    """Observations that are the same with every release of NumPy and Gymnasium."""
    if isinstance(space, spaces.Dict):
        return {key: batch_of(part, count) for key, part in space.items()}
    shape = (count, *space.shape)
    share = (np.arange(1, np.prod(shape) + 1) ** 2 * 0.6180339887 % 1).reshape(shape)
    if isinstance(space, spaces.Box):
        return (space.low + share * (space.high - space.low)).astype(space.dtype)
    sizes = 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", None)
    return (share * (space.n if sizes is None else sizes)).astype(space.dtype)


def picture(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


VECTOR, READINGS = spaces.Box(-2, 2, (3,)), spaces.Box(np.float32([0, 900]), np.float32([0.1, 1100]))
CHOICE, VALVES = spaces.Discrete(3), spaces.Box(np.float32([-2, 0]), np.float32([2, 1]))
PARTS = spaces.Dict(
    [
        ("speed", VECTOR),
        ("gear", CHOICE),
        ("lamps", spaces.MultiBinary(2)),
        ("cell", spaces.MultiDiscrete([2, 3])),
    ]
)
CAMERAS = spaces.Dict([("top", picture(36, 44, 2)), ("speed", VECTOR), ("front", picture(36, 44, 2))])
GOALS = spaces.Dict(observation=VECTOR, achieved_goal=VECTOR, desired_goal=VECTOR)
SMALL = "net_arch=[8, 6]"


class Case(NamedTuple):
    algorithm: str
    policy: str
    observations: spaces.Space
    actions: spaces.Space
    settings: str = ""  # Keywords, with Stable-Baselines3's names for classes.
    normalize: dict | None = None  # The arguments of its VecNormalize.
    repeatable: bool = False  # Whether an update draws no noise.


CASES = {
    "dqn": Case("DQN", "MlpPolicy", VECTOR, CHOICE, repeatable=True),
    "dqn-small": Case(
        *("DQN", "MlpPolicy", VECTOR, CHOICE),
        f"learning_rate=0.01, gamma=0.9, policy_kwargs=dict({SMALL}, activation_fn=nn.Tanh)",
        repeatable=True,
    ),
    "dqn-cells": Case("DQN", "MlpPolicy", spaces.Discrete(5), CHOICE, repeatable=True),
    "dqn-atari": Case("DQN", "CnnPolicy", picture(84, 84, 4), CHOICE, repeatable=True),
    "dqn-channels-first": Case("DQN", "CnnPolicy", picture(3, 44, 52), CHOICE, repeatable=True),
    "dqn-float-pictures": Case(
        "DQN",
        "CnnPolicy",
        spaces.Box(0, 1, (2, 44, 52)),
        CHOICE,
        "policy_kwargs=dict(normalize_images=False)",
    ),
    "dqn-flat-picture": Case(
        "DQN",
        "MlpPolicy",
        picture(5, 4, 3),
        CHOICE,
        f"learning_rate=lambda x: 1e-3, policy_kwargs=dict({SMALL})",
    ),
    "dqn-grid": Case("DQN", "MlpPolicy", spaces.Box(0, 1, (5, 4, 3), np.uint8), CHOICE),
    "dqn-cameras": Case(
        *("DQN", "MultiInputPolicy", CAMERAS, CHOICE),
        f"policy_kwargs=dict({SMALL}, features_extractor_kwargs=dict(cnn_output_dim=16))",
    ),
    "qrdqn": Case(
        "QRDQN", "MlpPolicy", VECTOR, CHOICE, f"policy_kwargs=dict({SMALL}, n_quantiles=5)", None, True
    ),
    "sac": Case("SAC", "MlpPolicy", VECTOR, VALVES),
    "sac-normalized": Case(
        *("SAC", "MlpPolicy", READINGS, VALVES),
        f"learning_rate=LinearSchedule(1e-2, 1e-3, 0.5), ent_coef='auto_0.2', policy_kwargs=dict({SMALL})",
        {"clip_obs": 1.5, "gamma": 0.9},
    ),
    "sac-sde": Case(
        "SAC", "MlpPolicy", VECTOR, VALVES, "use_sde=True, ent_coef=0.1, train_freq=(1, 'episode')"
    ),
    "sac-sde-unclipped": Case(
        "SAC", "MlpPolicy", VECTOR, VALVES, "use_sde=True, policy_kwargs=dict(clip_mean=0, use_expln=True)"
    ),
    "sac-pictures": Case("SAC", "CnnPolicy", picture(44, 52, 3), VALVES),
    "sac-shared-cameras": Case(
        "SAC",
        "MultiInputPolicy",
        CAMERAS,
        VALVES,
        "use_sde=True, policy_kwargs=dict(share_features_extractor=True)",
    ),
    "sac-parts": Case("SAC", "MultiInputPolicy", PARTS, VALVES, "", {"norm_obs_keys": ["speed"]}),
    "td3": Case("TD3", "MlpPolicy", VECTOR, VALVES, "target_policy_noise=0.0", repeatable=True),
    "td3-pictures": Case(
        "TD3", "CnnPolicy", picture(44, 52, 3), VALVES, "learning_rate=1e-5, policy_kwargs=dict(n_critics=3)"
    ),
    "td3-shared-pictures": Case(
        "TD3",
        "CnnPolicy",
        picture(44, 52, 1),
        VALVES,
        "learning_rate=1e-5, policy_kwargs=dict(share_features_extractor=True)",
    ),
    "ddpg": Case(
        *("DDPG", "MlpPolicy", VECTOR, VALVES),
        "action_noise=OrnsteinUhlenbeckActionNoise(np.zeros(2), np.array([0.1, 0.3])), "
        "policy_kwargs=dict(net_arch=dict(pi=[8], qf=[6, 5]))",
        repeatable=True,
    ),
    "tqc": Case("TQC", "MlpPolicy", VECTOR, VALVES),
    "tqc-sde-parts": Case(
        *("TQC", "MultiInputPolicy", PARTS, VALVES),
        f"use_sde=True, sde_sample_freq=4, policy_kwargs=dict({SMALL}, n_quantiles=4, n_critics=3)",
        {"norm_obs_keys": ["speed"], "norm_reward": False},
    ),
    "sac-hindsight": Case(
        *("SAC", "MultiInputPolicy", GOALS, VALVES),
        "replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs=dict(goal_selection_strategy='final'), "
        "policy_kwargs=dict(net_arch=[4], optimizer_class=optim.RMSprop)",
    ),
    **{
        name: Case(
            "TD3", "MlpPolicy", VECTOR, VALVES, f"policy_kwargs=dict({SMALL}, activation_fn=nn.{name})"
        )
        for name in ("ELU", "LeakyReLU", "GELU", "SiLU", "Mish", "SELU", "Sigmoid", "Softplus", "ReLU6")
    },
}
FIXTURES = (
    *("dqn-small", "dqn-flat-picture", "dqn-cameras", "qrdqn"),
    *("sac-normalized", "sac-hindsight", "ddpg", "tqc-sde-parts"),
)


def load(folder, name):
    import tf2rl_offpolicy as rl

    case = CASES[name]
    env = rl.DummyVecEnv([lambda: Noise(case.observations, case.actions)])
    if case.normalize is not None:
        env = rl.VecNormalize.load(folder / f"{name}.pkl", env)
    return getattr(rl, case.algorithm.removeprefix("QR")).load(folder / name, env)


def update_once_more(model, case):
    """Two updates on one transition, as the peer has made them."""
    observation = batch_of(case.observations, 2)
    action = np.zeros((1, *case.actions.shape), case.actions.dtype)
    model.replay_buffer.add(observation[:1], observation[1:], action, np.ones(1), np.zeros(1), [{}])
    model.train(2, 8)
