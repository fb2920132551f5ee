"""A run that a script trains in several calls of learn, and a live model beside an older checkpoint."""

import contextlib

import gymnasium as gym
import pytest
from model_tasks import assert_same, idle
from resumable_runs import At, checkpoint_steps, dqn, learn, outcome

import tf2rl_offpolicy as rl

ON = {"reset_num_timesteps": False}


def vanish():
    raise rl.NonFiniteError("the one error that writes no checkpoint")


def script(folder, killed_at=None, envs=1):
    """Five calls, between which it changes a setting and the env, and in one of which a callback changes a setting."""
    model = dqn(folder, envs=envs)
    callbacks = [At(killed_at, vanish), At(120, lambda: setattr(model, "gamma", 0.9))]
    with contextlib.suppress(rl.NonFiniteError):
        for call in range(5):
            model.learning_rate = 1e-3 / (call + 1)
            model.get_env().set_attr("x_threshold", 5.0 + call)
            learn(model, folder, callbacks, 100, **ON)
    return model


@pytest.mark.filterwarnings("ignore:If this run is interrupted")
@pytest.mark.parametrize(("envs", "kills", "steps"), [(1, [70, 201, 360, 470], 500), (3, [351], 510)])
def test_five_calls_train_five_times_also_when_the_script_is_killed_and_run_again(
    envs, kills, steps, tmp_path
):
    unbroken = script(tmp_path / "unbroken", envs=envs)
    assert unbroken.num_timesteps == steps
    for step in kills:
        assert script(tmp_path / "broken", step, envs).num_timesteps == step
    for _ in range(2):  # The second time, nothing is left to do.
        again = script(tmp_path / "broken", envs=envs)
        assert outcome(again, tmp_path / "broken") == outcome(unbroken, tmp_path / "unbroken")


def test_a_loop_that_goes_by_the_step_count_and_growing_totals_can_be_run_again(tmp_path):
    for _ in range(2):
        model = idle("CartPole-v1")
        while model.num_timesteps < 30:
            model.learn(10, checkpoint_path=tmp_path / "while", **ON)
        assert len(model.replay_buffer) == 30
        model = idle("CartPole-v1")
        for total in (10, 20, 30):
            model.learn(total, checkpoint_path=tmp_path / "totals")
        assert len(model.replay_buffer) == 30


def test_an_earlier_call_with_other_settings_is_refused(tmp_path):
    model = idle("CartPole-v1").learn(10, checkpoint_path=tmp_path, **ON)
    model.gamma = 0.5
    model.learn(10, checkpoint_path=tmp_path, **ON)
    with pytest.raises(rl.UsageError, match=r"gamma: was 0\.99, is now 0\.5"):
        idle("CartPole-v1", gamma=0.5).learn(10, checkpoint_path=tmp_path, **ON)


def test_a_call_that_was_broken_off_is_finished_by_the_same_call(tmp_path):
    model = idle("CartPole-v1").learn(10, checkpoint_path=tmp_path, **ON)
    assert model.learn(10, At(14), checkpoint_path=tmp_path, **ON).num_timesteps == 14
    assert model.learn(10, checkpoint_path=tmp_path, **ON).num_timesteps == 20
    assert model.learn(10, checkpoint_path=tmp_path, **ON).num_timesteps == 30


def test_a_loaded_model_trains_on_in_its_folder_with_the_replay_that_is_there(tmp_path):
    idle("CartPole-v1").learn(10, checkpoint_path=tmp_path, **ON).save(tmp_path / "model")
    for steps in (20, 30):
        model = rl.DQN.load(tmp_path / "model", gym.make("CartPole-v1")).learn(
            10, checkpoint_path=tmp_path, **ON
        )
        model.save(tmp_path / "model")
        assert model.num_timesteps == len(model.replay_buffer) == steps


def test_a_live_model_is_not_rolled_back(tmp_path):
    model = learn(dqn(tmp_path), tmp_path, total=50)
    model.learn(30, **ON)
    weights = model.get_parameters()
    assert learn(model, tmp_path, total=50).num_timesteps == 80
    assert_same(model.get_parameters(), weights)
    assert learn(model, tmp_path, total=20, **ON).num_timesteps == 100
    assert checkpoint_steps(tmp_path)[-1] == 100

    model.learn(30)  # Its count starts anew, and so falls behind the checkpoint's.
    with pytest.raises(rl.UsageError, match="trained beyond the checkpoint"):
        learn(model, tmp_path, total=200)
    with pytest.raises(rl.UsageError, match="trained beyond the checkpoint"):
        learn(dqn(tmp_path / "other").learn(300), tmp_path, total=400)


def test_weights_that_are_set_between_two_calls_are_kept(tmp_path):
    model = idle("CartPole-v1").learn(10, checkpoint_path=tmp_path)
    model.set_parameters(weights := {name: value + 1 for name, value in model.get_parameters().items()})
    assert_same(model.learn(20, checkpoint_path=tmp_path).get_parameters(), weights)


def test_the_same_call_on_a_finished_model_says_how_to_train_on(tmp_path, capsys):
    model = idle("CartPole-v1").learn(10, checkpoint_path=tmp_path).learn(10, checkpoint_path=tmp_path)
    assert len(model.replay_buffer) == 10
    assert "reset_num_timesteps=False" in capsys.readouterr().err
