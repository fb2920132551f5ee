"""The settings that several algorithms have, and actors and critics of the user's own."""

import math

import keras
import numpy as np
import pytest
from gymnasium import spaces
from hand_made import ONE, gradients, linear, put, update

from tf2rl_offpolicy import DDPG, DQN, SAC, TD3, DummyVecEnv, VecNormalize
from tf2rl_offpolicy.envs._maze import PointMaze


def test_sac_clips_its_target():
    metrics, _ = update(
        linear(SAC, ent_coef=0, target_clip=(-2, 0)), action=[[0.0]], reward=[-9], discount=[0]
    )
    assert metrics["q_target_mean"] == -2


def test_dqn_clips_its_target_and_each_component_of_its_gradient():
    model = linear(DQN, spaces.Discrete(2), target_clip=(-0.5, 0), gradient_clip_value=0.125)
    assert update(model, action=[0], reward=[-9], discount=[0])[1] == [0.5]
    assert gradients(model, "q_net")[1] == pytest.approx([0.125, 0])


@pytest.mark.parametrize(("settings", "loss"), [({"action_l2": 2}, -0.5), ({"policy_opt_noise": 0.2}, -1.4)])
def test_sacs_actor_has_an_action_cost_and_noise(settings, loss):
    model = linear(SAC, ent_coef=0, **settings)
    put(model, actor__1__bias=[math.atanh(0.5), 0], critic__0__kernel=[0, 2, 0, 2])
    metrics, _ = update(model, action=[[0.0]], reward=[0], discount=[0], actor_noise=1)
    assert metrics["actor_loss"] == pytest.approx(loss, abs=1e-5)


def actor(input_shape, outputs):
    return keras.Sequential([keras.Input(input_shape), keras.layers.Dense(outputs)])


def critic(input_shape, action_size):
    inputs = [keras.Input(input_shape), keras.Input((action_size,))]
    return keras.Model(inputs, keras.layers.Dense(3)(keras.layers.Concatenate()(inputs)))


def test_each_column_of_your_own_critic_is_a_critic():
    model = linear(TD3, policy_kwargs={"net_arch": None, "actor": actor, "critic": critic})
    put(model, critic_target__1__bias=[5, 2, 7], critic__1__bias=[1, 2, 4])
    metrics, _ = update(model, action=[[0.0]], reward=[0], discount=[1])
    assert metrics["critic_loss"] == 1 + 0 + 4


@pytest.mark.filterwarnings("ignore:The structure of")
@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (DDPG, {"policy_kwargs": {"actor": lambda shape, outputs: actor(shape, 5)}}, r"Dense\(1\)"),
        (DDPG, {"policy_kwargs": {"critic": lambda shape, size: actor(shape, 1)}}, "and an action"),
        (DDPG, {"policy_kwargs": {"critic": critic, "n_critics": 2}}, "n_critics has no effect"),
        (
            DDPG,
            {"policy_kwargs": {"actor": actor, "critic": critic, "net_arch": [4]}},
            "net_arch has no effect",
        ),
        (DDPG, {"varied_action_noise": True}, "unless action_noise"),
        (SAC, {"policy_kwargs": {"actor": actor, "critic": critic}, "use_sde": True}, "use_sde"),
        (SAC, {"action_space": spaces.Discrete(2), "action_l2": 1}, "needs a Box"),
    ],
)
def test_what_would_have_no_effect_is_refused(kind, settings, message):
    with pytest.raises(ValueError, match=message):
        kind("MlpPolicy", **{"observation_space": ONE, "action_space": ONE, **settings})


def test_raw_observations_are_clipped_before_they_are_standardised(tmp_path):
    env = VecNormalize(DummyVecEnv([PointMaze]), clip_raw_obs=2)
    observation = env.reset()
    assert env.obs_rms["desired_goal"].mean == pytest.approx([2, 2], abs=1e-3)
    env.save(tmp_path / "statistics")
    loaded = VecNormalize.load(tmp_path / "statistics", DummyVecEnv([PointMaze]))
    np.testing.assert_equal(loaded.normalize_obs(env.get_original_obs()), observation)
