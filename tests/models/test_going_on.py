"""Version 2 of a policy: training that starts from a saved one, or that has a log beside its env."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from log_tasks import random_log
from model_tasks import CUES, Cue, Ticks, assert_same, differ, idle, small
from resumable_runs import At, fail

import tf2rl_offpolicy as rl
from tf2rl_offpolicy import CQL, DQN, IQL, SAC, TD3, ActWrapper, DeepqLearner, UsageError, mlp

V1 = Path(__file__).parents[1] / "formats" / "v1"
SCALED = {"scale_observations": "auto", "scale_rewards": "auto"}


def marked_log(steps=100):
    """Its rewards are 7, and the env's are 1."""
    return {**random_log(Ticks(), steps), "reward": np.full(steps, 7.0)}


@pytest.mark.parametrize("prioritized", [False, True])
def test_half_of_each_batch_is_from_the_log_however_long_the_run(prioritized):
    model = small(DQN, Ticks(), buffer_size=20, prioritized_replay=prioritized).learn(200, log=marked_log())
    batch, _ = model.trainer.run.replay.draw(3, 8, 1.0)
    assert batch.reward.reshape(3, 8).tolist() == [[1] * 4 + [7] * 4] * 3
    assert set(model.replay_buffer.to_arrays()["reward"]) == {1}
    model.learn(1, log=False)
    assert set(model.trainer.run.replay.draw(3, 8, 1.0)[0].reward) == {1}


def test_a_run_with_a_log_resumes_bit_for_bit_and_only_with_that_log(tmp_path):
    def learn(folder, callback, log):
        model = small(DQN, "CartPole-v1", **SCALED)
        return model.learn(120, callback, checkpoint_path=tmp_path / folder, checkpoint_freq=50, log=log)

    log = random_log(gym.make("CartPole-v1"), 100)
    with pytest.raises(RuntimeError, match="on fire"):
        learn("broken", At(80, fail), log)
    with pytest.raises(UsageError, match=r"prefill\.log"):
        learn("broken", At(), None)
    assert_same(learn("broken", At(), log).get_parameters(), learn("whole", At(), log).get_parameters())


@pytest.mark.parametrize(("cls", "discrete"), [(IQL, False), (IQL, True), (CQL, True)])
def test_a_fitted_model_goes_on_in_an_env(cls, discrete):
    model = small(cls, Cue(discrete)).fit(random_log(Cue(discrete), 100), 20)
    before = model.get_parameters()
    assert differ(model.learn(30).get_parameters(), before) and not model.trainer.about()["offline"]


def test_deepqs_policy_is_the_start_of_a_learner_and_of_a_model(tmp_path):
    config = {
        "max_timesteps": 300,
        "learning_starts": 50,
        "seed": 0,
        "jit_compile": False,
        "keep_best": False,
    }
    first = DeepqLearner(gym.make("CartPole-v1"), mlp([64, 64]), config)
    first.run().save(file := tmp_path / "v1.zip")
    seen = np.random.default_rng(0).normal(0, 0.1, (5, 4))
    values = first.debug["q_values"](seen)
    second = DeepqLearner(gym.make("CartPole-v1"), mlp([64, 64]), {**config, "seed": 1, "start_from": file})
    np.testing.assert_allclose(second.debug["q_values"](seen), values, rtol=1e-5)
    np.testing.assert_allclose(
        DQN("MlpPolicy", "CartPole-v1", start_from=file).q_values(seen), values, rtol=1e-5
    )
    second.run()
    assert not np.allclose(second.debug["q_values"](seen), values)


def test_sac_takes_over_from_iql_with_its_critics_and_no_random_warm_up(tmp_path):
    fitted = IQL("MlpPolicy", Cue(), batch_size=64, jit_compile=False, seed=0).fit(
        random_log(Cue(), 1000), 400
    )
    fitted.save(tmp_path / "iql.zip")
    model = SAC("MlpPolicy", Cue(), preset="auto", start_from=tmp_path / "iql.zip", jit_compile=False, seed=0)
    np.testing.assert_allclose(model.q_values(CUES), fitted.q_values(CUES), atol=1e-5)
    assert model.learn(200).replay_buffer.to_arrays()["reward"].mean() > -0.6  # Uniform actions earn −1.25.


@pytest.mark.parametrize("wrap", [rl.VecNormalize, lambda env: env])
def test_a_released_model_that_was_normalised_is_a_start_too(wrap):
    seen = np.random.default_rng(0).normal(0, 0.5, (5, 3))
    model = SAC("MlpPolicy", wrap(rl.make_vec_env("Pendulum-v1")), start_from=V1 / "model.zip")
    saved = ActWrapper.load(V1 / "model.zip")
    np.testing.assert_allclose(model.act(seen, stochastic=False), saved(seen, stochastic=False), atol=1e-4)


def test_a_model_loads_when_the_file_that_it_started_from_is_gone(tmp_path):
    idle(Ticks()).save(tmp_path / "v1.zip")
    model = DQN("MlpPolicy", Ticks(), start_from=tmp_path / "v1.zip")
    model.save(tmp_path / "v2.zip")
    (tmp_path / "v1.zip").unlink()
    assert_same(DQN.load(tmp_path / "v2.zip").get_parameters(), model.get_parameters())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DQN("MlpPolicy", Ticks(), start_from=V1 / "act.zip"), "its spaces are"),
        (lambda: DQN("MlpPolicy", "CartPole-v1", start_from=V1 / "act.zip"), "the same network"),
        (lambda: DQN("MlpPolicy", "CartPole-v1", start_from=V1 / "export"), "is an export"),
        (lambda: TD3("MlpPolicy", "Pendulum-v1", start_from=V1 / "model.zip"), "the same network"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(call, message):
    with pytest.raises(UsageError, match=message):
        call()
