"""Updates on actions with several choices, by hand. A table has 2 entries for the first choice and 3 for the second."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from hand_made import LOG_STD, ONE, gradients, linear, masked, put, update

from tf2rl_offpolicy import DQN, SAC, UsageError

TWO = spaces.MultiDiscrete([2, 3], start=[10, -1])
MIXED = spaces.Dict(mode=spaces.Discrete(2), valve=ONE)
LOGITS = np.log([0.25, 0.75, 0.5, 0.25, 0.25])
ENTROPY_OF_FIRST = -0.25 * math.log(0.25) - 0.75 * math.log(0.75)
ENTROPY = ENTROPY_OF_FIRST + 1.5 * math.log(2)


def dqn(**settings):
    model = linear(DQN, TWO, **settings)
    put(model, q_net__1__bias=[1, 0, 0, 2, 4], q_net_target__1__bias=[3, 5, 9, 1, 7])
    return model


@pytest.mark.parametrize(("double_q", "next_value"), [(False, (5 + 9) / 2), (True, (3 + 7) / 2)])
def test_an_actions_value_is_the_mean_of_its_choices_entries(double_q, next_value):
    model = dqn(double_q=double_q)
    metrics, errors = update(model, action=[[0, 1]], reward=[1], discount=[0.5])
    assert metrics["q_mean"] == (1 + 2) / 2
    assert errors == pytest.approx([1.5 - (1 + 0.5 * next_value)])
    assert gradients(model, "q_net")[1] == pytest.approx([-0.5, 0, 0, -0.5, 0])


def test_the_best_action_has_the_best_value_of_each_choice_counted_from_its_start():
    model = dqn()
    assert model.predict([0.0], deterministic=True)[0].tolist() == [10, 1]
    assert model.q_values([0.0]).tolist() == [1, 0, 0, 2, 4]
    assert model.q_values([0.0], [11, 0]) == (0 + 2) / 2


def test_a_mask_holds_for_each_choice_and_one_without_legal_values_allows_all():
    model, mask = dqn(observation_space=masked(5), action_mask_key="mask"), [0, 0, 0, 1, 0]
    errors = update(model, action=[[0, 1]], reward=[0], discount=[1], masks=(mask, mask))[1]
    assert errors == pytest.approx([1.5 - (5 + 1) / 2])
    assert model.predict({"mask": mask, "x": [0.0]}, deterministic=True)[0].tolist() == [10, 0]


def test_epsilon_is_the_chance_that_any_choice_is_random():
    model = dqn(exploration_initial_eps=0.75, exploration_final_eps=0.75, learning_starts=0)
    chances = [0.5 + 0.5 / 2, 0.5 / 2, 0.5 / 3, 0.5 / 3, 0.5 + 0.5 / 3]  # Each is greedy half of the time.
    observations = np.zeros((4000, 1), np.float32)
    for actions in (model.explore(observations), model.predict(observations)[0]):
        counts = np.bincount((actions - [10, -1]) @ [3, 1])
        assert counts / 4000 == pytest.approx(np.outer(chances[:2], chances[2:]).ravel(), abs=0.03)
    assert model.action_probability([0.0]) == pytest.approx(chances)


def test_a_network_has_an_output_for_each_value_and_not_for_each_combination():
    model = linear(DQN, spaces.MultiDiscrete([5] * 30))
    assert model.get_parameters()["q_net/1/bias"].shape == (150,)


def test_sac_sums_over_the_choices_and_takes_the_smaller_expectation():
    model = linear(SAC, TWO, ent_coef="auto_0.5")
    put(model, actor__1__bias=LOGITS, critic__1__bias=[1, 5, 2, 3, 0, 0, 0, 4, 4, 4])
    put(model, critic_target__1__bias=[8, 8, 0, 0, 0, 0, 0, 4, 12, 12])
    metrics, _ = update(model, action=[[1, 0]], reward=[1], discount=[0.5])
    # Each target critic expects 8 from one choice and 0 from the other. The least of each entry would give 0.
    target = 1 + 0.5 * (4 + 0.5 * ENTROPY)
    assert metrics["q_target_mean"] == pytest.approx(target)
    assert metrics["critic_loss"] == pytest.approx(0.5 * ((3.5 - target) ** 2 + (2 - target) ** 2))
    assert metrics["entropy"] == pytest.approx(ENTROPY)
    assert metrics["actor_loss"] == pytest.approx(-2 - 0.5 * ENTROPY)
    assert gradients(model, "ent_coef")[0] == pytest.approx(ENTROPY - 0.5 * math.log(6), abs=1e-6)


def mixed():
    """The second mode has the chance 0.75. Each mode's valve has a log-probability of −1."""
    model = linear(SAC, MIXED, ent_coef="auto_0.5")
    put(model, actor__1__bias=[*LOGITS[:2], 0, 0, LOG_STD, LOG_STD], log_ent_coef_choices=math.log(2))
    return model


def test_a_mixed_target_values_the_likeliest_choice_between_the_least_critic_and_the_mean():
    model = mixed()
    put(model, critic_target__1__bias=[99, 8, 99, 10])
    metrics, _ = update(model, action=[[0.5, 1]], reward=[0], discount=[1])
    assert metrics["q_target_mean"] == pytest.approx(0.4 * 8 + 0.6 * 9 + 0.5 * 1, abs=1e-5)


def test_a_rival_choice_grows_likelier_by_what_it_gains_and_each_entropy_has_its_own_temperature():
    model = mixed()
    put(model, critic__1__bias=[3, 1, 3, 1])
    update(
        model, action=[[0.5, 1]], reward=[0], discount=[0]
    )  # With equal lots, the rival is the first value.
    slope = 0.25 * 0.75 * (2 * (3 - 1) + 2 * math.log(3))  # One of 2 values stands for both.
    assert gradients(model, "actor")[1][:2] == pytest.approx([-slope, slope], abs=1e-5)
    expected = [1 - (-1), ENTROPY_OF_FIRST - 0.2 * math.log(2)]  # Each entropy, less its target.
    assert np.ravel(gradients(model, "ent_coef")) == pytest.approx(expected, abs=1e-5)


def test_each_mode_has_a_valve_of_its_own():
    model = linear(SAC, MIXED, learning_starts=0, jit_compile=False)
    put(model, actor__1__bias=[*LOGITS[:2], *np.arctanh([-0.5, 0.25]), -20, -20])
    observations = np.zeros((400, 1), np.float32)
    for actions in (model.explore(observations), model.predict(observations)[0]):
        assert actions["mode"].mean() == pytest.approx(0.75, abs=0.1)
        assert actions["valve"][:, 0] == pytest.approx(np.where(actions["mode"], 0.25, -0.5), abs=1e-5)


def test_sac_samples_each_choice_from_its_own_softmax():
    model = linear(SAC, TWO, learning_starts=0, jit_compile=False)
    put(model, actor__1__bias=LOGITS)
    observations = np.zeros((4000, 1), np.float32)
    for actions in (model.explore(observations), model.predict(observations)[0]):
        counts = np.bincount((actions - [10, -1]) @ [3, 1])
        assert counts / 4000 == pytest.approx(np.outer([0.25, 0.75], [0.5, 0.25, 0.25]).ravel(), abs=0.03)
    assert model.action_probability([0.0], actions=[11, -1]) == pytest.approx(0.75 * 0.5)


def test_a_target_entropy_that_no_policy_has_is_refused():
    with pytest.raises(UsageError, match=r"between 0 and 1\.792"):
        linear(SAC, TWO, target_entropy=-1)
