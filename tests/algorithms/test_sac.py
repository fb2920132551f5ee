import math

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hand_made import LOG_STD, gradients, linear, put, update

from tf2rl_offpolicy import SAC
from tf2rl_offpolicy.networks._critics import EnsembleDense


def closed_form(mean, std, u):
    gaussian = -0.5 * ((u - mean) / std) ** 2 - math.log(std) - 0.5 * math.log(2 * math.pi)
    return gaussian - 2 * (math.log(2) - u - np.logaddexp(0, -2 * u))


def draw(model, noise, observation=0.0):
    return model.trainer.run.algorithm.policy.draw([tf.constant([[observation]])], tf.constant(noise))


def entropy_one(**settings):
    model = linear(SAC, **settings)
    put(model, actor__1__bias=[0, LOG_STD], critic__1__bias=[2, 3])
    return model


@pytest.mark.parametrize(
    ("mean", "log_std", "noise", "action", "log_prob"),
    [
        (0, 0, 0.5, 0.462117, -0.803710),
        (10, 0, 0, 1, 17.694767),
        (0, 5, 0, 0, closed_form(0, math.exp(2), 0)),
        (0.3, -30, 1.5, math.tanh(0.3), closed_form(0.3, math.exp(-20), 0.3 + 1.5 * math.exp(-20))),
    ],
)
def test_log_probabilities_are_exact_even_where_tanh_saturates(mean, log_std, noise, action, log_prob):
    model = linear(SAC)
    put(model, actor__1__bias=[mean, log_std])
    drawn = draw(model, [[float(noise)]])
    assert drawn.action.numpy().item() == pytest.approx(action, abs=1e-5)
    assert drawn.log_prob.numpy().item() == pytest.approx(log_prob, abs=1e-5)


def test_a_saturated_action_still_has_a_gradient():
    model = linear(SAC, ent_coef=1.0)
    put(model, actor__1__bias=[10, 0])
    update(model, action=[[0.0]], reward=[0], discount=[0])
    assert gradients(model, "actor")[1] == pytest.approx([2, -1], abs=1e-5)


def test_the_yarll_deviation_is_a_softplus_and_epsilon_widens_the_density():
    std = math.log(2) + 1e-5
    model = linear(SAC, conventions="yarll", logprob_epsilon=0.25)
    drawn = draw(model, [[1.0]])
    assert drawn.action.numpy().item() == pytest.approx(math.tanh(std), abs=1e-6)
    assert drawn.log_prob.numpy().item() == pytest.approx(closed_form(0, math.hypot(std, 0.5), std), abs=1e-5)


@pytest.mark.parametrize(("reward_scale", "target"), [(1, 3.178), (3, 5.178)])
def test_the_twin_q_target_takes_the_smaller_critic_and_adds_entropy(reward_scale, target):
    model = entropy_one(ent_coef=0.2, reward_scale=reward_scale)
    put(model, critic_target__1__bias=[2, 3])
    metrics, errors = update(model, action=[[0.0]] * 2, reward=[1, 1], discount=[0.99] * 2, weight=[1, 0.5])
    assert metrics["q_target_mean"] == pytest.approx(target, abs=1e-5)
    assert metrics["critic_loss"] == pytest.approx(
        0.75 * 0.5 * ((2 - target) ** 2 + (3 - target) ** 2), abs=1e-5
    )
    assert metrics["actor_loss"] == pytest.approx(0.2 * -1 - 2, abs=1e-5)
    assert metrics["entropy"] == pytest.approx(1.5, abs=1e-5)
    assert errors == pytest.approx([target - 2.5] * 2, abs=1e-5)


def test_the_v_form_has_its_own_targets():
    model = entropy_one(ent_coef=0.2, value_network=True)
    put(model, value__1__bias=[2], value_target__1__bias=[4])
    metrics, _ = update(model, action=[[0.0]], reward=[1], discount=[0.5])
    assert metrics["value_loss"] == pytest.approx(0.02, abs=1e-5)
    assert (metrics["qf1_loss"], metrics["qf2_loss"]) == pytest.approx((0.5, 0), abs=1e-5)
    assert not any(name.startswith("critic_target") for name in model.get_parameters())

    put(model, critic__1__bias=[3, 2])
    assert update(model, action=[[0.0]], reward=[1], discount=[0.5])[0]["actor_loss"] == pytest.approx(
        -3.2, abs=1e-5
    )


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, 3), ({"conventions": "yarll", "init_log_alpha": 0.1}, 3.315513)]
)
def test_alpha_falls_while_the_entropy_is_above_its_target(settings, expected):
    model = linear(SAC, spaces.Box(-1, 1, (2,)), **settings)
    log_std = 0.5 - 0.5 * math.log(2 * math.pi)
    spread = math.log(math.expm1(math.exp(log_std) - 1e-5)) if settings else log_std
    put(model, actor__1__bias=[0, 0, spread, spread])
    before = model.alpha
    update(model, action=[[0.0, 0.0]], reward=[0], discount=[0], rate=0.01)
    # The yarll form samples anew from the actor after its step, so hold the actor still to read the gradient.
    assert model.alpha == pytest.approx(before * math.exp(-0.01))
    still = linear(SAC, spaces.Box(-1, 1, (2,)), **settings)
    put(still, actor__1__bias=[0, 0, spread, spread])
    update(still, action=[[0.0, 0.0]], reward=[0], discount=[0])
    assert gradients(still, "ent_coef")[0] == pytest.approx(expected, abs=1e-5)


def test_the_actors_step_sees_the_updated_critics_and_does_not_change_them():
    model = entropy_one(ent_coef=0.0)
    metrics, _ = update(model, action=[[0.0]], reward=[10], discount=[0], rate=0.5)
    assert model.get_parameters()["critic/1/bias"].ravel() == pytest.approx([2.5, 3.5])
    assert metrics["actor_loss"] == pytest.approx(-2.5)


def test_delays_count_updates():
    model = entropy_one(policy_delay=3, target_update_interval=2, tau=0.5)
    seen = []
    for number in range(1, 5):
        metrics, _ = update(model, action=[[0.0]], reward=[0], discount=[0], number=number)
        seen.append(("actor_loss" in metrics, model.get_parameters()["critic_target/1/bias"].ravel()[0]))
    assert seen == [(False, 0), (False, 1), (True, 1), (False, 1.5)]


def test_gradient_clip_value_bounds_each_component():
    model = entropy_one(gradient_clip_value=2.5)
    update(model, action=[[0.0]], reward=[0], discount=[0])
    assert gradients(model, "critic")[1].ravel() == pytest.approx([2, 2.5])


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("initializer", ["fan_in", "glorot_uniform", "orthogonal"])
def test_each_critic_is_a_network_of_its_own(initializer, layer_norm):
    policy_kwargs = {"net_arch": [8], "initializer": initializer, "layer_norm": layer_norm, "n_critics": 3}
    model = SAC("MlpPolicy", "Pendulum-v1", policy_kwargs=policy_kwargs, buffer_size=10, seed=0)
    kernel, bias, *_, out, out_bias = model.critic.get_weights()
    x = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    values = model.critic([x[:, :3], x[:, 3:]]).numpy()
    for i in range(3):
        hidden = x @ kernel[i] + bias[i]
        if layer_norm:
            hidden = (hidden - hidden.mean(1, keepdims=True)) / np.sqrt(hidden.var(1, keepdims=True) + 1e-5)
        np.testing.assert_allclose(values[i], np.maximum(hidden, 0) @ out[i] + out_bias[i], atol=1e-5)
        assert not np.allclose(kernel[i], kernel[i - 1])


@pytest.mark.parametrize("inputs", [3, 20])
def test_a_first_critic_layer_has_the_gradients_of_a_matrix_product(inputs):
    layer, x = EnsembleDense(2, 5, "fan_in"), tf.random.stateless_normal((4, inputs), [0, 0])
    layer.build(x.shape)
    found = []
    for compute in (layer, lambda x: x @ layer.kernel.value + layer.bias.value):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.sin(compute(x))
        found.append(tape.gradient(loss, [x, layer.kernel.value]))
    for ours, expected in zip(*found, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def sde_model(**policy_kwargs):
    """φ(1) = (1, 2)."""
    model = linear(SAC, use_sde=True, policy_kwargs={"net_arch": [2], **policy_kwargs})
    put(model, actor__0__kernel=[1, 2])
    return model


def test_state_dependent_noise_is_linear_in_the_features():
    drawn = draw(sde_model(), [[1.0], [1.0]], observation=1.0)
    u = 3 * math.exp(-3)
    assert drawn.action.numpy().item() == pytest.approx(math.tanh(u), abs=1e-6)
    assert drawn.log_prob.numpy().item() == pytest.approx(closed_form(0, 0.111332, u), abs=1e-4)


def test_expln_and_the_clipped_mean():
    model = sde_model(use_expln=True, log_std_init=1.0, clip_mean=0.5)
    put(model, actor__3__bias=[4])
    assert model.trainer.run.algorithm.policy.scales().numpy().ravel() == pytest.approx([1 + math.log(2)] * 2)
    assert model.predict([1.0], deterministic=True)[0] == pytest.approx([math.tanh(0.5)])


def test_gradients_reach_the_features_and_the_deviations():
    model = sde_model()
    update(model, action=[[0.0]], reward=[0], discount=[0], observation=1.0, action_noise=0.5)
    kernel, *_, log_std = gradients(model, "actor")
    assert (kernel != 0).all() and (log_std != 0).all()


@pytest.mark.parametrize(("every", "changes"), [(-1, [6]), (4, [4, 6, 10])])
def test_the_noise_is_held_until_a_rollout_starts_or_it_is_due(every, changes):
    settings = {"train_freq": 6, "sde_sample_freq": every, "use_sde_at_warmup": True, "jit_compile": False}
    model = linear(SAC, use_sde=True, policy_kwargs={"net_arch": [2]}, **settings)
    put(model, actor__0__kernel=[1, 2])
    actions = []
    for _ in range(12):
        actions.append(model.explore([1.0]))
        model.observe([1.0], actions[-1], 0, [1.0], False, False)
    assert [step for step in range(1, 12) if actions[step] != actions[step - 1]] == changes


@pytest.mark.parametrize("ent_coef", ["automatic", "auto_0", "auto_x", -1])
def test_a_bad_ent_coef_is_refused(ent_coef):
    with pytest.raises(ValueError, match=r"ent_coef must be .*'auto_X'"):
        linear(SAC, ent_coef=ent_coef)


def test_auto_x_starts_alpha_at_x():
    assert linear(SAC, ent_coef="auto_0.1").alpha == pytest.approx(0.1)


def test_dropout_is_on_in_all_three_passes_of_an_update_and_off_outside():
    model = linear(SAC, ent_coef=0.0, policy_kwargs={"net_arch": [1], "dropout_rate": 0.25, "n_critics": 1})
    for net in ("critic", "critic_target"):
        put(model, **{f"{net}__1__bias": [3], f"{net}__2__kernel": [1]})
    size = 4000  # Each value is 4 with a chance of ¾, and else 0.
    batch = {"action": [[0.0]] * size, "reward": [0] * size, "discount": [1] * size}
    metrics, errors = update(model, **batch, target_dropout_noise=0.3, critic_dropout_noise=-1.2)
    assert np.unique(errors) == pytest.approx([0, 4])
    assert np.mean(errors > 0) == pytest.approx(2 * 0.75 * 0.25, abs=0.03)
    means = [metrics["q_mean"], metrics["q_target_mean"], -metrics["actor_loss"]]
    assert means == pytest.approx([3] * 3, abs=0.1)
    assert 3 not in means
    assert model.q_values(np.zeros((9, 1)), np.zeros((9, 1))).tolist() == [3] * 9
