import numpy as np
import pytest
from gymnasium import spaces
from hand_made import gradients, linear, put, update

from tf2rl_offpolicy import DQN


def model_with(**settings):
    """Q(0) = (0.5, 0), Q(1) = (1, 3) and Q̄(1) = (5, 2)."""
    model = linear(DQN, spaces.Discrete(2), **settings)
    put(model, q_net__0__kernel=[0.5, 3], q_net__1__bias=[0.5, 0], q_net_target__1__bias=[5, 2])
    return model


@pytest.mark.parametrize(("double_q", "target", "loss"), [(True, 2.98, 1.98), (False, 5.95, 4.95)])
def test_the_double_target_values_the_online_networks_choice(double_q, target, loss):
    metrics, errors = update(model_with(double_q=double_q), action=[0], reward=[1], discount=[0.99])
    assert errors == pytest.approx([0.5 - target], abs=1e-5)
    assert metrics == pytest.approx({"loss": loss, "q_mean": 0.5}, abs=1e-5)


def test_the_loss_is_the_weighted_mean_of_huber_losses():
    model = model_with()
    metrics, errors = update(model, action=[0, 1], reward=[0, 3], discount=[0, 0], weight=[1, 0.5])
    assert errors == pytest.approx([0.5, -3])
    assert metrics["loss"] == pytest.approx((0.125 + 0.5 * 2.5) / 2)
    assert gradients(model, "q_net")[1] == pytest.approx([0.5 / 2, -0.5 / 2])


def test_the_target_carries_no_gradient():
    model = model_with(double_q=True)
    update(model, action=[0], reward=[1], discount=[0.99])
    kernel, bias = gradients(model, "q_net")
    assert kernel.tolist() == [[0, 0]]  # Only the next observation is not 0.
    assert bias == pytest.approx([-1, 0])


@pytest.mark.parametrize(
    ("conventions", "expected"), [("sb3", [-30, -1] / np.sqrt(901) * 10), ("baselines", [-10, -1])]
)
def test_gradients_are_clipped_together_or_one_by_one(conventions, expected):
    model = linear(DQN, spaces.Discrete(2), conventions=conventions)
    update(model, action=[0], reward=[5], discount=[0], observation=30)
    assert [each.ravel()[0] for each in gradients(model, "q_net")] == pytest.approx(expected, rel=1e-5)


def test_an_update_leaves_the_target_network_alone():
    model = model_with()
    update(model, action=[0], reward=[1], discount=[0.99], rate=0.1)
    parameters = model.get_parameters()
    assert parameters["q_net/1/bias"] == pytest.approx([0.6, 0])
    assert parameters["q_net_target/1/bias"].tolist() == [5, 2]


@pytest.mark.parametrize(("terminated", "target"), [(False, 10.9), (True, 2.8)])
@pytest.mark.parametrize("earlier_episodes", [0, 40])
def test_an_n_step_target_stops_at_the_episodes_end(terminated, target, earlier_episodes):
    model = linear(DQN, spaces.Discrete(2), gamma=0.9, n_steps=3, learning_rate=0.0, jit_compile=False)
    put(model, q_net_target__1__bias=[10, 10])
    for _ in range(earlier_episodes + 1):
        first = model.replay_buffer.pos
        model.observe([0.0], 0, 1, [0.1], False, False)
        model.observe([0.1], 0, 2, [0.2], terminated, not terminated)
        model.observe([0.2], 0, 100, [0.3], True, False)
    batch = model.replay_buffer._view(np.array([first]), 0.9, 3)
    assert model._learner.updater.run_on(batch._replace(weight=np.ones(1))) == pytest.approx([-target])


def test_priorities_become_the_absolute_errors_plus_eps():
    model = linear(
        DQN,
        spaces.Discrete(2),
        learning_rate=0.0,
        jit_compile=False,
        prioritized_replay=True,
        prioritized_replay_alpha=1.0,
        prioritized_replay_eps=0.5,
    )
    for reward in (-1, 2, 0):
        model.observe([0.0], 0, reward, [0.0], True, False)
    model.train(1)
    assert model.replay_buffer.get_state()["priorities"]["mass"].tolist() == [1.5, 2.5, 0.5]
