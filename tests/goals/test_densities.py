import numpy as np
import pytest
from counting_envs import through_a_file
from goal_envs import at, goal_space, on_goal
from gymnasium import spaces
from sklearn.neighbors import KernelDensity

from tf2rl_offpolicy import DDPG, UsageError, goals
from tf2rl_offpolicy.goals import _kernels, _picture


def model_with(*parts):
    """Its achieved goals are normal around (5, -5) with a spread of 2, and its desired ones are (0, 0)."""
    model = DDPG(
        "MlpPolicy",
        observation_space=goal_space(2),
        action_space=spaces.Box(-1, 1, (1,)),
        goal_curiosity=list(parts),
        replay_buffer_kwargs={"compute_reward": on_goal},
        policy_kwargs={"net_arch": [2]},
        buffer_size=2000,
        seed=0,
    )
    for point in np.random.default_rng(0).normal([5, -5], 2, (1000, 2)):
        model.replay_buffer.add(at([0, 0], [0, 0]), [0], 0, at(point, [0, 0]), True)
    return model


@pytest.mark.parametrize("kernel", _kernels.KERNELS)
@pytest.mark.parametrize("size", [1, 3])
def test_kernel_densities_equal_scikit_learns(kernel, size):
    rng = np.random.default_rng(0)
    points, queries = 1e4 + rng.normal(size=(3000, size)), 1e4 + rng.normal(size=(100, size)) / 2
    expected = KernelDensity(kernel=kernel, bandwidth=0.4).fit(points).score_samples(queries)
    assert _kernels.log_density(points, queries, kernel, 0.4) == pytest.approx(expected, abs=5e-3)


def test_far_goals_are_still_ranked():
    found = _kernels.log_density(np.zeros((1, 1)), np.array([[50.0], [60.0]]), "gaussian", 0.1)
    assert found == pytest.approx(np.array([-125_000, -180_000]) - np.log(0.1 * np.sqrt(2 * np.pi)))
    assert _kernels.log_density(np.zeros((1, 1)), np.ones((1, 1)), "tophat", 0.1) == -np.inf


def test_a_kernel_density_is_of_standardised_goals_and_refits_when_due():
    density, raw = (
        goals.RawKernelDensity("ag", bandwidth=0.3, log_entropy=True),
        {"normalize": False, "tag": "_raw"},
    )
    model = model_with(density, goals.RawKernelDensity("ag", bandwidth=0.6, **raw))
    centre = density.evaluate_log_density([[5, -5]])
    assert centre == pytest.approx(-np.log(2 * np.pi * 1.09), abs=0.1)
    assert model.ag_kde_raw.evaluate_log_density([[5, -5]]) == pytest.approx(centre - np.log(4), abs=0.05)
    assert density.gauges() == pytest.approx(
        {"Explore/ag_kde_entropy": np.log(2 * np.pi * np.e * 4)}, abs=0.1
    )
    model.trainer.run.explorer.guide.optimize(9)
    assert density.evaluate_log_density([[5, -5]]) == centre
    model.trainer.run.explorer.guide.optimize(1)
    assert density.evaluate_log_density([[5, -5]]) != centre


def test_a_joint_density_joins_the_items_of_one_step():
    density = model_with(goals.RawJointKernelDensity(["bg", "ag"], normalize=False, bandwidth=1)).bgag_kde
    right, swapped = density.evaluate_log_density([[0, 0, 5, -5], [5, -5, 0, 0]])
    assert (
        right == pytest.approx(-np.log(2 * np.pi) - np.log(2 * np.pi * 5), abs=0.1) and swapped < right - 20
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: goals.RandomNetworkDensity("ag", batch_size=32, layers=(16, 16)),
        lambda: goals.FlowDensity("ag", 1, 64, lr=3e-3, num_layer_pairs=1),
    ],
)
def test_a_learned_density_favours_common_goals_and_its_state_carries_on(make):
    model, other = model_with(density := make()), model_with(twin := make())
    model.trainer.run.explorer.guide.optimize(150)
    common, rare = density.evaluate_log_density([[5, -5], [-8, 9]])
    assert common > rare
    if isinstance(density, goals.FlowDensity):
        assert common == pytest.approx(-np.log(2 * np.pi), abs=0.3)
    else:
        assert rare < 5 * common < 0
    other.trainer.run.set_state(through_a_file(model.trainer.run.get_state()))
    for each in (model, other):
        each.trainer.run.explorer.guide.optimize(3)
    assert twin.evaluate_log_density([[1, 2]]) == density.evaluate_log_density([[1, 2]]) != common


def test_the_success_predictor_learns_from_the_latest_episodes():
    predictor = goals.GoalSuccessPredictor(batch_size=8, history_length=20, optimize_every=1, log_every=1)
    guide = model_with(predictor).trainer.run.explorer.guide
    starts = [at([0, 0], [side, 0]) for side in (-3, 3)]
    for episode in range(60):
        predictor.remember(tuple(starts[episode % 2].values()), (episode % 2 == 0) == (episode < 40))
        guide.optimize(1)
        assert bool(predictor.gauges()) == (episode >= 8)
    for _ in range(100):
        guide.optimize(1)
    assert predictor.predict(starts) == pytest.approx([0, 1], abs=0.1)
    state = through_a_file(predictor.get_state())
    predictor.set_state(state)
    assert np.array_equal(predictor.get_state()["history"][1], [[-3, 0], [3, 0]] * 10)


def test_the_picture_has_y_upwards():
    picture = _picture.draw(np.array([[0, 0]]), np.array([[9, 9]]), np.array([[9, 0]]))
    corners = [tuple(picture[y, x]) for y, x in ((-9, 8), (8, -9), (-9, -9), (8, 8))]
    assert corners == [_picture._BLUE, _picture._GREEN, _picture._ORANGE, (255, 255, 255)]


def test_mistakes():
    with pytest.raises(UsageError, match="item must be 'ag' or"):
        goals.RawKernelDensity("achieved")
    with pytest.raises(UsageError, match="has no model yet"):
        goals.FlowDensity("ag").evaluate_log_density([[0]])
    with pytest.raises(UsageError, match="has no model yet"):
        goals.RawKernelDensity("ag").evaluate_log_density([[0]])
