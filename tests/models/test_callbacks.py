"""The callbacks, and ``evaluate_policy``."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from model_tasks import Spy, Ticks, assert_same, idle, small

from tf2rl_offpolicy import (
    DQN,
    BaseCallback,
    CallbackList,
    CheckpointCallback,
    DummyVecEnv,
    EvalCallback,
    EveryNTimesteps,
    LogEveryNTimesteps,
    Monitor,
    ProgressBarCallback,
    StopTrainingOnMaxEpisodes,
    StopTrainingOnNoModelImprovement,
    StopTrainingOnRewardThreshold,
    VecNormalize,
    evaluate_policy,
    make_vec_env,
)


class Diary(BaseCallback):
    def __init__(self, stop_at=None):
        super().__init__()
        self.stop_at, self.events = stop_at, []

    def _init_callback(self):
        self.events.append("init")

    def _on_training_start(self):
        self.events.append("start")

    def _on_rollout_start(self):
        self.events.append(f"rollout after {self.model.n_updates}")

    def _on_step(self):
        self.events.append(self.num_timesteps)
        return self.n_calls != self.stop_at

    def _on_rollout_end(self):
        self.events.append(f"rolled after {self.model.n_updates}")

    def _on_training_end(self):
        self.events.append(f"end after {self.model.n_updates}")


class Zeros:
    def predict(self, observations, state=None, episode_start=None, deterministic=False):
        return np.zeros(len(observations), int), None


def test_events_come_in_order_with_the_updates_between_rollouts():
    diary = Diary()
    small(DQN, Ticks(), train_freq=2, learning_starts=0).learn(4, [diary])
    assert diary.events == [
        *("init", "start", "rollout after 0", 1, 2, "rolled after 0"),
        *("rollout after 1", 3, 4, "rolled after 1", "end after 2"),
    ]


def test_stopping_keeps_the_last_transition_and_tells_every_callback():
    first, second = Diary(stop_at=3), Diary()
    model = idle(Ticks()).learn(100, CallbackList([first, second]))
    assert (model.num_timesteps, model.replay_buffer.size()) == (3, 3)
    assert first.events[-2:] == second.events[-2:] == [3, "end after 0"]


@pytest.mark.parametrize(("result", "steps"), [(None, 4), (True, 4), (False, 1), (0, 1), (np.False_, 1)])
def test_a_false_result_other_than_none_stops(result, steps):
    assert idle(Ticks()).learn(4, lambda known, _: result).num_timesteps == steps


def test_locals_are_fresh_on_each_step_in_every_child():
    env = Ticks(2, truncate=True)
    spy = Spy(lambda callback: dict(callback.locals))
    model = idle(env).learn(1).learn(2, [EveryNTimesteps(1, [spy])], reset_num_timesteps=False)
    ended, running = spy.seen
    assert [ended[name].tolist() for name in ("new_obs", "rewards", "dones")] == [[[0]], [1], [True]]
    assert (ended["infos"][0]["terminal_observation"], ended["infos"][0]["TimeLimit.truncated"]) == (
        [2],
        True,
    )
    assert (running["new_obs"], running["dones"], running["actions"]) == ([[1]], [False], [env.actions[-1]])
    assert (running["self"], running["total_timesteps"], running["tb_log_name"]) == (model, 3, "DQN")
    assert (spy.model, spy.training_env, spy.logger) == (model, model.get_env(), model.logger)
    assert isinstance(spy.parent, EveryNTimesteps)


def test_callbacks_and_evaluation_change_no_bit_of_training():
    def weights(callback):
        return small(DQN, "CartPole-v1", train_freq=2).learn(60, callback).get_parameters()

    evaluation = EvalCallback(gym.make("CartPole-v1"), eval_freq=20, deterministic=False, verbose=0)
    assert_same(weights(None), weights([Diary(), evaluation]))


def test_a_callback_that_forgets_its_base_class_or_learns_again_is_told():
    class Forgetful(Diary):
        def __init__(self):
            pass

    with pytest.raises(ValueError, match=r"super\(\).__init__"):
        idle(Ticks()).learn(1, [Forgetful()])
    with pytest.raises(ValueError, match="while the model is learning"):
        idle(Ticks()).learn(1, lambda known, _: known["self"].learn(1))


def test_every_n_timesteps_counts_the_steps_of_all_envs_and_starts_over_with_the_model():
    spy = Spy(lambda callback: callback.num_timesteps)
    every = EveryNTimesteps(5, spy)
    idle(make_vec_env(Ticks, 2)).learn(20, every).learn(6, every)
    assert spy.seen == [6, 12, 18, 6]


def test_log_every_n_timesteps_dumps_the_log(capsys):
    idle(Ticks(), verbose=1).learn(10, LogEveryNTimesteps(3), log_interval=None)
    rows = [line for line in capsys.readouterr().out.splitlines() if "total_timesteps" in line]
    assert [int(row.strip(" |").split()[-1]) for row in rows] == [3, 6, 9]


def test_max_episodes_counts_per_env():
    assert idle(make_vec_env(Ticks, 2)).learn(1000, StopTrainingOnMaxEpisodes(3)).num_timesteps == 30


def test_checkpoint_callback_writes_models_replay_and_statistics(tmp_path):
    model = idle(VecNormalize(make_vec_env(Ticks, 2)))
    model.learn(12, CheckpointCallback(3, tmp_path / "new", "mine", True, True))
    assert {each.name for each in (tmp_path / "new").iterdir()} == {
        f"mine_{kind}{steps}_steps.{'pkl' if kind else 'zip'}"
        for kind in ("", "replay_buffer_", "vecnormalize_")
        for steps in (6, 12)
    }
    env = VecNormalize.load(tmp_path / "new/mine_vecnormalize_6_steps.pkl", make_vec_env(Ticks, 2))
    loaded = DQN.load(tmp_path / "new/mine_6_steps", env)
    loaded.load_replay_buffer(tmp_path / "new/mine_replay_buffer_6_steps.pkl")
    assert (loaded.num_timesteps, loaded.replay_buffer.size()) == (6, 6)
    assert env.obs_rms.mean == pytest.approx([1.5], abs=1e-3)


def test_one_progress_bar_shows_and_closes_after_an_error(capsys, monkeypatch):
    idle(Ticks()).learn(10, ProgressBarCallback(), progress_bar=True)
    assert capsys.readouterr().err.count("10/10 steps") == 1
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with pytest.raises(ZeroDivisionError):
        idle(Ticks()).learn(10, [ProgressBarCallback(), lambda *_: 1 / 0])
    assert "\x1b[?25h" in capsys.readouterr().err  # The cursor is shown again.


def scripted(pays, **options):
    """Evaluates after every step, on one-step episodes that pay these in turn."""
    env = Ticks(1)
    evaluation = EvalCallback(env, n_eval_episodes=2, eval_freq=1, verbose=0, **options)
    model = idle(Ticks())
    model.learn(len(pays), [lambda *_: setattr(env, "pay", pays[model.num_timesteps - 1]), evaluation])
    return model, evaluation


def test_eval_callback_keeps_the_results_and_only_a_strictly_better_model(tmp_path):
    best, after = (Spy(lambda callback: callback.num_timesteps) for _ in range(2))
    paths = {"log_path": tmp_path, "best_model_save_path": tmp_path}
    _, evaluation = scripted([1, 3, 3, 2], callback_on_new_best=best, callback_after_eval=after, **paths)
    assert (best.seen, after.seen) == ([1, 2], [1, 2, 3, 4])
    assert (evaluation.best_mean_reward, evaluation.last_mean_reward) == (3, 2)
    assert DQN.load(tmp_path / "best_model.zip").num_timesteps == 2
    with np.load(tmp_path / "evaluations.npz") as results:
        assert results["results"].tolist() == [[1, 1], [3, 3], [3, 3], [2, 2]]
        assert results["ep_lengths"].tolist() == [[1, 1]] * 4
        assert results["successes"].sum(1).tolist() == [1] * 4


def test_training_stops_at_the_reward_threshold():
    assert scripted([1, 2, 3, 4], callback_on_new_best=StopTrainingOnRewardThreshold(3))[0].num_timesteps == 3
    with pytest.raises(ValueError, match="needs an EvalCallback"):
        idle(Ticks()).learn(1, StopTrainingOnRewardThreshold(3))


@pytest.mark.parametrize(("min_evals", "steps"), [(0, 5), (5, 7)])
def test_training_stops_after_too_many_evaluations_without_a_new_best(min_evals, steps):
    stop = StopTrainingOnNoModelImprovement(1, min_evals)
    assert scripted([1, 1, 2, 2, 2, 2, 2, 2, 2], callback_after_eval=stop)[0].num_timesteps == steps


def test_an_eval_freq_of_zero_never_evaluates():
    env = Ticks()
    idle(Ticks()).learn(5, EvalCallback(env, eval_freq=0))
    assert env.actions == []


def test_evaluating_in_the_training_env_stores_no_false_transition():
    env = Ticks()
    model = idle(env)
    with pytest.warns(UserWarning, match="is the training env"):
        model.learn(8, EvalCallback(env, n_eval_episodes=1, eval_freq=3, verbose=0))
    evaluate_policy(model, env, 1)
    stored = model.learn(1, reset_num_timesteps=False).replay_buffer.to_arrays()
    assert stored["observation"].ravel().tolist() == [0, 1, 2, 0, 1, 2, 0, 1, 0]
    np.testing.assert_array_equal(stored["next_observation"], stored["observation"] + 1)


def test_each_env_plays_its_quota_so_short_episodes_are_not_favoured():
    env = DummyVecEnv([lambda: Monitor(Ticks(1)), lambda: Monitor(Ticks(5))])
    assert evaluate_policy(Zeros(), env, 4) == (3, 2)
    assert evaluate_policy(Zeros(), env, 3, return_episode_rewards=True) == ([1, 5, 5], [1, 5, 5])
    with pytest.raises(AssertionError, match="threshold"):
        evaluate_policy(Zeros(), env, 4, reward_threshold=3)


def test_evaluation_skips_the_filler_steps_of_a_gymnasium_vector_env():
    env = gym.vector.SyncVectorEnv([lambda: Ticks(2), lambda: Ticks(3)])
    assert evaluate_policy(Zeros(), env, 4, return_episode_rewards=True)[1] == [2, 3, 2, 3]


def test_returns_are_the_monitors_and_a_missing_monitor_gets_a_warning():
    def scaled(env):
        return gym.wrappers.TransformReward(env, lambda reward: 10 * reward)

    with warnings.catch_warnings(action="error"):
        assert evaluate_policy(Zeros(), scaled(Monitor(Ticks())), 1) == (5, 0)
        assert evaluate_policy(Zeros(), Ticks(), 1) == (5, 0)
        assert evaluate_policy(Zeros(), scaled(Ticks()), 1, warn=False) == (50, 0)
    with pytest.warns(UserWarning, match="no Monitor"):
        evaluate_policy(Zeros(), scaled(Ticks()), 1)


def test_evaluation_renders_and_calls_back_on_each_step():
    env, seen = Ticks(2), []
    env.render = lambda: seen.append("render")

    def note(known, _):
        seen.append((known["observations"].item(), known["reward"], known["done"]))

    evaluate_policy(Zeros(), env, 1, render=True, callback=note)
    assert seen == [(0, 1, False), "render", (1, 1, True), "render"]


def test_the_keras_network_is_not_taken_for_a_model():
    with pytest.raises(ValueError, match="ActWrapper"):
        evaluate_policy(idle(Ticks()).q_net, Ticks())
