"""What every algorithm must do."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from model_tasks import ALGORITHMS, CUES, DISCRETE, Cue, assert_same, differ, one_of_each, saved
from resumable_runs import At, learn, outcome

from tf2rl_offpolicy import DDPG, DQN, SAC, TD3, TQC, ActWrapper, CrossQ, make_vec_env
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
    if isinstance(model.action_space, gym.spaces.Discrete):
        assert actions.tolist() == [0, 2]
    else:
        np.testing.assert_allclose(actions, [[2.5], [7.5]], atol=1.0)


@pytest.fixture(scope="module", params=ALGORITHMS)
def trained(request):
    compiled = request.param == "DQN"  # XLA takes seconds for each of the others, and again after each load.
    return one_of_each(request.param, Cue(request.param in DISCRETE), **QUICK, jit_compile=compiled).learn(
        1200
    )


def test_it_learns_a_tiny_task(trained):
    assert_solved(trained, CUES)


def test_its_q_values_are_the_rewards_of_one_step_episodes(trained):
    if isinstance(trained.action_space, gym.spaces.Discrete):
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
    env = make_vec_env(lambda: Cue(name in DISCRETE, keyed=True, length=3), 3)
    settings = {**QUICK, "gamma": 0.5, "prioritized_replay": True, "n_steps": 2}
    model = one_of_each(name, env, "MultiInputPolicy", **settings).learn(2400)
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
    env = gym.wrappers.TimeLimit(Cue(name in DISCRETE, length=9), 7)
    learned = one_of_each(name, env, **more).learn(60)

    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    model = one_of_each(name, None, **spaces, **more, schedule_timesteps=60)
    observation, _ = env.reset(seed=0)
    for _ in range(60):
        action = model.explore(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        model.observe(observation, action, reward, following, terminated, truncated)
        model.update()
        observation = env.reset()[0] if terminated or truncated else following
    assert model.n_updates == learned.n_updates > 0
    assert_same(model.get_parameters(), learned.get_parameters())


@pytest.mark.filterwarnings("error::tf2rl_offpolicy.InexactResumeWarning")
@pytest.mark.parametrize("name", ["Rainbow", "discrete SAC", "TQC", "DroQ", "CrossQ"])
def test_a_run_resumed_from_a_checkpoint_ends_as_the_unbroken_one_does(name, tmp_path):
    def model():
        return one_of_each(
            name, "CartPole-v1" if name in DISCRETE else "Pendulum-v1", prioritized_replay=True
        )

    first, second, watcher = tmp_path / "first", tmp_path / "second", At()
    unbroken = learn(model(), first, At(70, lambda: bool(shutil.copytree(first, second))), total=100)
    resumed = learn(model(), second, watcher, total=100)
    assert (watcher.seen[0], resumed.n_updates) == (51, 90)
    assert outcome(resumed, second) == outcome(unbroken, first)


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
        (TQC, {"learning_rate": 3e-4, "top_quantiles_to_drop_per_net": 2, "tau": 0.005}, [256, 256]),
        (CrossQ, {"learning_rate": 1e-3, "policy_delay": 3, "batch_size": 256}, [256, 256]),
    ],
)
def test_the_defaults_are_those_of_stable_baselines3(cls, expected, layers):
    model = cls("MlpPolicy", Cue(discrete=cls is DQN))
    expected = {**expected, "buffer_size": 1_000_000, "learning_starts": 100, "gamma": 0.99, "n_steps": 1}
    assert {name: getattr(model, name) for name in expected} == expected
    assert [weight.shape[1] for weight in model.policy.weights if weight.name == "kernel"][:2] == layers
