"""What TensorBoard and the console say about a run that goes wrong."""

import numpy as np
import pytest
from gymnasium import spaces
from hand_made import ONE, linear, put
from resumable_runs import records
from serving_tools import Task, box, scalars

import tf2rl_offpolicy as rl


def paying(rewards, **options):
    """Step t pays ``rewards[t]``."""
    rewards = iter(rewards)
    return Task(ONE, reward=lambda *_: float(next(rewards)), **options)


def test_each_episodes_return_is_a_point_of_its_own(tmp_path):
    rl.DQN("MlpPolicy", paying(range(99), length=2), tensorboard_log=tmp_path).learn(7, log_interval=100)
    assert scalars(tmp_path)["rollout/episode_return"] == [(2, 1), (4, 5), (6, 9)]


def test_predicted_values_stand_beside_the_returns_that_followed(tmp_path):
    model = linear(
        rl.DQN, spaces.Discrete(3), learning_rate=0.0, learning_starts=0, gamma=0.5, jit_compile=False
    )
    put(model, q_net__1__bias=[7, 7, 7])
    model.set_env(paying([4] * 200, length=2))
    model.set_logger(rl.configure(tmp_path, ["tensorboard"]))
    found = scalars(tmp_path) if model.learn(8) else None
    assert found["value/predicted"] == [(8, 7)]
    assert found["value/earned"] == [(8, pytest.approx(5, abs=0.3))]  # First steps earn 6, and second ones 4.


@pytest.mark.parametrize("model_class", [rl.DQN, rl.SAC, rl.TQC, rl.CrossQ, rl.TD3])
def test_every_model_logs_errors_gradients_values_and_actions_in_the_envs_units(model_class, tmp_path):
    action_space = spaces.Discrete(3, start=5) if model_class is rl.DQN else box(1, low=5, high=7)
    env = paying(np.random.default_rng(0).normal(1e4, 1e3, 99), action_space=action_space, length=1)
    small = {
        "learning_starts": 16,
        "batch_size": 16,
        "jit_compile": False,
        "policy_kwargs": {"net_arch": [4]},
    }
    model_class("MlpPolicy", env, preset="auto", tensorboard_log=tmp_path, seed=0, **small).learn(64)
    last = {tag: points[-1][1] for tag, points in scalars(tmp_path).items()}
    assert 300 < last["train/td_error"] < 2e4 and 0 < last["train/grad_norm"] < 100
    assert last["value/earned"] == pytest.approx(1e4, abs=2e3)
    assert last["value/predicted"] == pytest.approx(last["train/q_mean"], abs=1e4)
    histograms = [
        each.histo for _, each in records(next(tmp_path.iterdir())) if each.tag == "rollout/actions"
    ]
    assert histograms and all(4.5 <= each.min <= each.max <= 7.5 for each in histograms)


NOISE = np.random.default_rng(0).normal(0, 1, 1000)


@pytest.mark.parametrize(
    ("means", "warnings"),
    [
        (np.repeat([0, 10, 0, 0], 250), 1),
        (np.repeat([0, 10, -5, 10, 0], 200), 2),
        (np.repeat([-3, -30], 500), 1),
        (np.repeat([0, 10, 0], [500, 480, 20]), 1),  # Just before the end.
        (np.repeat([0, 10, 0, 10], [250, 250, 20, 480]), 0),  # A brief dip.
        (np.repeat([0, 10, 6, 6], 250), 0),
        (np.zeros(1000), 0),
        (np.linspace(0, 5, 1000), 0),
    ],
)
def test_a_collapse_is_reported_once_and_noise_never(means, warnings, capsys):
    rl.DQN("MlpPolicy", paying(means + NOISE, length=1), learning_starts=2000).learn(1000)
    assert capsys.readouterr().err.count("Training has collapsed by step") == warnings


@pytest.mark.parametrize(("value", "diverged"), [(25, False), (35, True), (-35, True)])
def test_values_beyond_what_the_rewards_allow_are_reported_once(value, diverged, capsys):
    model = linear(
        rl.DQN, spaces.Discrete(3), learning_rate=0.0, gamma=0.9, train_freq=100, jit_compile=False
    )
    put(model, q_net__1__bias=[value] * 3)
    model.set_env(paying([1] * 1100))
    model.learn(1100)
    said = f"the mean predicted value is {value}, but the rewards so far add up to 10 at most"
    assert capsys.readouterr().err.count(said) == diverged
