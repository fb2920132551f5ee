"""Between bursts of updates NumPy chooses the actions, and always from the current weights."""

import gymnasium as gym
import numpy as np
import pytest

from tf2rl_offpolicy import DQN, SAC, TD3, BaseCallback, NormalActionNoise, make_vec_env
from tf2rl_offpolicy.training import _learner

SMALL = {
    **{"policy_kwargs": {"net_arch": [8]}, "batch_size": 8, "buffer_size": 100, "learning_starts": 10},
    **{"train_freq": 4, "learning_rate": 0.03, "seed": 0},
}
GREEDY = {"exploration_initial_eps": 0.0, "exploration_final_eps": 0.0}
MODELS = {
    "noisy dqn": lambda: DQN("MlpPolicy", make_vec_env("CartPole-v1", 2), noisy=True, **GREEDY, **SMALL),
    "sac": lambda: SAC("MlpPolicy", "Pendulum-v1", **SMALL),
    "sac with gsde": lambda: SAC("MlpPolicy", make_vec_env("Pendulum-v1", 3), use_sde=True, **SMALL),
    "td3": lambda: TD3("MlpPolicy", "Pendulum-v1", action_noise=NormalActionNoise(0, 0.1), **SMALL),
}


def actions(model):
    return model.replay_buffer.to_arrays()["action"]


@pytest.mark.parametrize("name", MODELS)
def test_numpy_plays_as_the_compiled_step_does(name, monkeypatch):
    model = MODELS[name]().learn(60)
    assert [envs for _, _, envs, _ in model.trainer.run.learner._programs] == [0]
    monkeypatch.setattr(_learner, "numpy_act", lambda algorithm, envs: None)
    np.testing.assert_allclose(actions(model), actions(MODELS[name]().learn(60)), atol=1e-4)


def prefer(model, action):
    model.q_net.weights[-1].assign(100 * np.eye(2, dtype=np.float32)[action])


def test_weights_that_a_callback_assigns_act_in_the_next_step():
    class Alternate(BaseCallback):
        def _on_step(self):
            prefer(self.model, self.num_timesteps % 2)
            return True

    model = DQN("MlpPolicy", gym.make("CartPole-v1"), **GREEDY, **SMALL).learn(30, callback=Alternate())
    assert actions(model)[10:].tolist() == [0, 1] * 10


def test_weights_that_are_assigned_between_runs_act_at_once():
    model = DQN("MlpPolicy", "CartPole-v1", **GREEDY, **{**SMALL, "train_freq": 50, "learning_starts": 0})
    for action in (1, 0, 1):
        prefer(model, action)
        model.learn(3, reset_num_timesteps=False)
    assert actions(model).tolist() == [1, 1, 1, 0, 0, 0, 1, 1, 1]
