import copy
import itertools
import re
import time

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from serving_tools import Task, batch_of, box, same_weights, scalars

from tf2rl_offpolicy import (
    BASELINES_CONFIG,
    DEEPQ_CONFIG,
    DQN,
    DeepqLearner,
    DummyVecEnv,
    PrioritizedReplayBuffer,
    UsageError,
    VecNormalize,
    mlp,
)

QUICK = {
    "max_timesteps": 60,
    "learning_starts": 10,
    "target_network_update_freq": 8,
    "batch_size": 4,
    "buffer_size": 100,
    "lr": 0.01,
    "train_freq": 1,
    "n_steps": 1,
    "gamma": 0.99,
    "keep_best": False,
    "print_freq": None,
    "jit_compile": False,
    "seed": 0,
}
OBSERVATIONS = batch_of(box(3), 50)


def make(env=None, q_func=None, callback=None, **config):
    return DeepqLearner(env or Task(), q_func or mlp([8]), {**QUICK, **config}, callback)


def weights_after(**arguments):
    learner = make(**arguments)
    learner.run()
    return learner.get_parameters()


def part(parameters, network):
    return {
        name.split("/", 1)[1]: value for name, value in parameters.items() if name.startswith(f"{network}/")
    }


class Scripted(Task):
    """Step t pays ``script(t)``, whatever the action."""

    def __init__(self, script, length=1):
        super().__init__(length=length)
        self.script, self.t = script, 0

    def step(self, action):
        observation, _, *rest = super().step(action)
        self.t += 1
        return observation, float(self.script(self.t - 1)), *rest

    def get_state(self):
        return {**super().get_state(), "t": self.t}

    def set_state(self, state):
        super().set_state(state)
        self.t = state["t"]


def test_baselines_config_gives_the_settings_of_baselines():
    expected = {
        **{"gpu_memory_fraction": 0.7, "lr": 5e-4, "max_timesteps": 1_000_000, "buffer_size": 50_000},
        **{"exploration_fraction": 0.1, "exploration_final_eps": 0.02, "train_freq": 1, "batch_size": 32},
        **{"print_freq": 100, "checkpoint_freq": 10_000, "checkpoint_path": None, "learning_starts": 1000},
        **{"gamma": 0.99, "target_network_update_freq": 500, "prioritized_replay": False},
        **{"prioritized_replay_alpha": 0.6, "prioritized_replay_beta0": 0.4, "param_noise": False},
        **{"prioritized_replay_beta_iters": None, "prioritized_replay_eps": 1e-6, "double_q": True},
    }
    expected.update(lr_decay=False, gradient_steps=1, n_steps=1, prioritized_replay_weights="buffer_max")
    expected.update(scale_observations=False, scale_rewards=False, keep_best=False)
    assert DeepqLearner("CartPole-v1", mlp(), BASELINES_CONFIG).config.items() >= expected.items()
    assert DeepqLearner("CartPole-v1", mlp()).config == DEEPQ_CONFIG


@pytest.mark.parametrize("start", [{}, DEEPQ_CONFIG], ids=["alone", "in a copy of the defaults"])
@pytest.mark.parametrize(
    ("given", "updates", "last_rate"),
    [
        ({}, 8 * 4, 0.01 * DEEPQ_CONFIG["lr"]),
        ({"lr": 0.5, "train_freq": 4}, 16, 0.5),
        ({"lr": 0.5, "lr_decay": True, "train_freq": 32, "gradient_steps": 3}, 3 * 2, 0.005),
        ({"lr": lambda progress: 0.25, "gradient_steps": 1}, 4, 0.25),
    ],
)
def test_a_given_rate_stays_and_a_given_train_freq_means_one_update(
    start, given, updates, last_rate, tmp_path
):
    short = {"max_timesteps": 66, "learning_starts": 0, "jit_compile": False, "tensorboard_log": tmp_path}
    learner = DeepqLearner(Task(), mlp(), {**start, **short, **given})
    learner.run()
    found = scalars(tmp_path)
    assert found["train/n_updates"][-1] == (66, updates)
    assert found["train/learning_rate"][-1] == (66, pytest.approx(last_rate))
    assert DeepqLearner(Task(), mlp(), learner.config).config == learner.config


def test_pictures_keep_the_rate_and_the_batches_of_baselines():
    env = Task(box(8, 8, 1, low=0, high=255, dtype=np.uint8))
    found = DeepqLearner(env, mlp(), {**DEEPQ_CONFIG, "batch_size": 16}).config
    expected = {"lr": 5e-4, "lr_decay": False, "buffer_size": 50_000, "train_freq": 1, "gradient_steps": 1}
    assert found.items() >= {**expected, "batch_size": 16}.items()


def test_neither_the_defaults_nor_the_callers_config_change():
    defaults, given = copy.deepcopy(DEEPQ_CONFIG), {"prioritized_replay": True, "max_timesteps": 5}
    learner = DeepqLearner(Task(), mlp(), given)
    learner.run()
    assert defaults == DEEPQ_CONFIG
    assert given == {"prioritized_replay": True, "max_timesteps": 5}
    assert learner.config == defaults | given


@pytest.fixture(scope="module")
def usual():
    weights = weights_after(prioritized_replay=True)
    assert same_weights(weights, weights_after(prioritized_replay=True))
    return weights


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("lr", 0.02), ("max_timesteps", 61), ("buffer_size", 20), ("exploration_fraction", 0.9)),
        *(("exploration_final_eps", 0.5), ("train_freq", 2), ("batch_size", 5), ("learning_starts", 11)),
        *(("gamma", 0.5), ("target_network_update_freq", 9), ("prioritized_replay", False)),
        *(("prioritized_replay_alpha", 1.0), ("prioritized_replay_beta0", 0.9), ("param_noise", True)),
        *(("prioritized_replay_beta_iters", 20), ("prioritized_replay_eps", 1.0), ("double_q", False)),
        *(("n_steps", 3), ("seed", 1), ("precision", "bfloat16"), ("lr_decay", True), ("keep_best", True)),
        *(("gradient_steps", 2), ("prioritized_replay_weights", "buffer_max")),
        *(("scale_observations", False), ("scale_rewards", False)),
    ],
)
def test_each_setting_changes_what_is_learned(usual, key, value):
    found = weights_after(**{"prioritized_replay": True, key: value})
    assert not same_weights(part(found, "q_net"), part(usual, "q_net"))


def test_the_gpu_memory_fraction_reaches_tensorflow_where_there_is_a_gpu(monkeypatch):
    shares, session = [], tf.compat.v1.Session

    def note(graph, config):
        shares.append(config.gpu_options.per_process_gpu_memory_fraction)
        return session(graph=graph)

    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [kind])
    monkeypatch.setattr(tf.compat.v1, "Session", note)
    make(gpu_memory_fraction=0.25)
    assert shares == [0.25]


def test_tensorboard_gets_returns_losses_and_epsilon_and_the_progress_bar_shows(tmp_path, capsys):
    make(Scripted(lambda t: 2, length=5), tensorboard_log=tmp_path, progress_bar=True).run()
    found = scalars(tmp_path)
    assert found["rollout/ep_rew_mean"] == [(20, 10), (40, 10), (60, 10)]
    assert found["rollout/exploration_rate"][-1][1] == pytest.approx(0.02)
    assert {"train/loss", "train/q_mean", "time/fps"} <= found.keys()
    assert "60/60 steps" in capsys.readouterr().err


def test_updates_and_target_copies_fall_on_the_exact_steps():
    seen = []
    learner = make(
        callback=lambda known, _: seen.append(known["self"].get_parameters()),
        **{"max_timesteps": 25, "learning_starts": 6, "train_freq": 3, "target_network_update_freq": 4},
    )
    learner.run()
    seen.append(learner.get_parameters())

    def changes(network):
        pairs = itertools.pairwise(part(each, network) for each in seen)
        return [t for t, (before, after) in enumerate(pairs) if not same_weights(before, after)]

    assert changes("q_net") == [9, 12, 15, 18, 21, 24]
    assert changes("q_net_target") == [12, 16, 20, 24]  # The copy at step 8 changes nothing.
    for t in (12, 16, 20, 24):
        assert same_weights(part(seen[t + 1], "q_net"), part(seen[t + 1], "q_net_target"))


def test_a_wrapper_that_the_callback_holds_shows_each_update_at_the_next_step():
    seen = []
    learner = make(callback=lambda *_: seen.append(act.get_state()["weights"][0]), max_timesteps=15)
    act = learner.act
    learner.run()
    assert [t for t, pair in enumerate(itertools.pairwise(seen)) if not np.array_equal(*pair)] == [11, 12, 13]


def test_the_callback_comes_before_each_action_and_a_truthy_result_stops_training():
    env, seen = Scripted(lambda t: t + 1, length=2), []

    def callback(known, names):
        assert known["self"] is learner
        assert isinstance(names, dict)
        assert np.array_equal(known["obs"], env.shown)
        seen.append((known["t"], len(env.actions), list(known["episode_rewards"]), learner.num_episodes))
        return "enough" if known["t"] == 3 else 0

    learner = make(env, callback=callback)
    assert learner.run() is learner.act
    assert seen == [(0, 0, [0], 1), (1, 1, [1], 1), (2, 2, [3, 0], 2), (3, 3, [3, 3], 2)]
    assert learner.t == len(learner.replay_buffer) == 3


def test_watching_or_stopping_and_running_on_leaves_the_weights_as_they_were(usual):
    stops = iter([False] * 33 + [True])
    learner = make(prioritized_replay=True, callback=lambda *_: next(stops, False))
    learner.run()
    assert learner.t == 33
    learner.run()
    assert same_weights(learner.get_parameters(), usual)


@pytest.mark.parametrize("truncate", [False, True])
def test_a_time_limit_is_not_stored_as_terminal(truncate):
    learner = make(Task(length=2, truncate=truncate), max_timesteps=4)
    learner.run()
    assert learner.replay_buffer.to_arrays()["terminated"].tolist() == [False, not truncate] * 2


def test_an_error_in_the_training_step_is_raised_and_replay_is_kept():
    def schedule(progress):
        if learner.t == 20:
            raise RuntimeError("out of coffee")
        return 0.01

    learner = make(lr=schedule)
    with pytest.raises(RuntimeError, match="out of coffee"):
        learner.run()
    assert len(learner.replay_buffer) == 20


def test_the_schedules_span_the_configured_steps():
    learner = make(max_timesteps=1000, exploration_fraction=0.2, exploration_final_eps=0.1)
    assert [learner.exploration.value(t) for t in (0, 100, 200, 900)] == pytest.approx([1, 0.55, 0.1, 0.1])
    assert learner.beta_schedule is None
    assert make(prioritized_replay=True).beta_schedule.value(30) == pytest.approx(0.9)
    quick = make(prioritized_replay=True, prioritized_replay_beta_iters=10, prioritized_replay_beta0=0)
    assert [quick.beta_schedule.value(t) for t in (5, 30)] == [0.5, 1]


def test_the_mean_covers_the_last_hundred_episodes_up_to_the_one_that_just_ended():
    means = []
    learner = make(
        Scripted(lambda t: t / 3),
        callback=lambda known, _: means.append(known["self"].calc_mean_100ep_reward()),
        **{"max_timesteps": 103, "learning_starts": 1000},
    )
    learner.run()
    assert means[:4] == [None, 0, 0.2, 0.3]
    assert means[100:] == [16.5, 16.8, 17.2]


def test_the_progress_table_shows_the_run_and_the_time_that_remains(capsys, monkeypatch):
    env = Scripted(lambda t: t, length=2)
    learner = make(env, max_timesteps=20, print_freq=3, exploration_fraction=1, exploration_final_eps=0)
    monkeypatch.setattr(time, "perf_counter", lambda: 10.0 * env.t)
    assert learner.estimate_time_remaining() == "Unknown"
    learner.run()
    rows = re.findall(r"^\| (.*?) +\| (.*?) *\|$", capsys.readouterr().out, re.MULTILINE)
    assert [value for key, value in rows if key == "steps - total"] == ["6", "12", "18"]
    assert dict(rows[:10]) == {
        "% time spent exploring": "70",
        "reward - current": "9",
        "reward - mean": "5",
        "reward - saved": "none",
        "episode # - current": "3",
        "episode # - saved": "none",
        "steps - total": "6",
        "steps - episode": "2",
        "time - ep duration": "20.00 seconds",
        "time - remaining": "2.33 minutes",
    }


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.5, "49.50 seconds"), (10, "16.50 minutes"), (100, "2.75 hours"), (1e4, "11.46 days")],
)
def test_remaining_time_is_steps_over_rate_in_a_fitting_unit(monkeypatch, seconds, text):
    env = Scripted(int)
    learner = make(env, callback=lambda known, _: known["t"] == 1, max_timesteps=100)
    monkeypatch.setattr(time, "perf_counter", lambda: seconds * env.t)
    learner.run()
    assert learner.estimate_time_remaining() == text


def test_resuming_with_other_settings_is_refused(tmp_path):
    make(checkpoint_path=tmp_path, max_timesteps=5).run()
    with pytest.raises(UsageError, match=r"gamma: was 0\.99, is now 0\.9"):
        make(checkpoint_path=tmp_path, max_timesteps=5, gamma=0.9).run()


def linear():
    return keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])


class Compiled(keras.Model):
    def __init__(self):
        super().__init__()
        self.head = keras.layers.Dense(2, use_bias=False)

    @tf.function
    def call(self, x):
        return self.head(x)


class CompiledParent(Compiled):
    def call(self, x):
        return super().call(x)


@pytest.mark.parametrize("kind", [linear, Compiled, CompiledParent])
@pytest.mark.parametrize(("double_q", "target"), [(True, 2.98), (False, 5.95)])
def test_train_returns_the_td_errors_against_the_target_that_update_target_set(kind, double_q, target):
    network = kind()
    learner = make(Task(box(2), gym.spaces.Discrete(2)), network, double_q=double_q)
    network.set_weights([np.float32([[0, 0], [5, 2]])])
    learner.update_target()
    network.set_weights([np.float32([[0.5, 0], [1, 3]])])
    assert learner.debug["q_values"](np.eye(2)).tolist() == [[0.5, 0], [1, 3]]
    errors = learner.train([[1, 0]] * 2, [0, 1], [1, 1], [[0, 1]] * 2, [False, True], [1, 0])
    np.testing.assert_allclose(errors, [0.5 - target, -1], atol=1e-5)
    # Adam's first step is the learning rate, and the second sample has no weight.
    np.testing.assert_allclose(network.get_weights()[0], [[0.51, 0], [1, 3]], atol=1e-6)


def test_train_and_the_callback_use_raw_observations_under_a_normaliser():
    inner, seen = Task(box(3, low=990, high=1010)), []
    env = VecNormalize(DummyVecEnv([lambda: inner]), norm_reward=False)
    learner = make(env, callback=lambda known, _: seen.append(known["obs"]), max_timesteps=9)
    learner.run()
    assert np.min(seen) >= 990
    expected = learner.debug["q_values"](seen[:2])[:, 0]
    np.testing.assert_allclose(learner.train(seen[:2], [0, 0], [0, 0], seen[:2], [1, 1]), expected, atol=1e-5)


def test_train_refuses_a_bad_batch_before_it_can_spoil_the_weights():
    learner, rows = make(), OBSERVATIONS[:2]
    before = learner.get_parameters()
    with pytest.raises(UsageError, match="one entry per transition"):
        learner.train(rows, [0, 1], [0], rows, [0, 0])
    with pytest.raises(UsageError, match="must be finite"):
        learner.train(rows, [0, 1], [0, np.nan], rows, [0, 0])
    with pytest.raises(UsageError, match="outside the action space"):
        learner.train(rows, [0, 3], [0, 0], rows, [0, 0])
    assert same_weights(learner.get_parameters(), before)


def test_make_replay_buffer_starts_an_empty_one_of_the_configured_kind():
    learner = make(prioritized_replay=True, prioritized_replay_alpha=0.3, max_timesteps=5)
    learner.run()
    buffer = learner.make_replay_buffer()
    assert buffer is learner.replay_buffer
    assert (type(buffer), buffer.alpha, buffer.buffer_size, len(buffer)) == (
        PrioritizedReplayBuffer,
        0.3,
        100,
        0,
    )


def test_the_users_own_model_always_shows_the_current_weights():
    network, seen = keras.Sequential([keras.layers.Dense(4), keras.layers.Dense(3)]), []

    def compare(known, _):
        seen.append(network(OBSERVATIONS[:2]).numpy())  # Before anything is asked of the learner.
        np.testing.assert_allclose(seen[-1], known["self"].debug["q_values"](OBSERVATIONS[:2]), atol=1e-6)

    learner = make(q_func=network, callback=compare, max_timesteps=20, jit_compile=True)
    learner.run()
    compare({"self": learner}, None)
    assert [t for t, pair in enumerate(itertools.pairwise(seen)) if not np.array_equal(*pair)] == [
        *range(11, 20)
    ]


@pytest.mark.parametrize("extra", [{}, {"prioritized_replay": True, "n_steps": 2}, {"param_noise": True}])
def test_it_learns_to_pick_the_largest_of_three_numbers(extra):
    env = Task(reward=lambda observation, action: float(observation[action]))
    config = {"max_timesteps": 1000, "buffer_size": 1000, "batch_size": 32, "gamma": 0.5, "lr": 3e-3}
    act = make(env, mlp([16]), exploration_fraction=0.5, **config, **extra).run()
    chosen = OBSERVATIONS[np.arange(50), act(OBSERVATIONS, stochastic=False)]
    assert np.mean(OBSERVATIONS.max(1) - chosen) < 0.05  # Chance loses 0.5.


@pytest.mark.parametrize(
    "shared", [{}, {"prioritized_replay": True, "n_steps": 3, "train_freq": 2, "jit_compile": False}]
)
def test_equal_settings_give_the_same_bits_as_dqn(shared):
    shared = {
        "train_freq": 1,
        "learning_starts": 20,
        "buffer_size": 100,
        "batch_size": 8,
        "seed": 3,
        **shared,
    }
    learner = DeepqLearner(
        "CartPole-v1",
        mlp([8, 8]),
        {**BASELINES_CONFIG, "max_timesteps": 200, "target_network_update_freq": 30, **shared},
    )
    before = learner.get_parameters()
    learner.run()
    model = DQN(
        *("MlpPolicy", "CartPole-v1"),
        **{"learning_rate": 5e-4, "target_update_interval": 30, "exploration_final_eps": 0.02, **shared},
        prioritized_replay_weights="buffer_max" if "prioritized_replay" in shared else "batch_mean",
        **{"double_q": True, "conventions": "baselines", "policy_kwargs": {"net_arch": [8, 8]}},
    ).learn(200)
    assert same_weights(learner.get_parameters(), model.get_parameters())
    assert not same_weights(learner.get_parameters(), before)


class OldGym:
    observation_space, action_space = box(3), gym.spaces.Discrete(2)

    def reset(self):
        return np.zeros(3, np.float32)

    def step(self, action):
        return self.reset(), 0.0, False, {}


class LooseVariable(Compiled):
    def __init__(self):
        super().__init__()
        self.gain = tf.Variable(1.0)


class FourValues(Task):
    def step(self, action):
        return *super().step(action)[:3], {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_timestep": 5}, "no setting 'max_timestep'. Did you mean 'max_timesteps'"),
        ({"gamma": 1.5}, "gamma must be a number that is at least 0 and at most 1, but is 1.5"),
        ({"lr": -1}, "lr must be"),
        ({"lr": "1e-3"}, "lr must be"),
        ({"lr": lambda progress: progress, "lr_decay": True}, "lr is a schedule already"),
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1"),
        ({"target_network_update_freq": 0}, "target_network_update_freq must be"),
        ({"gpu_memory_fraction": 2}, "gpu_memory_fraction must be"),
        ({"strict_resume": True}, "without a checkpoint_path"),
        ({"callback": "stop"}, "callback must be a function"),
        ({"env": "Pendulum-v1"}, "needs a Discrete.* action space.*Use SAC or TD3"),
        ({"env": "CartPol-v1"}, "There is no env 'CartPol-v1'"),
        ({"env": OldGym()}, "not a gymnasium.Env.*terminated, truncated"),
        ({"env": FourValues()}, "terminated, truncated"),
        ({"q_func": mlp}, r"the result of mlp\(...\)"),
        ({"q_func": "mlp"}, "q_func must be a function"),
        (
            {"q_func": lambda shape, actions: mlp()(shape, 5)},
            r"3 actions, but outputs shape \(5,\).*Dense\(3\)",
        ),
        ({"q_func": lambda inpt, actions, scope: None}, r"q_func\(input_shape, num_actions\)"),
        ({"q_func": lambda *_: LooseVariable()}, r"LooseVariable.gain is a tf.Variable.*add_weight"),
        ({"q_func": keras.Sequential([keras.layers.Dense(3, dtype="float64")])}, "float64 weight"),
        ({"q_func": linear()}, r"must take inputs of shape \(3,\)"),
        ({"q_func": keras.Sequential([keras.layers.ReLU()])}, "no trainable weights"),
    ],
)
def test_a_mistake_is_explained_before_any_training(arguments, message):
    with pytest.raises(UsageError, match=message):
        make(**{"learning_starts": 1000, "max_timesteps": 1, **arguments}).run()
