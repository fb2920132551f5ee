"""What every algorithm must do."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from model_tasks import ALGORITHMS, CUES, Cue, assert_same, differ, saved, small

from tf2rl_offpolicy import DDPG, DQN, SAC, TD3, ActWrapper, make_vec_env
from tf2rl_offpolicy.networks import _calls

QUICK = {
    "learning_rate": 3e-3,
    "batch_size": 32,
    "learning_starts": 200,
    "policy_kwargs": {"net_arch": [32, 32]},
}


def assert_solved(model, observations):
    actions, state = model.predict(observations, deterministic=True)
    assert state is None
    if isinstance(model, DQN):
        assert actions.tolist() == [0, 2]
    else:
        np.testing.assert_allclose(actions, [[2.5], [7.5]], atol=1.0)


@pytest.fixture(scope="module", params=ALGORITHMS)
def trained(request):
    cls, settings = ALGORITHMS[request.param]
    compiled = request.param == "DQN"  # XLA takes seconds for each of the others, and again after each load.
    return small(cls, Cue(discrete=cls is DQN), **settings, **QUICK, jit_compile=compiled).learn(1200)


def test_it_learns_a_tiny_task(trained):
    assert_solved(trained, CUES)


def test_its_q_values_are_the_rewards_of_one_step_episodes(trained):
    if isinstance(trained, DQN):
        np.testing.assert_allclose(trained.q_values(CUES), [[0, -1, -1], [-1, -1, 0]], atol=0.1)
        assert trained.q_values(CUES[1], 2) == pytest.approx(0, abs=0.1)
    else:
        np.testing.assert_allclose(trained.q_values(CUES, [[5.0], [2.5]]), [-1, -2], atol=0.3)


def test_it_traces_nothing_again(trained, monkeypatch):
    trained.predict(CUES, deterministic=True), trained.predict(CUES)
    traces, trace = [], _calls.trace
    monkeypatch.setattr(_calls, "trace", lambda *args: traces.append(args) or trace(*args))
    updates = trained.n_updates
    trained.learning_rate = 1e-3
    trained.learn(50, reset_num_timesteps=False)
    for count in (1, 3, 7):
        trained.predict(np.ones((count, 1)), deterministic=True), trained.predict(np.ones((count, 1)))
    assert (traces, trained.n_updates) == ([], updates + 50)


def test_a_loaded_one_acts_alike_and_trains_on_with_its_optimisers(trained):
    file = saved(trained, include=["replay_buffer"])
    loaded = type(trained).load(file)
    assert_same(loaded.get_parameters(), trained.get_parameters())
    assert loaded.num_timesteps == trained.num_timesteps
    greedy = trained.predict(CUES, deterministic=True)[0]
    np.testing.assert_array_equal(loaded.predict(CUES, deterministic=True)[0], greedy)
    np.testing.assert_allclose(ActWrapper.load(file)(CUES, stochastic=False), greedy, atol=1e-6)

    before = trained.get_parameters()
    for model in (trained, loaded):  # Adam's moments, the update count and the streams all enter into this.
        model.train(5)
    assert differ(before, trained.get_parameters())
    assert_same(loaded.get_parameters(), trained.get_parameters())


def test_its_export_acts_as_it_does(trained, tmp_path):
    folder = trained.export(tmp_path)
    assert folder == tmp_path / "1"
    observations = np.linspace(-1, 1, 7, dtype=np.float32)[:, None]
    served = tf.saved_model.load(str(folder)).signatures["serving_default"](observation=observations)
    np.testing.assert_allclose(
        served["action"], trained.predict(observations, deterministic=True)[0], atol=1e-5
    )


@pytest.mark.parametrize("name", ALGORITHMS)
def test_it_learns_with_priorities_n_steps_dict_observations_and_several_envs_together(name):
    cls, settings = ALGORITHMS[name]
    env = make_vec_env(lambda: Cue(discrete=cls is DQN, keyed=True, length=3), 3)
    settings = {**settings, **QUICK, "gamma": 0.5, "prioritized_replay": True, "n_steps": 2}
    model = small(cls, env, "MultiInputPolicy", **settings).learn(2400)
    assert (model.num_timesteps, model.replay_buffer.size()) == (2400, 2400)
    assert np.ptp(model.replay_buffer.sample(64, beta=1.0).weights) > 0
    assert_solved(model, {"cue": CUES, "other": np.array([1, 0])})


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("DQN", {"train_freq": 2, "gradient_steps": 3, "prioritized_replay": True, "n_steps": 2}),
        ("SAC", {"jit_compile": True}),
        ("gSDE SAC", {"train_freq": 4}),
        ("TD3", {}),
    ],
)
def test_your_own_loop_gives_the_weights_of_learn_bit_for_bit(name, more):
    cls, settings = ALGORITHMS[name]
    settings, env = {**settings, **more}, gym.wrappers.TimeLimit(Cue(cls is DQN, length=9), 7)
    learned = small(cls, env, **settings).learn(60)

    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    model = small(cls, None, **spaces, **settings, schedule_timesteps=60)
    observation, _ = env.reset(seed=0)
    for _ in range(60):
        action = model.explore(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        model.observe(observation, action, reward, following, terminated, truncated)
        model.update()
        observation = env.reset()[0] if terminated or truncated else following
    assert model.n_updates == learned.n_updates > 0
    assert_same(model.get_parameters(), learned.get_parameters())


@pytest.mark.parametrize(
    ("cls", "expected", "layers"),
    [
        (DQN, {"learning_rate": 1e-4, "batch_size": 32, "tau": 1.0, "train_freq": 4}, [64, 64]),
        (
            SAC,
            {"learning_rate": 3e-4, "batch_size": 256, "ent_coef": "auto", "target_entropy": -1},
            [256, 256],
        ),
        (TD3, {"learning_rate": 1e-3, "policy_delay": 2, "target_policy_noise": 0.2}, [400, 300]),
        (DDPG, {"learning_rate": 1e-3, "tau": 0.005, "policy_delay": 1, "action_noise": None}, [400, 300]),
    ],
)
def test_the_defaults_are_those_of_stable_baselines3(cls, expected, layers):
    model = cls("MlpPolicy", Cue(discrete=cls is DQN))
    expected = {**expected, "buffer_size": 1_000_000, "learning_starts": 100, "gamma": 0.99, "n_steps": 1}
    assert {name: getattr(model, name) for name in expected} == expected
    assert [weight.shape[1] for weight in model.policy.weights[:4:2]] == layers
