import math

import pytest
import tensorflow as tf
from hand_made import gradients, linear, put, update

from tf2rl_offpolicy import DDPG, TD3, NormalActionNoise
from tf2rl_offpolicy.algorithms import _losses


@pytest.mark.parametrize(("noise", "action"), [(0.7, 1.0), (-0.7, 0.4), (0.05, 0.95)])
def test_the_target_action_is_smoothed_and_clipped_twice(noise, action):
    """The target critics are Q̄(s, a) = (2 + a, 1.5 + a), and the online actor differs from its target."""
    model = linear(TD3)
    put(
        model,
        actor_target__1__bias=[math.atanh(0.9)],
        critic_target__0__kernel=[0, 1, 0, 1],
        critic_target__1__bias=[2, 1.5],
    )
    metrics, errors = update(model, action=[[0.0]], reward=[1], discount=[0.99], smoothing_noise=noise / 0.2)
    target = 1 + 0.99 * (1.5 + action)
    assert errors == pytest.approx([target], abs=1e-5)
    assert metrics["critic_loss"] == pytest.approx(2 * target**2, abs=1e-4)


def test_the_actor_climbs_the_first_critic_in_every_second_update():
    model = linear(TD3, tau=0.5)
    put(model, critic__0__kernel=[0, 2, 0, -7], critic__1__bias=[5, 1])
    assert "actor_loss" not in update(model, action=[[0.0]], reward=[0], discount=[0], number=1)[0]
    assert model.get_parameters()["critic_target/1/bias"].ravel().tolist() == [0, 0]
    assert update(model, action=[[0.0]], reward=[0], discount=[0], number=2)[0]["actor_loss"] == -5
    assert gradients(model, "actor")[1] == pytest.approx([-2])
    assert model.get_parameters()["critic_target/1/bias"].ravel().tolist() == [2.5, 0.5]


def test_ddpg_has_one_critic_no_smoothing_and_no_delay():
    model = linear(DDPG)
    put(model, actor_target__1__bias=[math.atanh(0.5)], critic_target__0__kernel=[0, 4])
    metrics, errors = update(model, action=[[0.0]], reward=[1], discount=[0.5], rate=0.25, smoothing_noise=9)
    assert errors == pytest.approx([2])
    assert metrics["actor_loss"] == pytest.approx(-0.25)  # By the critic after its step.


def test_a_target_follows_by_tau():
    model = linear(DDPG)
    put(model, actor__1__bias=[1])
    for _ in range(100):
        model.actor_target.follow(0.005)
    assert model.get_parameters()["actor_target/1/bias"] == pytest.approx([0.394230], abs=1e-5)


def test_action_noise_is_added_and_clipped():
    model = linear(TD3, learning_starts=0, action_noise=NormalActionNoise(0.25, 0), jit_compile=False)
    assert model.explore([0.0]) == [0.25]
    put(model, actor__1__bias=[3])
    assert model.explore([0.0]) == [1]


def test_exploring_without_noise_warns():
    with pytest.warns(UserWarning, match="will not explore"):
        linear(TD3).explore([0.0])


def test_losses_refuse_shapes_that_would_broadcast():
    with pytest.raises(ValueError, match="rank"):
        _losses.td_target(tf.zeros(4), tf.zeros(4), tf.zeros((4, 1)))
    with pytest.raises(ValueError, match="rank"):
        _losses.squared_errors(tf.zeros((2, 4)), tf.zeros((4, 1)), None)
    with pytest.raises(ValueError, match="incompatible"):
        _losses.weighted(tf.zeros((4, 1)), tf.zeros(4))
