"""A policy with history learns from the windows that it acts on, however the steps come in."""

import functools
import io

import gymnasium as gym
import numpy as np
import pytest
from model_tasks import ALGORITHMS, DISCRETE, Ticks, idle, one_of_each, saved, small
from part_envs import Parts, Recall
from remote_envs import Line
from resumable_runs import TINY, killed_at, learn, outcome

import tf2rl_offpolicy as rl

QUICK = {"learning_rate": 0.01, "batch_size": 32, "gamma": 0.5, "jit_compile": True}


def windows_of(model, rows):
    replay = model.trainer.run.replay
    return model.replay_buffer.training_batch(np.array(rows), 0.5, model.n_steps, None, replay.history)


def log_of(observations, actions, following=None, truncated=()):
    count = len(actions)
    return {
        "observation": np.float32(observations[:count])[:, None],
        "action": actions,
        "reward": np.ones(count),
        "next_observation": np.float32(following or observations[1:])[:, None],
        "terminated": np.zeros(count, bool),
        "truncated": np.isin(np.arange(count), truncated),
    }


def test_a_window_has_the_last_observations_and_the_actions_between_them():
    model = idle(Ticks(), history=3)
    model.prefill(log_of([10, 11, 12, 13, 14], [1, 0, 1, 1]))
    batch = windows_of(model, [0, 1, 3])
    assert batch.observation[0][:, :, 0].tolist() == [[10, 10, 10], [10, 10, 11], [11, 12, 13]]
    assert batch.observation[1].tolist() == [[[0, 0], [0, 0]], [[0, 0], [0, 1]], [[1, 0], [0, 1]]]
    assert batch.next_observation[0][:, :, 0].tolist() == [[10, 10, 11], [10, 11, 12], [12, 13, 14]]
    assert batch.next_observation[1].tolist() == [[[0, 0], [0, 1]], [[0, 1], [1, 0]], [[0, 1], [0, 1]]]


def test_an_n_step_transition_ends_on_the_window_of_its_last_step():
    model = idle(Ticks(), history=2, n_steps=3)
    model.prefill(log_of([10, 11, 12, 13, 14], [1, 0, 1, 0]))
    batch = windows_of(model, [0, 2])
    assert batch.reward.tolist() == [1.75, 1.5]
    assert batch.next_observation[0][:, :, 0].tolist() == [[12, 13], [13, 14]]
    assert batch.next_observation[1].tolist() == [[[0, 1]], [[1, 0]]]


@pytest.mark.parametrize(
    "log", [log_of([1, 2, 3, 4], [1, 1, 1], truncated=[1]), log_of([1, 2, 3], [1, 1, 1], [2, 9, 4])]
)
def test_a_window_reaches_over_neither_an_episodes_end_nor_a_gap_in_a_log(log):
    model = idle(Ticks(), history=3)
    model.prefill(log)
    observations, actions = windows_of(model, [2]).observation
    assert observations.ravel().tolist() == [3, 3, 3]
    assert not actions.any()


def test_a_window_does_not_reach_into_rows_that_have_been_overwritten():
    model = idle(Ticks(100), history=3, buffer_size=8).learn(21)
    windows = windows_of(model, range(8)).observation[0][:, :, 0]
    assert sorted(windows.tolist()) == [[max(13, i - 2), max(13, i - 1), i] for i in range(13, 21)]


def test_replay_holds_each_observation_once():
    def size(history):
        model = idle(Ticks(100), history=history, buffer_size=1000).learn(500)
        file = io.BytesIO()
        model.save_replay_buffer(file)
        return len(file.getvalue())

    assert size(16) == size(1)


def of_lengths(*lengths):
    return [functools.partial(Ticks, length) for length in lengths]


VECTORS = {
    "one": lambda: Ticks(5),
    "three": lambda: rl.DummyVecEnv(of_lengths(2, 3, 7)),
    "gymnasium": lambda: gym.vector.SyncVectorEnv(of_lengths(2, 3, 7)),
}


@pytest.mark.parametrize("vector", VECTORS)
def test_training_acts_as_predict_does_with_its_state(vector):
    """The weights stay as they are, so each stored action must be the greedy one of its episode so far."""
    still = {
        "learning_rate": 0,
        "exploration_initial_eps": 0,
        "exploration_final_eps": 0,
        "learning_starts": 0,
    }
    model = small(rl.DQN, VECTORS[vector](), history=3, policy_kwargs={"net_arch": []}, **still)
    # The inputs are three observations and two one-hot actions. Action 1 is best unless either of those was 1.
    kernel = np.column_stack([np.zeros(7), [0, 0, 0, 0, -2, 0, -2]])
    model.set_parameters({"q_net/0/kernel": kernel, "q_net/1/bias": np.array([0.0, 1.0])}, False)
    expected, state = [], None
    for tick in range(7):
        action, state = model.predict([tick], state, deterministic=True)
        expected.append(action)
    assert expected == [1, 0, 0, 1, 0, 0, 1]
    arrays = model.learn(60).replay_buffer.to_arrays()
    assert arrays["action"].tolist() == [expected[int(tick)] for tick in arrays["observation"][:, 0]]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_recalls_what_it_saw_two_steps_ago(name):
    model = one_of_each(name, Recall(name in DISCRETE), history=3, policy_kwargs={"net_arch": [32]}, **QUICK)
    loaded = type(model).load(saved(model.learn(900)))
    assert rl.evaluate_policy(loaded, rl.make_vec_env(lambda: Recall(name in DISCRETE), 3), 30)[0] > -0.2


def test_a_shorter_history_cannot_recall_it():
    model = one_of_each("DQN", Recall(), history=2, **QUICK).learn(900)
    assert rl.evaluate_policy(model, rl.make_vec_env(Recall, 3), 90)[0] < -0.3


def test_deepq_takes_history_and_its_trials_keep_the_state():
    config = {"max_timesteps": 2000, "learning_starts": 100, "lr": 0.01, "history": 3, "seed": 0}
    act = rl.DeepqLearner(Recall(), rl.mlp([16]), config).run()
    assert rl.evaluate_policy(act, rl.make_vec_env(Recall, 3), 30)[0] == 0
    with pytest.raises(rl.UsageError, match=r"act\.predict\(observation, state\)"):
        act(np.zeros(1, np.float32))


def test_cloning_sees_windows():
    cues = np.random.default_rng(0).integers(2, size=100)
    observations = np.column_stack([2 * cues - 1, 0 * cues, 0 * cues]).ravel().tolist()
    actions = np.column_stack([0 * cues, 0 * cues, cues]).ravel()
    model = idle(Recall(), history=3)
    model.pretrain(
        log_of(observations, actions, [0] * 300, range(2, 300, 3)), n_epochs=30, learning_rate=0.02
    )
    assert rl.evaluate_policy(model, rl.make_vec_env(Recall, 3), 30)[0] == 0


def test_hindsight_puts_its_goal_into_the_whole_window():
    model = idle(Line(), policy="MultiInputPolicy", history=3, replay_buffer_class=rl.HerReplayBuffer).learn(
        50
    )
    batch = windows_of(model, range(50))
    for achieved, desired, *_ in (batch.observation, batch.next_observation):
        assert (desired == batch.observation[1][:, :1]).all()
        assert set(np.diff(achieved[:, :, 0]).ravel()) == {0, 1}
    assert 0 < (batch.observation[1] == 9).mean() < 0.5


@pytest.mark.filterwarnings("error::tf2rl_offpolicy.InexactResumeWarning")
@pytest.mark.parametrize(("kind", "name"), [(rl.DQN, "multi-discrete"), (rl.SAC, "dict"), (rl.SAC, "tuple")])
def test_a_run_resumes_exactly_in_the_middle_of_an_episode(kind, name, tmp_path):
    def make(folder):
        env = rl.VecNormalize(rl.make_vec_env(functools.partial(Parts, name, 7), 2, monitor_dir=folder))
        model = kind("MlpPolicy", env, history=4, n_steps=2, prioritized_replay=True, **TINY)
        model.set_logger(rl.configure(folder, ["csv", "tensorboard"]))
        return model

    whole, broken = tmp_path / "whole", tmp_path / "broken"
    killed_at(62, make(broken), broken, total=100)
    assert outcome(learn(make(broken), broken, total=100), broken) == outcome(
        learn(make(whole), whole, total=100), whole
    )


@pytest.mark.parametrize(
    ("observation", "arguments", "message"),
    [
        ([0], {"state": np.zeros(6)}, r"state must have shape \(7,\), but has shape \(6,\)"),
        ([[0], [0]], {"state": np.zeros(7)}, r"state must have shape \(2, 7\), but has shape \(7,\)"),
        ([0], {"state": True}, "state must have shape .* but is True"),
        ([0], {"state": np.full(7, np.nan)}, "state holds a NaN"),
        ([[0], [0]], {"episode_start": [1, 0, 0]}, "a flag for each of the 2 observations"),
    ],
)
def test_a_wrong_state_is_refused(observation, arguments, message):
    with pytest.raises(rl.UsageError, match=message):
        idle(Ticks(), history=3).predict(observation, **arguments)


class OwnSample(rl.ReplayBuffer):
    def sample(self, batch_size):
        return super().sample(batch_size)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"history": 0}, "history must be"),
        ({"history": 2, "param_noise": True}, "param_noise cannot go with history"),
        ({"history": 2, "replay_buffer_class": OwnSample}, "own sample method .* cannot go with history"),
    ],
)
def test_what_cannot_go_with_history_is_refused(settings, message):
    with pytest.raises(rl.UsageError, match=message):
        small(rl.DQN, Ticks(), **settings).learn(20)
