"""The losses of IQL and CQL, on numbers that can be followed by hand."""

import math

import pytest
from gymnasium import spaces
from hand_made import gradients, linear, masked, put, update

from tf2rl_offpolicy import CQL, IQL

TWO = {"reward": [1, 1], "discount": [0.5, 0]}


def test_iql_fits_an_expectile_and_imitates_the_better_action_more():
    """The lower target critic has (1, 5) and V is 2, so the advantages are −1 and 3: one spread around their mean."""
    model = linear(IQL, spaces.Discrete(2), expectile=0.8, beta=0.5 * math.log(3), tau=0.5)
    put(model, critic_target__1__bias=[1, 9, 4, 5], value__1__bias=[2], actor__1__bias=[math.log(3), 0])
    metrics, _ = update(model, action=[0, 1], **TWO)
    assert metrics["value_loss"] == pytest.approx((0.2 * 1 + 0.8 * 9) / 2)
    assert metrics["critic_loss"] == pytest.approx(2 * (2**2 + 1**2) / 2)  # The targets are 1 + 0.5·V and 1.
    assert metrics["actor_loss"] == pytest.approx(-(0.25 * math.log(0.75) + 0.75 * math.log(0.25)))
    assert gradients(model, "actor")[1] == pytest.approx([0.75 - 0.25, 0.25 - 0.75])
    assert model.get_parameters()["critic_target/1/bias"].ravel().tolist() == [0.5, 4.5, 2, 2.5]


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_iqls_weights_are_the_same_in_any_unit_of_reward(unit):
    """Q̄(s, a) is unit × a, so the weights are 1 and 3. The mean is 0, and the weighted variance 0.25."""
    model = linear(IQL, beta=0.5 * math.log(3))
    put(model, critic_target__0__kernel=[0, unit, 0, unit])
    update(model, action=[[-0.5], [0.5]], **TWO)
    assert gradients(model, "actor")[1][0] == pytest.approx(-(0.75 - 0.25) * 0.5 / 0.251, rel=1e-4)


def test_cql_adds_the_cross_entropy_of_the_logged_action_among_the_legal_ones():
    settings = {"conservatism": 3, "temperature": 0.5, "dueling": False, "action_mask_key": "mask"}
    model = linear(CQL, spaces.Discrete(3), observation_space=masked(3), **settings)
    put(model, q_net__1__bias=[0, 0.5 * math.log(3), 9])
    metrics, _ = update(model, action=[0], reward=[0.5], discount=[0], masks=([1, 1, 0], [1, 1, 0]))
    assert metrics["conservative_loss"] == pytest.approx(3 * 0.5 * math.log(4))
    assert metrics["loss"] == pytest.approx(0.5 * 0.5**2 + 3 * 0.5 * math.log(4))
    assert gradients(model, "q_net")[1] == pytest.approx([-0.5 - 3 * 0.75, 3 * 0.75, 0])
