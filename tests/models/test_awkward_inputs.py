"""Inputs that have broken other libraries."""

import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from model_tasks import Sampled, Ticks, assert_same, box_ticks, differ, idle, small

from tf2rl_offpolicy import (
    DQN,
    SAC,
    ActWrapper,
    DummyVecEnv,
    EvalCallback,
    NonFiniteError,
    VecNormalize,
    evaluate_policy,
    make_vec_env,
)


def served(model, folder, observations):
    signature = tf.saved_model.load(str(model.export(folder))).signatures["serving_default"]
    return signature(observation=tf.constant(observations))["action"].numpy()


class Offset(Sampled):
    def __init__(self):
        super().__init__(spaces.Discrete(2, start=5), spaces.Discrete(3, start=-1), length=1)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action == -1), *rest


def test_discrete_spaces_may_start_anywhere(tmp_path):
    model = small(DQN, Offset(), learning_rate=1e-2, learning_starts=50, train_freq=1).learn(300)
    assert set(model.replay_buffer.to_arrays()["action"]) == {-1, 0, 1}
    model.save(tmp_path / "model")
    observations = np.array([5, 6])
    assert model.predict(observations, deterministic=True)[0].tolist() == [-1, -1]
    assert ActWrapper.load(tmp_path / "model")(observations, stochastic=False).tolist() == [-1, -1]
    assert served(model, tmp_path / "export", observations).tolist() == [-1, -1]
    model.exploration_rate = 1.0
    assert set(model.predict(np.full(99, 5))[0]) == {-1, 0, 1}


def test_the_critic_gets_actions_between_minus_one_and_one_from_every_source():
    env = box_ticks(high=100)
    model = small(SAC, env, gradient_steps=0).learn(20)
    samples = model.replay_buffer._samples(np.arange(20))
    np.testing.assert_allclose(samples.actions, np.array(env.actions) / 50 - 1, atol=1e-6)

    model = idle(env, SAC)
    model.observe([0], [75], 0, [1], True, False)
    model.prefill(model.replay_buffer.to_arrays())
    assert model.replay_buffer.to_arrays()["action"].tolist() == [[75], [75]]
    assert model.replay_buffer.sample(20).actions.tolist() == [[0.5]] * 20


@pytest.mark.parametrize("bound", [np.inf, 3.4e38])
def test_unbounded_actions_are_refused_by_dimension(bound):
    space = spaces.Box(np.float32([0, -bound]), np.float32([1, bound]))
    with pytest.raises(ValueError, match="dimension 1"):
        SAC("MlpPolicy", Ticks(action_space=space))


@pytest.fixture(scope="module")
def wide():
    """float64 spaces, observations up to a million, and an action that can only be 2."""
    actions = spaces.Box(np.array([0.1, 2]), np.array([0.3, 2]), dtype=np.float64)
    return small(SAC, Sampled(spaces.Box(-1e6, 1e6, (3,), np.float64), actions)).learn(40)


def test_a_dimension_without_width_gives_exactly_its_value(wide):
    assert wide.replay_buffer.to_arrays()["action"][:, 1].tolist() == [2] * 40
    assert wide.predict(np.ones((9, 3)))[0][:, 1].tolist() == [2] * 9


def test_huge_observations_give_finite_actions_losses_and_log_probabilities(wide):
    assert "log_prob_mean" in wide.get_metrics()
    assert np.isfinite(list(wide.get_metrics().values())).all()
    assert all(map(wide.action_space.contains, wide.predict(1e6 * np.vstack([np.eye(3), -np.eye(3)]))[0]))


def test_predict_agrees_on_lists_and_on_arrays_of_any_dtype(wide):
    expected = wide.predict([1, 2, 3], deterministic=True)[0]
    assert wide.action_space.contains(expected)
    for dtype in (np.float32, np.float64, np.int64):
        np.testing.assert_allclose(
            wide.predict(np.array([1, 2, 3], dtype), deterministic=True)[0], expected, atol=1e-6
        )


def test_predict_keeps_the_batch_axis_as_it_was_given():
    model = idle("CartPole-v1")
    model.exploration_rate = 1.0
    assert [model.predict(np.zeros(shape))[0].shape for shape in [(4,), (1, 4), (4, 4)]] == [(), (1,), (4,)]
    with pytest.raises(ValueError, match=r"shape \(5,\)"):
        model.predict(np.zeros(5))
    with pytest.raises(ValueError, match="first item"):
        model.predict(gym.make("CartPole-v1").reset())
    with pytest.raises(ValueError, match="by keyword"):
        model.predict(np.zeros(4), True)


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_every_row_from_a_gymnasium_vector_env_is_a_real_transition(mode):
    env = gym.vector.SyncVectorEnv([lambda: Ticks(3), lambda: Ticks(5, truncate=True)], autoreset_mode=mode)
    model = small(DQN, env, gradient_steps=0).learn(60)
    stored = model.replay_buffer.to_arrays()
    np.testing.assert_array_equal(stored["next_observation"], stored["observation"] + 1)
    assert len(stored["reward"]) == model.num_timesteps == sum(len(each.actions) for each in env.envs)
    assert set(stored["next_observation"][stored["terminated"], 0]) == {3}
    assert set(stored["next_observation"][stored["truncated"], 0]) == {5}
    assert {(episode["r"], episode["l"]) for episode in model.ep_info_buffer} == {(3, 3), (5, 5)}


def far_from_zero():
    return Sampled(spaces.Box(983, 1017, (2,)), spaces.Box(0, 50, (1,)))


@pytest.mark.parametrize("normalised_evaluation", [True, False])
def test_normalisation_travels_with_the_best_model_and_the_export(tmp_path, normalised_evaluation):
    env, other = VecNormalize(make_vec_env(far_from_zero)), make_vec_env(far_from_zero)
    other = VecNormalize(other) if normalised_evaluation else other
    evaluation = EvalCallback(other, eval_freq=41, best_model_save_path=tmp_path, verbose=0)
    model = small(SAC, env, train_freq=4).learn(41, evaluation)
    raw, statistics = np.float32([[990, 1000], [1010, 1005]]), env.obs_rms.get_state()

    expected = model.predict(env.normalize_obs(raw), deterministic=True)[0]
    assert 0 < expected.min() < expected.max() < 50
    best = SAC.load(tmp_path / "best_model")
    np.testing.assert_allclose(
        best.predict(env.normalize_obs(raw), deterministic=True)[0], expected, atol=1e-4
    )
    np.testing.assert_allclose(best.act(raw, stochastic=False), expected, atol=1e-4)
    np.testing.assert_allclose(
        served(best if normalised_evaluation else model, tmp_path, raw), expected, atol=1e-4
    )
    scores = []
    for each, vector in ((model, env), (best, make_vec_env(far_from_zero))):
        vector.seed(0)
        scores.append(evaluate_policy(each, vector, 2)[0])
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    assert_same(env.obs_rms.get_state(), statistics)
    assert env.training


class Poisoned(Ticks):
    def __init__(self, field):
        super().__init__()
        self.field = field

    def step(self, action):
        result = list(super().step(action))
        if len(self.actions) == 37:
            result[self.field == "reward"] *= np.nan
        return tuple(result)


@pytest.mark.filterwarnings("ignore::tf2rl_offpolicy.InexactResumeWarning")
@pytest.mark.parametrize("field", ["observation", "reward"])
def test_a_nan_from_the_env_is_named_and_spoils_nothing(field, tmp_path):
    def make():
        return idle(VecNormalize(DummyVecEnv([lambda: Poisoned(field)])))

    model, sound = make(), make().learn(36)
    with pytest.raises(NonFiniteError, match=f"step 37, the {field}"):
        model.learn(50, checkpoint_path=tmp_path, checkpoint_freq=10)
    assert_same(model.replay_buffer.to_arrays(), sound.replay_buffer.to_arrays())
    for name in ("obs_rms", "ret_rms"):
        assert_same(*(getattr(each.env, name).get_state() for each in (model, sound)))
    resumed = make().learn(50, checkpoint_path=tmp_path, checkpoint_freq=10)
    assert (resumed.num_timesteps, len(resumed.env.envs[0].unwrapped.actions)) == (50, 20)


ELSEWHERE = """
import sys, warnings
import numpy as np
from tf2rl_offpolicy import DQN, SAC, ActWrapper

warnings.simplefilter("ignore")
observations = np.arange(20.0)[:, None]
models = {cls.__name__: cls.load(cls.__name__) for cls in (DQN, SAC)}
results = {name: model.predict(observations, deterministic=True)[0] for name, model in models.items()}
results.update({f"{name} act": ActWrapper.load(f"{name}.act")(observations, False) for name in models})
assert "model_tasks" not in sys.modules
np.savez("actions", **results)

settings = {"seed": 0, "batch_size": 8, "learning_starts": 10, "policy_kwargs": {"net_arch": [8]}}
model = SAC("MlpPolicy", "Pendulum-v1", **settings, jit_compile=False)
np.savez("seeded", **model.learn(30).get_parameters(), actions=model.replay_buffer.to_arrays()["action"])
"""


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """What another process, which cannot import the envs, makes of saved models and of a seed."""
    folder, recorded = tmp_path_factory.mktemp("elsewhere"), {}
    for cls, env in ((DQN, Ticks()), (SAC, box_ticks())):
        env.lock = threading.Lock()
        model = small(cls, env, learning_rate=lambda progress, env=env: 1e-2 * progress).learn(20)
        model.save(folder / cls.__name__)
        model.act.save(folder / f"{cls.__name__}.act")
        recorded[cls.__name__] = model.predict(np.arange(20.0)[:, None], deterministic=True)[0]
    subprocess.run([sys.executable, "-c", ELSEWHERE], cwd=folder, check=True)
    return Path(folder), recorded


def test_saved_models_act_alike_where_their_env_and_schedule_are_unknown(elsewhere):
    folder, recorded = elsewhere
    with np.load(folder / "actions.npz") as found:
        for name, actions in recorded.items():
            np.testing.assert_array_equal(found[name], actions)
            np.testing.assert_allclose(found[f"{name} act"], actions, atol=1e-6)


def test_one_seed_gives_one_run_in_any_process_and_another_seed_another(elsewhere):
    def run(seed, steps):
        model = small(SAC, "Pendulum-v1", seed=seed).learn(steps)
        return {**model.get_parameters(), "actions": model.replay_buffer.to_arrays()["action"]}

    with np.load(elsewhere[0] / "seeded.npz") as theirs:
        assert_same(run(0, 30), dict(theirs))
    first, second = run(0, 5), run(1, 5)
    assert (first.pop("actions") != second.pop("actions")).all()
    assert differ(first, second)
