import pytest
from hand_made import LOG_STD, gradients, linear, put, update

from tf2rl_offpolicy import TQC, UsageError


def model_with(drop):
    """The critics' quantiles are (0, 2) and (1, 5), and those of their targets (9, 1) and (3, 7)."""
    model = linear(TQC, policy_kwargs={"n_quantiles": 2}, top_quantiles_to_drop_per_net=drop, ent_coef=1.0)
    put(model, actor__1__bias=[0, LOG_STD], critic__1__bias=[0, 2, 1, 5], critic_target__1__bias=[9, 1, 3, 7])
    return model


@pytest.mark.parametrize(("drop", "mean"), [(0, 5), (1, 2)])
def test_the_target_drops_the_highest_of_the_pooled_quantiles_and_adds_entropy(drop, mean):
    metrics, _ = update(model_with(drop), action=[[0.0]], reward=[0.5], discount=[0.5])
    assert metrics["q_target_mean"] == pytest.approx(0.5 + 0.5 * (mean + 1))


def test_the_critics_loss_is_the_mean_quantile_huber_loss_and_the_actor_sees_every_quantile():
    model = model_with(1)
    metrics, errors = update(model, action=[[0.0]], reward=[0.5], discount=[0.5], weight=[0.5])
    # The atoms are 1.5 and 2.5, and τ is ¼ and ¾.
    first = 0.25 * (1 + 2) + (0.25 + 0.75) * 0.125
    second = 0.25 * (0.125 + 1) + 0.25 * (3 + 2)
    assert metrics["critic_loss"] == pytest.approx(0.5 * (first + second) / 8)
    slopes = [-0.25 * 2, 0.25 * 0.5 - 0.75 * 0.5, -0.25 * 1.5, 0.25 * 2]
    assert gradients(model, "critic")[1].ravel() == pytest.approx([0.5 * each / 8 for each in slopes])
    assert errors == pytest.approx([1])
    assert metrics["actor_loss"] == pytest.approx(-1 - 2)
    assert model.q_values([0.0], [0.0]) == 1


def test_dropping_every_quantile_is_refused():
    with pytest.raises(UsageError, match="leaves none of a critic's 2"):
        model_with(2)
