"""An env's resume is exact, or is said to be inexact: with methods that mean something else, or foreign randomness."""

import random
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from model_tasks import assert_same, idle

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.envs._make import make_env


def learn(make, folder, steps, **options):
    env = make()
    kind = rl.DQN if isinstance(env.action_space, spaces.Discrete) else rl.SAC
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    return (
        idle(env, kind, policy=policy)
        .learn(steps, checkpoint_path=folder, **options)
        .replay_buffer.to_arrays()
    )


def assert_exact(make, folder, before=lambda: None):
    before()
    unbroken = learn(make, folder / "unbroken", 40)
    before()
    learn(make, folder / "broken", 23)
    np.random.random(), random.random()  # noqa: NPY002
    assert_same(learn(make, folder / "broken", 40, strict_resume=True), unbroken)


class Walk(gym.Env):
    observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Discrete(2)

    def __init__(self, draw=lambda: 1.0):
        self.draw, self.position, self.mode = draw, 0.0, "idle"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.draw()
        return np.float32([self.position]), {}

    def step(self, action):
        self.position += self.draw()
        return np.float32([self.position]), 0.0, self.position > 14, False, {}

    def get_state(self):
        return self.position

    def set_state(self, state):
        self.position = state


class WalkWithAMode(Walk):
    def get_state(self):
        return self.mode

    def set_state(self, state):
        self.mode = state


def test_methods_that_mean_something_else_are_found_out_and_no_impossible_step_is_stored(tmp_path):
    learn(WalkWithAMode, tmp_path, 23)
    with pytest.raises(rl.UsageError, match="get_state leaves out some of the env's state"):
        learn(WalkWithAMode, tmp_path, 40, strict_resume=True)
    with pytest.warns(rl.InexactResumeWarning, match="WalkWithAMode.step gave another result"):
        rows = learn(WalkWithAMode, tmp_path, 40)
    np.testing.assert_array_equal(rows["next_observation"], rows["observation"] + 1)


def test_a_generator_that_the_state_leaves_out_is_found_out(tmp_path):
    def make():
        return Walk(np.random.default_rng(0).random)

    learn(make, tmp_path, 23)
    with pytest.warns(rl.InexactResumeWarning, match="gave another result"):
        learn(make, tmp_path, 40)


@pytest.mark.parametrize("draw", [np.random.random, random.random], ids=["numpy", "python"])
def test_an_env_that_draws_from_a_global_generator_resumes_exactly(draw, tmp_path):
    assert_exact(lambda: Walk(draw), tmp_path, lambda: rl.set_random_seed(0))


def test_so_does_a_simulator_whose_wrapper_does(tmp_path):
    def make():
        noisy = lambda seen: np.float32(seen + np.random.normal(size=4))  # noqa: E731, NPY002
        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), noisy, spaces.Box(-99, 99, (4,)))

    assert_exact(make, tmp_path, lambda: rl.set_random_seed(0))


def test_a_random_map_is_not_taken_for_the_saved_one(tmp_path):
    learn(lambda: FrozenLakeEnv(map_name=None), tmp_path, 23)
    with pytest.raises(rl.UsageError, match=r"env\.desc"):
        learn(lambda: FrozenLakeEnv(map_name=None), tmp_path, 40)


class MyHopper(HopperEnv):
    def get_state(self):
        return self.data.qpos.copy(), self.data.qvel.copy()


class MyReplayableHopper(MyHopper):
    replayable = True


def test_mujocos_set_state_is_not_taken_for_ours_and_a_subclass_can_opt_in(tmp_path):
    for steps in (23, 40):
        with pytest.warns(rl.InexactResumeWarning, match="replayable = True"):
            assert len(learn(MyHopper, tmp_path / "inexact", steps)["reward"]) == steps
    assert_exact(MyReplayableHopper, tmp_path)


@pytest.mark.parametrize(
    "name", ["FrankaKitchen-v1", "PointMaze_UMaze-v3", "AdroitHandDoor-v1", "FetchPush-v4"]
)
def test_robotics_envs_resume_exactly(name, tmp_path):
    pytest.importorskip("gymnasium_robotics")
    arguments = {"tasks_to_complete": ["microwave"]} if "Franka" in name else {}
    with warnings.catch_warnings(action="ignore"):
        assert_exact(lambda: make_env(name, max_episode_steps=9, **arguments), tmp_path)
