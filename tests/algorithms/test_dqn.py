import re

import numpy as np
import pytest
from gymnasium import spaces
from hand_made import gradients, linear, put, update

from tf2rl_offpolicy import DQN, UsageError, mlp


def model_with(**settings):
    """Q(0) = (0.5, 0), Q(1) = (1, 3) and Q̄(1) = (5, 2)."""
    model = linear(DQN, spaces.Discrete(2), **settings)
    put(model, q_net__0__kernel=[0.5, 3], q_net__1__bias=[0.5, 0], q_net_target__1__bias=[5, 2])
    return model


@pytest.mark.parametrize(("double_q", "target", "loss"), [(True, 2.98, 1.98), (False, 5.95, 4.95)])
def test_the_double_target_values_the_online_networks_choice(double_q, target, loss):
    metrics, errors = update(model_with(double_q=double_q), action=[0], reward=[1], discount=[0.99])
    assert errors == pytest.approx([0.5 - target], abs=1e-5)
    assert metrics == pytest.approx({"loss": loss, "q_mean": 0.5, "grad_norm": 1}, abs=1e-5)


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
    batch = model.replay_buffer.view_rows(np.array([first]), 0.9, 3)
    assert model.trainer.run.learner.update_on(batch._replace(weight=np.ones(1))) == pytest.approx([-target])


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


def quantile_model(**settings):
    """Z(0) = (0, 2 | 3, 3), Z(1) = (0, 2 | −1, −1) and Z̄(1) = (−4, 6 | 2, 4), for two actions."""
    model = linear(DQN, spaces.Discrete(2), n_quantiles=2, **settings)
    put(model, q_net__0__kernel=[0, 0, -4, -4], q_net__1__bias=[0, 2, 3, 3])
    put(model, q_net_target__1__bias=[-4, 6, 2, 4])
    return model


@pytest.mark.parametrize(
    ("double_q", "loss", "error", "slopes"),
    [
        # Atoms 1.5 and 2.5, so u = (1.5, 2.5) at τ = ¼ and (−0.5, 0.5) at τ = ¾.
        (False, 0.25 * (1 + 2) / 2 + (0.25 + 0.75) * 0.125 / 2, -1, [-0.25, -0.125]),
        # Atoms −1.5 and 3.5, so u = (−1.5, 3.5) and (−3.5, 1.5).
        (True, (0.75 * 1 + 0.25 * 3) / 2 + (0.25 * 3 + 0.75 * 1) / 2, 0, [0.25, -0.25]),
    ],
)
def test_quantile_regression_aims_at_the_atoms_of_the_action_with_the_best_mean(
    double_q, loss, error, slopes
):
    model = quantile_model(double_q=double_q)
    metrics, errors = update(model, action=[0], reward=[0.5], discount=[0.5], weight=[0.5])
    assert metrics == pytest.approx({"loss": 0.5 * loss, "q_mean": 1, "grad_norm": 0.5 * np.hypot(*slopes)})
    assert errors == pytest.approx([error])
    assert gradients(model, "q_net")[1] == pytest.approx([*(0.5 * np.array(slopes)), 0, 0])


def test_dueling_quantiles_are_centred_over_the_actions_and_q_values_are_their_means():
    model = linear(DQN, spaces.Discrete(2), n_quantiles=2, dueling=True)
    biases = {v.size: name for name, v in model.get_parameters().items() if re.match("q_net/.*bias", name)}
    model.set_parameters({biases[2]: [1, 5], biases[4]: [0, 2, 4, 4]}, False)
    assert model.policy(np.zeros((1, 1))).numpy().tolist() == [[[-1, 4], [3, 6]]]
    assert model.q_values([0.0]).tolist() == [1.5, 4.5]


def noisy_model(**settings):
    """Q(s) = (1 + s·f(ε_in)·f(ε_0) + 0.5·f(ε_0), 0), in the target too."""
    model = linear(DQN, spaces.Discrete(2), noisy=True, jit_compile=False, **settings)
    for net in ("q_net", "q_net_target"):
        values = {"1__bias": [1, 0], "2__kernel_sigma": [1, 0], "3__bias_sigma": [0.5, 0]}
        put(model, **{f"{net}__{name}": value for name, value in values.items()})
    return model


@pytest.mark.parametrize(("choice_noise", "next_value"), [(0, 1 - 9 + 1.5), (9, 0)])
def test_each_pass_of_a_noisy_network_has_its_own_noise_and_trains_its_scales(choice_noise, next_value):
    model, noise = noisy_model(double_q=True), {"online_noise": -4, "target_noise": 9}
    batch = {"action": [0], "reward": [0], "discount": [1], "observation": 0.5, "following": -1}
    metrics, errors = update(model, **batch, **noise, choice_noise=choice_noise)
    assert metrics["q_mean"] == pytest.approx(1 + 0.5 * 4 - 1)
    assert errors == pytest.approx([2 - next_value])
    assert [each.ravel()[0] for each in gradients(model, "q_net")] == pytest.approx([0.5, 1, 2, -2])


def test_a_noisy_network_explores_without_epsilon_and_is_greedy_on_its_mean_weights():
    model = noisy_model(exploration_initial_eps=0, exploration_final_eps=0, learning_starts=0)
    put(model, q_net__3__bias_sigma=[1, 0])  # Then action 1 wins where ε_0 < −1.
    observations, share = np.zeros((4000, 1), np.float32), 0.158655
    assert model.explore(observations).mean() == pytest.approx(share, abs=0.02)
    assert np.mean([model.explore([0.0]) for _ in range(400)]) == pytest.approx(share, abs=0.06)
    assert model.predict(observations)[0].mean() == pytest.approx(share, abs=0.02)
    assert model.action_probability([0.0]) == pytest.approx([1 - share, share], abs=0.03)
    assert not model.predict(observations, deterministic=True)[0].any()
    assert model.q_values([0.0]).tolist() == [1, 0]


def test_noise_starts_at_noisy_std_over_the_root_of_the_inputs():
    model = DQN("MlpPolicy", "CartPole-v1", noisy=True, noisy_std=0.1, buffer_size=8)
    scales = [np.unique(each.numpy()).item() for each in model.policy.weights if "sigma" in each.name]
    assert scales == pytest.approx([0.1 / 2] * 2 + [0.1 / 8] * 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"noisy": True, "param_noise": True}, "Choose one"),
        ({"noisy_std": 0.1}, "no effect unless noisy"),
        ({"n_quantiles": 0}, "n_quantiles must be a whole number"),
        ({"n_quantiles": 5, "policy_kwargs": {"q_func": mlp()}}, "so n_quantiles has no effect"),
        ({"noisy": True, "policy_kwargs": {"q_func": mlp()}}, "so noisy has no effect"),
    ],
)
def test_options_that_do_not_combine_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        DQN("MlpPolicy", "CartPole-v1", **settings)
