"""A run resumes only in the env and with the log that it began with, unless the user says otherwise."""

import dataclasses
import os
import shutil
import tempfile
import threading
import time
import warnings

import gymnasium as gym
import numpy as np
import pytest
from command_line import run, succeeds
from goal_envs import Line
from gymnasium import spaces, wrappers
from model_tasks import idle
from resumable_runs import contents

import tf2rl_offpolicy as rl

SOURCE = '''
import gymnasium as gym, numpy as np
PRICE = 2

def cost(action):
    return PRICE * action

class Shop(gym.Env):
    """Sells."""
    observation_space, action_space, rent = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(2), 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.day += 1
        return np.float32([self.day]), 5 - cost(action) - self.rent, self.day == 7, False, {}

    def render(self):
        return "a shop"

    def get_state(self):
        return {"day": self.day}

    def set_state(self, state):
        self.day = state["day"]
'''


def shop(old="", new=""):
    """As in a notebook, where a class has no source file."""
    assert old in SOURCE
    exec(SOURCE.replace(old, new), names := {"__name__": "__main__"})
    return names["Shop"]()


@dataclasses.dataclass
class Tariff:
    night: float = 1.0


class Plant(gym.Env):
    observation_space, action_space = spaces.Box(-9, 99, (1,)), spaces.Discrete(2)

    def __init__(self, price=1.0, tariff=None, demand=(1.0,) * 50):
        self.price, self.tariff, self.demand = price, tariff or Tariff(), np.array(demand)
        # None of these is a setting.
        self.level, self.calls, self.visits = np.random.default_rng().random(), 0, []
        self.started, self.lock, self.scratch = time.time(), threading.Lock(), tempfile.mktemp()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = 0.0
        return np.float32([self.level]), {}

    def step(self, action):
        if self.calls == int(os.environ.get("PLANT_FAILS_AT", -1)):
            raise RuntimeError("the plant is on fire")
        self.calls += 1
        self.visits.append(self.level)
        self.level += 1
        return np.float32([self.level]), self.price, self.level == 5, False, {}

    def get_state(self):
        return {"level": self.level}

    def set_state(self, state):
        self.level = state["level"]


def pendulum(**kwargs):
    return gym.make("Pendulum-v1", **kwargs)


def changed_after_make(value):
    env = pendulum()
    env.unwrapped.m = value
    return env


def heavy_hopper(factor):
    env = gym.make("Hopper-v5")
    env.unwrapped.model.body_mass[:] *= factor
    return env


class Scaled(rl.VecEnvWrapper):
    def __init__(self, venv, factor):
        super().__init__(venv)
        self.factor = factor


def learn(env, folder, steps=20, **options):
    discrete = isinstance(getattr(env, "single_action_space", env.action_space), spaces.Discrete)
    return idle(env, rl.DQN if discrete else rl.SAC).learn(steps, checkpoint_path=folder, **options)


CHANGES = {
    "an argument": (lambda g: pendulum(g=g), 10, 2, "env.g: was 10, is now 2"),
    "an attribute": (changed_after_make, 1, 3, "env.m: was 1, is now 3"),
    "a time limit": (lambda n: pendulum(max_episode_steps=n), 9, 8, "max_episode_steps: was 9, is now 8"),
    "a new wrapper": (
        lambda kind: kind(pendulum()),
        lambda env: env,
        wrappers.NormalizeReward,
        "env.wrappers",
    ),
    "a wrapper's argument": (lambda low: wrappers.ClipReward(pendulum(), low), -1, -2, "min_reward"),
    "a wrapper's function": (
        lambda f: wrappers.TransformReward(pendulum(), f),
        lambda r: r,
        lambda r: -r,
        "func",
    ),
    "what that encloses": (lambda k: wrappers.TransformReward(pendulum(), lambda r: k * r), 1, 2, "func.k"),
    "a vector wrapper's": (lambda k: Scaled(rl.make_vec_env("CartPole-v1"), k), 1, 2, "Scaled.factor"),
    "one env of two": (lambda g: rl.DummyVecEnv([pendulum, lambda: pendulum(g=g)]), 10, 2, r"env\[1\].g"),
    "Gymnasium's vector env": (lambda g: gym.make_vec("Pendulum-v1", 2, "sync", g=g), 10, 2, "env.g"),
    "a MuJoCo model": (heavy_hopper, 1, 2, "model.body_mass"),
    "an env made by hand": (Plant, 1, 2, "env.price: was 1, is now 2"),
    "its config object": (lambda night: Plant(tariff=Tariff(night)), 1, 2, "env.tariff.night"),
    "its data": (lambda last: Plant(demand=[1] * 9999 + [last]), 1, 2, "env.demand"),
    "its reward's code": (lambda text: shop("5 -", text), "5 -", "6 -", "Shop.step"),
    "a function that it calls": (lambda text: shop("* action", text), "* action", "+ action", "code.cost"),
    "a constant of its module": (lambda text: shop("= 2", text), "= 2", "= 3", "PRICE: was 2, is now 3"),
    "a class attribute": (lambda text: shop("), 1", text), "), 1", "), 4", "rent: was 1, is now 4"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_env_is_refused_by_name_and_an_unchanged_one_resumes(name, tmp_path):
    make, first, second, message = CHANGES[name]
    learn(make(first), tmp_path)
    before = contents(tmp_path)
    with pytest.raises(rl.UsageError, match=message):
        learn(make(second), tmp_path)
    assert contents(tmp_path) == before
    assert learn(make(first), tmp_path, 30).replay_buffer.added == 30


@pytest.mark.parametrize(
    ("old", "new"), [('"""Sells."""', '"""Buys."""\n\n    # And sells.'), ('"a shop"', '"a fine shop"')]
)
def test_comments_and_rendering_may_change(old, new, tmp_path):
    learn(shop(), tmp_path)
    assert learn(shop(old, new), tmp_path, 30, strict_resume=True).num_timesteps == 30


def test_an_env_that_has_been_played_in_or_is_shown_otherwise_is_the_same_env(tmp_path):
    env = gym.make("CartPole-v1")
    rl.evaluate_policy(learn(env, tmp_path, 3), env, 2)
    learn(env, tmp_path, 6, strict_resume=True)
    shown = wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1", render_mode="rgb_array"))
    assert learn(shown, tmp_path, 9).num_timesteps == 9


@pytest.mark.filterwarnings("ignore::tf2rl_offpolicy.InexactResumeWarning")
def test_the_user_may_go_on_regardless_and_every_resume_says_that_it_is_one(tmp_path, capsys):
    learn(Plant(), tmp_path)
    assert capsys.readouterr().err == ""
    with pytest.raises(rl.UsageError, match=r"(?s)tariff.*resume_despite=\['env'\]"):
        learn(Plant(2, Tariff(3)), tmp_path, 30, resume_despite="env.price")
    model = learn(Plant(2), tmp_path, 30, resume_despite="env.price")
    assert model.replay_buffer.to_arrays()["reward"].tolist() == [1] * 20 + [2] * 10
    assert "Resuming from step 20 of 30. Changed since: env.price" in capsys.readouterr().err
    learn(Plant(2), tmp_path, 30)
    assert "Resuming from step 30 of 30. The run has finished" in capsys.readouterr().err
    with pytest.raises(rl.UsageError, match="resume_despite must be 'env'"):
        learn(Plant(2), tmp_path, 30, resume_despite="gamma")


def test_a_run_that_its_env_ended_goes_on_in_the_mended_env_and_names_the_change(
    tmp_path, monkeypatch, capsys
):
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="on fire"):
        patch.setenv("PLANT_FAILS_AT", "12")
        learn(Plant(), tmp_path)
    with pytest.raises(rl.UsageError, match=r"env\.tariff"):
        learn(Plant(tariff=Tariff(2)), tmp_path, strict_resume=True)
    learn(Plant(tariff=Tariff(2)), tmp_path)
    assert "Resuming from step 12 of 20. Changed since: env.tariff" in capsys.readouterr().err


@pytest.mark.parametrize(
    "start",
    [
        lambda env, folder, **more: rl.DeepqLearner(
            env, rl.mlp(), {"max_timesteps": 9, "checkpoint_path": folder, **more}
        ).run(),
        lambda env, folder, **more: rl.SACLearner(
            wrappers.TransformAction(env, lambda _: 0, spaces.Box(0, 1, (1,))), folder, max_steps=9, **more
        ).learn(),
    ],
    ids=["DeepqLearner", "SACLearner"],
)
@pytest.mark.filterwarnings("ignore::tf2rl_offpolicy.InexactResumeWarning")
def test_the_learners_refuse_a_changed_env_too(start, tmp_path):
    start(Plant(), tmp_path)
    with pytest.raises(rl.UsageError, match=r"env\.price"):
        start(Plant(2), tmp_path)
    start(Plant(2), tmp_path, resume_despite="env")
    start(Plant(2), tmp_path)


def log_of(reward):
    zeros = np.zeros((3, 4), np.float32)
    flags = dict.fromkeys(("terminated", "truncated"), np.zeros(3, bool))
    return {
        "observation": zeros,
        "next_observation": zeros,
        "action": [0, 1, 0],
        "reward": [reward] * 3,
        **flags,
    }


def test_another_log_in_python_is_refused(tmp_path):
    def start(reward):
        model = idle("CartPole-v1")
        model.prefill(log_of(reward))
        return model.learn(10, checkpoint_path=tmp_path)

    start(1)
    assert len(start(1).replay_buffer) == 13
    with pytest.raises(rl.UsageError, match=r"prefill\.rows"):
        start(2)


def test_a_log_file_with_other_contents_is_refused_and_a_deleted_one_is_not_missed(tmp_path):
    (tmp_path / "logs").mkdir()
    np.savez(log := tmp_path / "logs" / "log.npz", **log_of(1))
    line = ["train", "dqn", "CartPole-v1", "--run-dir", tmp_path / "run", "--prefill", log, "--steps=5"]
    line += ["--set=learning_starts=4", "--set=eval_episodes=0", "--set=policy_kwargs.net_arch=[4]"]
    succeeds(*line)
    np.savez(log, **log_of(2))
    status, _, said = run(*line)
    assert status == 2 and "prefill.contents" in said and "--resume-despite prefill" in said
    succeeds(*line, "--resume-despite", "prefill")
    shutil.rmtree(log.parent)
    assert "Resuming from step 5" in succeeds(*line).err


def test_a_changed_function_among_the_settings_is_refused(tmp_path):
    def start(reward, **options):
        replay = {
            "replay_buffer_class": rl.HerReplayBuffer,
            "replay_buffer_kwargs": {"compute_reward": reward},
        }
        idle(Line(), rl.SAC, policy="MultiInputPolicy", **replay).learn(
            3, checkpoint_path=tmp_path, **options
        )

    with warnings.catch_warnings(action="ignore"):
        start(lambda achieved, goal, info: achieved - goal)
        start(lambda achieved, goal, info: achieved - goal)
        with pytest.raises(rl.UsageError, match=r"(?s)compute_reward: was <code .*resume_despite=\['code'\]"):
            start(lambda achieved, goal, info: goal - achieved)
        start(lambda achieved, goal, info: goal - achieved, resume_despite="code")
