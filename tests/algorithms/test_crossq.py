import numpy as np
import pytest
from hand_made import LOG_STD, linear, put, update

from tf2rl_offpolicy import CrossQ, UsageError


def find(model, network, name):
    (key,) = (key for key in model.get_parameters() if key.startswith(network) and key.endswith(name))
    return key


def model_with(**settings):
    """With x the normalised observation, the critics are x and 2x + 1."""
    policy_kwargs = {"batch_norm_eps": 1e-12, "batch_norm_momentum": 0.5}
    model = linear(CrossQ, policy_kwargs=policy_kwargs, ent_coef=0.5, **settings)
    values = {("actor", "bias"): [0, LOG_STD], ("critic", "gamma"): [1] * 4}
    values.update({("critic", "kernel"): [1, 0, 2, 0], ("critic", "bias"): [0, 1]})
    put(model, **{find(model, *key): value for key, value in values.items()})
    return model


# Together, the observations have mean 3 and deviation 2, so x is −1 before and 1 after.
BATCH = {"action": [[0.0]] * 2, "reward": [1, 1], "discount": [0.5] * 2, "observation": 1, "following": 5}


def test_one_pass_normalises_both_halves_and_the_target_comes_from_the_critics_themselves():
    model = model_with()
    metrics, errors = update(model, **BATCH)
    assert (metrics["q_mean"], metrics["q_target_mean"]) == pytest.approx((-1, 1 + 0.5 * (1 + 0.5)))
    assert metrics["critic_loss"] == pytest.approx(0.5 * 2 * 2.75**2)
    assert errors == pytest.approx([2.75] * 2)
    assert not any("target" in name for name in model.get_parameters())


def test_the_actor_waits_for_the_third_update_and_reads_the_critics_running_statistics():
    model = model_with()
    assert "actor_loss" not in update(model, **BATCH, number=2)[0]
    metrics, _ = update(model, **BATCH, number=3)
    parameters = model.get_parameters()
    assert parameters[find(model, "critic", "moving_mean")].ravel() == pytest.approx([2.25, 0])
    assert parameters[find(model, "actor", "moving_mean")].ravel() == pytest.approx([0.5])
    x = (1 - 2.25) / np.sqrt(3)
    assert metrics["actor_loss"] == pytest.approx(-0.5 - x, abs=1e-5)


def test_adam_forgets_faster_and_the_critics_are_wider():
    model = CrossQ("MlpPolicy", "Pendulum-v1", buffer_size=8)
    assert [each.shape[2] for each in model.critic.weights if each.name == "kernel"] == [1024, 1024, 1]
    update(small := model_with(), **BATCH)
    corrections = small.trainer.run.algorithm.optimizers["critic"].get_state()["corrections"]
    assert corrections == pytest.approx([0.5, 0.001])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tau": 0.005}, "no target networks"),
        ({"batch_size": 1}, "at least 2"),
        ({"policy_kwargs": {"batch_norm_momentum": 0.99}}, "it is 0.01"),
        ({"policy_kwargs": {"batch_norm": False, "renorm_warmup_steps": 5}}, "unless batch_norm"),
    ],
)
def test_mistaken_settings_are_explained(settings, message):
    with pytest.raises(UsageError, match=message):
        linear(CrossQ, **settings)
