import math

import numpy as np
import pytest
from gymnasium import spaces
from hand_made import gradients, linear, masked, put, update

from tf2rl_offpolicy import SAC, NormalActionNoise, UsageError

ENTROPY = -0.25 * math.log(0.25) - 0.75 * math.log(0.75)


def test_values_are_sums_over_the_actions_of_the_smaller_critic():
    model = linear(SAC, spaces.Discrete(2), ent_coef="auto_0.5")
    put(model, actor__1__bias=[0, math.log(3)], critic__1__bias=[1, 5, 2, 3])
    put(model, critic_target__1__bias=[4, 9, 6, 8])
    metrics, errors = update(model, action=[1], reward=[1], discount=[0.5], weight=[0.5])
    target = 1 + 0.5 * (0.25 * 4 + 0.75 * 8 + 0.5 * ENTROPY)
    assert metrics["q_target_mean"] == pytest.approx(target)
    assert metrics["critic_loss"] == pytest.approx(0.5 * 0.5 * ((5 - target) ** 2 + (3 - target) ** 2))
    assert errors == pytest.approx([1])
    assert metrics["entropy"] == pytest.approx(ENTROPY)
    assert metrics["actor_loss"] == pytest.approx(-(0.25 * 1 + 0.75 * 3) - 0.5 * ENTROPY)
    slope = 0.25 * 0.75 * (0.5 * math.log(3) - (3 - 1))
    assert gradients(model, "actor")[1] == pytest.approx([-slope, slope], abs=1e-6)
    assert gradients(model, "ent_coef")[0] == pytest.approx(ENTROPY - 0.5 * math.log(2), abs=1e-6)
    assert model.target_entropy == pytest.approx(0.5 * math.log(2))
    assert model.q_values([0.0]).tolist() == [1, 3]


@pytest.mark.parametrize(("mask", "entropy", "legal"), [([0, 1, 1], ENTROPY, 2), ([0, 0, 1], 0, 1)])
def test_an_illegal_action_has_no_chance_no_gradient_and_no_share_in_the_target_entropy(mask, entropy, legal):
    model = linear(SAC, spaces.Discrete(3), observation_space=masked(3), action_mask_key="mask")
    put(model, actor__1__bias=[7, 0, math.log(3)], critic_target__1__bias=[99, 2, 2] * 2)
    metrics, _ = update(model, action=[2], reward=[0], discount=[1], masks=(mask, mask))
    assert metrics["q_target_mean"] == pytest.approx(2 + entropy)
    assert gradients(model, "actor")[1][0] == 0
    assert gradients(model, "ent_coef")[0] == pytest.approx(entropy - 0.5 * math.log(legal), abs=1e-6)


def test_it_samples_from_the_softmax_in_training_and_in_predict():
    model = linear(SAC, spaces.Discrete(3, start=-1), learning_starts=0, jit_compile=False)
    put(model, actor__1__bias=np.log([0.2, 0.5, 0.3]))
    observations = np.zeros((4000, 1), np.float32)
    for actions in (model.explore(observations), model.predict(observations)[0]):
        assert np.bincount(actions + 1) / 4000 == pytest.approx([0.2, 0.5, 0.3], abs=0.03)
    assert model.action_probability([0.0]) == pytest.approx([0.2, 0.5, 0.3])
    assert model.action_probability([0.0], actions=1, logp=True) == pytest.approx(math.log(0.3))
    assert model.predict([0.0], deterministic=True)[0] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_sde": True}, "use_sde=True needs a Box"),
        ({"value_network": True}, "value_network=True needs a Box"),
        ({"action_noise": NormalActionNoise([0], [1])}, "without action_noise"),
        ({"target_entropy": -1}, "between 0 and 0.693"),
        ({"target_entropy": 0.7}, "between 0 and 0.693"),
    ],
)
def test_settings_for_continuous_actions_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        linear(SAC, spaces.Discrete(2), **settings)
