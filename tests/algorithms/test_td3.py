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
    with pytest.raises(ValueError, match="incompatible"):
        _losses.td_target(tf.zeros(4), tf.zeros(4), tf.zeros((4, 1)))
    with pytest.raises(ValueError, match="rank"):
        _losses.squared_errors(tf.zeros((2, 4)), tf.zeros((4, 1)), None)
    with pytest.raises(ValueError, match="incompatible"):
        _losses.weighted(tf.zeros((4, 1)), tf.zeros(4))


STILL = {"action": [[0.0]], "reward": [0], "discount": [0]}


@pytest.mark.parametrize(("bounds", "target"), [(None, -59.8), ((-50, 0), -50), ((-math.inf, -70), -70)])
def test_the_target_is_clipped(bounds, target):
    model = linear(DDPG, target_clip=bounds)
    put(model, critic_target__1__bias=[-60])
    metrics, _ = update(model, action=[[0.0]], reward=[-1], discount=[0.98])
    assert metrics["critic_loss"] == pytest.approx(target**2)


@pytest.mark.parametrize("bounds", [(0, -50), (0, 0), -50, (math.nan, 0), ("-50", "0")])
def test_a_bad_target_clip_is_refused(bounds):
    with pytest.raises(ValueError, match=r"target_clip must be \(low, high\)"):
        linear(DDPG, target_clip=bounds)


@pytest.mark.parametrize(
    ("settings", "loss"),
    [
        ({}, -1),
        ({"action_l2": 0.1}, -1 + 0.1 * 0.25),
        ({"bc_loss": 2}, -1 + 2 * 1.5**2),
        ({"policy_opt_noise": 0.2}, -1.4),
        ({"policy_opt_noise": 0.9}, -2),
        ({"actor_uses_min_q": True}, 3.5),
    ],
)
def test_the_terms_of_the_actors_loss(settings, loss):
    """The action is 0.5, and the critics are 2a and −7a."""
    model = linear(TD3, policy_delay=1, **settings)
    put(model, actor__1__bias=[math.atanh(0.5)], critic__0__kernel=[0, 2, 0, -7])
    metrics, _ = update(model, action=[[-1.0]], reward=[0], discount=[0], actor_noise=1)
    assert metrics["actor_loss"] == pytest.approx(loss, abs=1e-5)


def test_targets_move_at_their_own_interval():
    model = linear(TD3, tau=0.5, target_update_interval=3)
    put(model, actor__1__bias=[1])
    seen = []
    for number in range(1, 7):
        update(model, **STILL, number=number)
        seen += model.get_parameters()["actor_target/1/bias"].tolist()
    assert seen == [0, 0, 0.5, 0.5, 0.5, 0.75]


def test_either_actor_can_explore_and_give_the_next_action():
    options = {"learning_starts": 0, "action_noise": NormalActionNoise(0, 0), "run_eagerly": True}
    model = linear(DDPG, use_actor_target=True, online_next_action=True, **options)
    put(model, actor__1__bias=[math.atanh(0.5)], actor_target__1__bias=[-9], critic_target__0__kernel=[0, 4])
    assert model.explore([0.0]) == pytest.approx([-1])
    assert update(model, action=[[0.0]], reward=[0], discount=[1])[1] == pytest.approx([2])


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, [-6, -8]),
        ({"max_grad_norm": 5}, [-3, -4]),
        ({"max_grad_norm": 5, "gradient_clip_value": 3.5}, [-3, -3.5]),
        ({"critic_weight_decay": 0.5}, [-6, -7.5]),
        ({"actor_weight_decay": 0.5}, [-6, -8]),
    ],
)
def test_gradients_are_clipped_by_global_norm_and_then_by_value(settings, wanted):
    model = linear(DDPG, **settings)
    put(model, critic__1__bias=[1])
    update(model, action=[[0.75]], reward=[5], discount=[0])
    kernel, bias = gradients(model, "critic")
    assert [kernel.ravel()[1], bias.item()] == pytest.approx(wanted, abs=1e-4)


def test_actor_and_critics_have_rates_of_their_own():
    model = linear(DDPG, actor_learning_rate=0.25, softq_learning_rate=0.5, batch_size=1, run_eagerly=True)
    model.observe([0.0], [1.0], 1.0, [0.0], True, False)
    model.train(1)
    parameters = model.get_parameters()
    assert [parameters[f"{name}/1/bias"].item() for name in ("actor", "critic")] == pytest.approx([0.25, 0.5])
