"""The small helpers of Stable-Baselines3's interface, on values worked out by hand."""

import numpy as np
import pytest
from gymnasium import spaces
from sb3_cases import PARTS, VALVES, VECTOR, picture

import tf2rl_offpolicy as rl
from tf2rl_offpolicy import sb3


def test_every_name_of_the_package_is_here_but_for_two_schedules():
    others = [name for name in rl.__all__ if name[0] != "_" and getattr(sb3, name) is not getattr(rl, name)]
    assert others == ["ConstantSchedule", "LinearSchedule"]
    with pytest.raises(ImportError):
        exec("from tf2rl_offpolicy.sb3 import PPO")


def test_schedules_go_by_the_remaining_progress():
    for line in (sb3.LinearSchedule(1, 0.2, 0.5), sb3.FloatSchedule(sb3.get_linear_fn(1, 0.2, 0.5))):
        assert [line(each) for each in (1, 0.75, 0.5, 0)] == pytest.approx([1, 0.6, 0.2, 0.2])
    assert [each(0.3) for each in (sb3.ConstantSchedule(0.1), sb3.get_schedule_fn(0.1))] == [0.1, 0.1]
    with pytest.raises(rl.UsageError, match=r"Import Stable-Baselines3's from tf2rl_offpolicy\.sb3"):
        rl.DQN("MlpPolicy", "CartPole-v1", learning_rate=rl.LinearSchedule(1e-3, 1e-4, 0.5))


def test_running_moments_are_copied_and_combined():
    first = sb3.RunningMeanStd(1e-12, (1,))
    second = first.copy()
    first.update(np.array([[1.0], [3.0]]))
    second.update(np.array([[5.0], [7.0]]))
    first.combine(second)
    assert (first.mean[0], first.var[0], first.count, second.mean[0]) == pytest.approx((4, 5, 4, 6))


def test_questions_about_spaces():
    assert [
        sb3.is_image_space(each) for each in (picture(8, 8, 2), picture(8, 8), spaces.Box(0, 255, (8, 8, 3)))
    ] == [*(True, False, False)]
    assert sb3.is_image_space(spaces.Box(0, 1, (3, 8, 8)), check_channels=True, normalized_image=True)
    assert not sb3.is_image_space(picture(8, 8, 2), check_channels=True)
    assert sb3.is_image_space_channels_first(picture(3, 8, 8))
    assert sb3.maybe_transpose(np.zeros((2, 8, 7, 3)), picture(3, 8, 7)).shape == (2, 3, 8, 7)
    assert sb3.get_obs_shape(PARTS) == {"speed": (3,), "gear": (1,), "lamps": (2,), "cell": (2,)}
    assert sb3.get_flattened_obs_dim(PARTS) == 3 + 3 + 2 + 5
    assert [sb3.get_action_dim(each) for each in PARTS.values()] == [3, 1, 2, 2]
    assert [sb3.is_vectorized_observation(np.zeros(shape), VECTOR) for shape in (3, (1, 3))] == [False, True]
    sb3.check_shape_equal(VECTOR, spaces.Box(0, 1, (3,)))
    with pytest.raises(AssertionError):
        sb3.check_shape_equal(VECTOR, VALVES)
    with pytest.raises(NotImplementedError):
        sb3.check_for_nested_spaces(spaces.Dict(inner=PARTS))
    with pytest.raises(ValueError, match="action space"):
        sb3.check_for_correct_spaces(
            sb3.make_vec_env("CartPole-v1"), sb3.make_vec_env("CartPole-v1").observation_space, VALVES
        )


def test_small_sums():
    assert sb3.explained_variance(np.array([1, 3]), np.array([0, 4])) == 0.75
    assert np.isnan(sb3.explained_variance(np.zeros(2), np.ones(2)))
    with pytest.raises(ValueError, match="shorter"):
        list(sb3.zip_strict("ab", "a"))
    info, text = sb3.get_system_info(print_info=False)
    assert f"- gymnasium: {info['gymnasium']}\n" in text


def test_qrdqn_is_dqn_with_quantiles_and_its_own_defaults(tmp_path):
    model = sb3.QRDQN("MlpPolicy", "CartPole-v1", 0.5, 10, policy_kwargs={"n_quantiles": 3, "net_arch": []})
    assert (model.learning_rate, model.max_grad_norm, model.q_net.output.shape) == (0.5, None, (None, 2, 3))
    model.save(tmp_path / "model")
    loaded = sb3.QRDQN.load(tmp_path / "model")
    assert (loaded.n_quantiles, loaded.policy_kwargs["optimizer_kwargs"]) == (3, {"eps": 0.01 / 32})


def test_use_sde_may_stand_in_policy_kwargs():
    options = {"use_sde": True, "net_arch": [4], "log_std_init": -1}
    model = rl.SAC("MlpPolicy", "Pendulum-v1", policy_kwargs=options, buffer_size=1)
    assert model.use_sde and model.get_parameters()["actor/log_std"].tolist() == [[-1]] * 4
    assert "use_sde" in options
    with pytest.raises(rl.UsageError, match="use_sde is given twice"):
        rl.SAC("MlpPolicy", "Pendulum-v1", policy_kwargs=options, use_sde=False)


def test_a_policy_is_saved_loaded_and_evaluated_by_itself(tmp_path):
    model = rl.SAC("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [4]}, buffer_size=1)
    model.policy.save(tmp_path / "policy")
    returns = [
        rl.evaluate_policy(each, rl.make_vec_env("Pendulum-v1", seed=0), 1)[0]
        for each in (model, model.policy, sb3.MlpPolicy.load(tmp_path / "policy"))
    ]
    assert len(set(returns)) == 1
    model.set_env(rl.VecNormalize("Pendulum-v1"))
    with pytest.raises(rl.UsageError, match="has learned on normalised observations"):
        model.policy.save(tmp_path / "policy")
