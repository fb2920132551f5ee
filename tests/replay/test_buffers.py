import io
import zipfile

import numpy as np
import pytest
from counting_envs import fingerprint, through_a_file
from gymnasium import spaces

from tf2rl_offpolicy._errors import FileFormatError, MissingFileError, NonFiniteError, UsageError
from tf2rl_offpolicy.replay import ExpertDataset, PrioritizedReplayBuffer, ReplayBuffer, _storage

LINE, RANGE = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(0, 100, (1,))


def prioritized(size, alpha, priorities):
    buffer = PrioritizedReplayBuffer(size, alpha, seed=0)
    for t in range(len(priorities)):
        buffer.add(t, 0, 0.0, t + 1, False)
    buffer.update_priorities(range(len(priorities)), priorities)
    return buffer


def log(**changes):
    fields = {"observation": [[0], [1], [2]], "next_observation": [[1], [2], [3]], "action": [75, 0, 100]}
    return {**fields, "reward": [1, 2, 3], "terminated": [0, 0, 0], "truncated": [0, 0, 0], **changes}


def test_the_ring_keeps_the_newest_and_draws_them_evenly():
    buffer = ReplayBuffer(4, seed=0)
    for t in range(6):
        buffer.add(np.array([t], np.uint8), t, t / 2, np.array([t + 1], np.uint8), t == 3)
    obs, action, reward, following, done = buffer.sample(4000)
    assert (len(buffer), buffer.size(), buffer.pos, buffer.full) == (4, 4, 2, True)
    assert (buffer.can_sample(4), buffer.can_sample(5), obs.dtype) == (True, False, np.uint8)
    assert np.bincount(action) / 4000 == pytest.approx([0, 0, 0.25, 0.25, 0.25, 0.25], abs=0.02)
    assert np.array_equal([obs[:, 0], reward * 2, following[:, 0] - 1], [action] * 3)
    assert np.array_equal(done, action == 3)


def test_the_buffer_copies_an_array_that_the_caller_reuses():
    buffer, observation = ReplayBuffer(4), {"x": np.zeros(1)}
    buffer.add(observation, 0, 0.0, observation, False)
    observation["x"] += 1
    buffer.add(observation, 0, 0.0, observation, False)
    assert buffer.to_arrays()["observation.x"].tolist() == [[0], [1]]


@pytest.mark.parametrize("earlier", [0, 4, 9])
@pytest.mark.parametrize(
    ("ending", "reward", "discount", "target"),
    [(None, 5.23, 0.729, 12.52), ("terminated", 2.8, 0, 2.8), ("truncated", 2.8, 0.81, 10.9)],
)
def test_n_step_returns_stop_at_the_end_of_an_episode(earlier, ending, reward, discount, target):
    buffer = ReplayBuffer(5)
    for _ in range(earlier):
        buffer.add(-1, 0, 50.0, -1, True)
    buffer.add(0, 0, 1.0, 1, False)
    buffer.add(1, 0, 2.0, 2, ending == "terminated", truncated=ending == "truncated")
    buffer.add(2, 0, 100.0 if ending else 3.0, 3, False)
    buffer.add(3, 0, 100.0, 4, True)
    batch = buffer.view_rows(np.array([earlier % 5]), 0.9, 3)
    assert (batch.reward[0], batch.discount[0]) == pytest.approx((reward, discount))
    assert batch.reward[0] + 10 * batch.discount[0] == pytest.approx(target)
    assert batch.next_observation[0].tolist() == [2 if ending else 3]


def test_rewards_are_scaled_one_by_one_before_they_are_summed():
    buffer = ReplayBuffer(5, LINE, RANGE)
    buffer.prefill(log())
    batch = buffer.view_rows(np.arange(3), 0.5, 3, lambda reward: np.minimum(reward, 2))
    assert batch.reward.tolist() == [2.5, 3, 2]


@pytest.mark.parametrize(
    ("last", "target"),
    [
        ({"done": False, "truncated": True}, 5.5),
        ({"done": True, "info": {"TimeLimit.truncated": True}}, 5.5),
        ({"done": True, "truncated": True}, 1),
    ],
)
def test_a_time_limit_bootstraps_from_the_true_last_observation(last, target):
    buffer = ReplayBuffer(8)
    for t in range(3):
        buffer.add(t, 0, 1.0, t + 1, **(last if t == 2 else {"done": False}))
    buffer.add(0, 0, 1.0, 1, False)
    batch = buffer.view_rows(np.array([2]), 0.9, 1)
    assert batch.next_observation[0].tolist() == [3]
    assert batch.reward[0] + 5 * batch.discount[0] == pytest.approx(target)


@pytest.mark.parametrize(
    ("size", "alpha", "beta", "priorities", "shares", "weights"),
    [
        (
            4,
            0.6,
            0.4,
            [1, 2, 3, 4],
            [0.148230, 0.224674, 0.286555, 0.340542],
            [1, 0.846745, 0.768229, 0.716978],
        ),
        (10, 1, 1, [1, 3], [0.25, 0.75], [1, 1 / 3]),
    ],
)
def test_rows_are_drawn_and_weighted_by_priority(size, alpha, beta, priorities, shares, weights):
    batch = prioritized(size, alpha, priorities).sample(100_000, beta)
    assert np.bincount(batch.indices) / 100_000 == pytest.approx(shares, abs=2.1e-5)
    assert np.allclose(batch.weights, np.array(weights)[batch.indices], rtol=0, atol=1e-6)
    assert np.array_equal(batch.observations, batch.indices)


def test_each_of_several_batches_covers_every_stratum():
    rows, _ = prioritized(4, 1, [1, 1, 1, 1]).draw_rows(3, 4, 1.0)
    assert rows.tolist() == [0, 1, 2, 3] * 3


def test_a_query_for_the_whole_mass_gives_the_last_row_with_a_finite_weight():
    class Ones:
        random = staticmethod(np.ones)

    rows, weights = prioritized(500, 1, np.arange(1, 101))._priorities.sample(Ones, 1, 1, 1.0)
    assert (rows.tolist(), weights.tolist()) == ([99], [0.01])


@pytest.mark.parametrize(
    ("rows", "priorities", "message"),
    [
        ([0], [0.0], "above 0"),
        ([0], [np.nan], "finite"),
        ([0], [1e-200], "too extreme"),
        ([0], [1e200], "too extreme"),
        ([2], [1.0], "from 0 to 1"),
        ([-1], [1.0], "from 0 to 1"),
        ([0.5], [1.0], "whole numbers"),
        ([0, 1], [1.0], "one priority per index"),
    ],
)
def test_bad_priorities_are_refused(rows, priorities, message):
    with pytest.raises(UsageError, match=message):
        prioritized(4, 2, [1, 2]).update_priorities(rows, priorities)


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"obs": [1, 2]}, UsageError, r"observation must be numbers of shape \(1,\)"),
        ({"obs": [[1], [1, 2]]}, UsageError, "observation must be numbers"),
        ({"obs": [1e300]}, UsageError, "cannot hold"),
        ({"next_obs": [np.nan]}, NonFiniteError, "observation must be finite"),
        ({"reward": np.inf}, NonFiniteError, "reward must be finite"),
        ({"reward": 1e39}, UsageError, "reward as float32"),
        ({"action": [75.0]}, UsageError, "from -1 to 1"),
    ],
)
def test_a_bad_transition_is_refused_and_nothing_is_stored(change, kind, message):
    buffer = ReplayBuffer(4, LINE, RANGE)
    with pytest.raises(kind, match=message):
        buffer.add(**{"obs": [0], "action": [0], "reward": 0, "next_obs": [1], "done": False, **change})
    assert len(buffer) == 0


def test_bad_sizes_and_an_empty_buffer_are_refused():
    with pytest.raises(UsageError, match="size must be a whole number of at least 1"):
        ReplayBuffer(0)
    with pytest.raises(UsageError, match="empty"):
        ReplayBuffer(4).sample(1)
    with pytest.raises(UsageError, match="batch_size must be"):
        prioritized(4, 1, [1]).sample(0)


@pytest.mark.parametrize(("stacking", "needed"), [({}, r"28\.3"), ({0: (-1, 4)}, r"7\.1")])
def test_a_buffer_that_cannot_fit_is_refused_with_both_figures(monkeypatch, stacking, needed):
    monkeypatch.setattr(_storage, "memory_limit", lambda: 4 * 10**9)
    buffer = ReplayBuffer(10**6, spaces.Box(0, 255, (84, 84, 4), np.uint8), spaces.Discrete(2))
    buffer._stacking = stacking
    with pytest.raises(UsageError, match=rf"needs {needed} GB.*has 4\.0 GB"):
        buffer._create_storage()


def test_a_state_that_does_not_fit_changes_nothing():
    def keyed(*keys, size=4):
        buffer = ReplayBuffer(size, spaces.Dict([(key, LINE) for key in keys]), RANGE)
        buffer.add(dict.fromkeys(keys, 0), 0, 0, dict.fromkeys(keys, 1), False)
        return buffer

    buffer, broken = keyed("a", "b"), through_a_file(keyed("a", "b").get_state())
    before = fingerprint(buffer.get_state())
    broken["storage"]["rows"].columns["slots"][0] = 99
    for state, message in [
        (keyed("a", "b", size=5).get_state(), "buffer_size is 5"),
        (keyed("a").get_state(), "observation_space"),
        (keyed("b", "a").get_state(), "observation_space"),
        (broken, "not there"),
    ]:
        with pytest.raises(ValueError, match=message):
            buffer.set_state(state)
    assert fingerprint(buffer.get_state()) == before


def test_priorities_are_converted_to_another_alpha():
    buffer = PrioritizedReplayBuffer(4, 1.0)
    buffer.set_state(prioritized(4, 0.5, [1, 3]).get_state())
    assert buffer.sample(4, 1.0).weights == pytest.approx([1, 1 / 3, 1 / 3, 1 / 3])


def test_logged_transitions_are_stored_in_model_units_and_come_back_in_env_units(tmp_path):
    np.savez(tmp_path / "log.npz", **log())
    buffer = ReplayBuffer(8, LINE, RANGE)
    assert buffer.prefill(tmp_path / "log.npz") == 3
    assert buffer.view_rows(np.arange(3), 1.0, 1).action.tolist() == [[0.5], [-1], [1]]
    arrays = {name: array.tolist() for name, array in buffer.to_arrays().items()}
    assert arrays == log(action=[[75], [0], [100]], truncated=[0, 0, 1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [1, np.nan, 3]}, "reward is not finite in row 1"),
        ({"reward": [1, 2, 1e39]}, "reward is too large for float32 in row 2"),
        ({"reward": [1, 2]}, "reward 2"),
        ({"action": [0, 0, 101]}, "outside the action space.*in row 2"),
        ({"terminated": [0, 2, 0]}, "neither true nor false in row 1"),
        ({"observation": [[0, 0]] * 3}, r"observation have shape \(2,\)"),
        ({"observation": [[0], [1, 1], [2]]}, "different shapes"),
        ({"truncated": {}}, "lack truncated"),
    ],
)
def test_a_bad_log_is_refused_whole(change, message):
    buffer = ReplayBuffer(8, LINE, RANGE)
    with pytest.raises(UsageError, match=message):
        buffer.prefill(log(**change))
    assert len(buffer) == 0


def test_a_missing_pickled_or_forged_npz_file_is_named(tmp_path):
    np.savez(tmp_path / "pickled.npz", **log(reward=np.array([{}, {}, {}])))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    with zipfile.ZipFile(tmp_path / "forged.npz", "w") as archive:
        archive.writestr("reward.npy", header.getvalue())
    for name, kind in [
        ("absent", MissingFileError),
        ("pickled", FileFormatError),
        ("forged", FileFormatError),
    ]:
        with pytest.raises(kind, match=rf"{name}\.npz"):
            ReplayBuffer(8, LINE, RANGE).prefill(tmp_path / f"{name}.npz")


def demonstrations(**changes):
    steps = np.arange(10)
    fields = {"obs": steps[:, None], "actions": -steps, "rewards": np.ones(10)}
    return {**fields, "episode_starts": np.isin(steps, [0, 3, 8]), "episode_returns": [3, 5, 2], **changes}


@pytest.mark.parametrize("first_is_marked", [True, False])
@pytest.mark.parametrize(("limit", "steps", "episodes"), [(-1, 10, 3), (1, 3, 1), (2, 8, 2), (9, 10, 3)])
def test_a_limit_keeps_that_many_episodes(first_is_marked, limit, steps, episodes):
    data = demonstrations()
    data["episode_starts"][0] = first_is_marked
    dataset = ExpertDataset(traj_data=data, traj_limitation=limit, verbose=0)
    assert (dataset.num_transition, dataset.num_traj) == (steps, episodes)
    assert dataset.actions.tolist() == [-step for step in range(steps)]
    assert dataset.returns.tolist() == [3, 5, 2][:episodes]


@pytest.mark.parametrize("randomize", [True, False])
def test_an_epoch_covers_the_training_part_once(randomize):
    dataset, rng = ExpertDataset(None, demonstrations(), 0.7, 3, -1, randomize, 0), np.random.default_rng(0)
    training, validation = dataset.split_rows(rng)
    batches = list(dataset.row_batches(training, rng))
    order = np.concatenate([*batches, validation]).tolist()
    assert [len(batch) for batch in batches] == [3, 3, 1]
    assert sorted(order) == list(range(10))
    assert (order != sorted(order)) == randomize


def test_demonstrations_with_dict_observations_load_from_a_file(tmp_path, capsys):
    data = demonstrations()
    data["obs.x"] = data.pop("obs")
    np.savez(tmp_path / "expert.npz", **data)
    assert ExpertDataset(tmp_path / "expert.npz").observations["x"].ravel().tolist() == list(range(10))
    assert capsys.readouterr().out == "Demonstrations: 3 episodes, 10 steps, mean return 3.33\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"expert_path": "a.npz", "traj_data": demonstrations()}, "exactly one"),
        ({"traj_data": {"obs": [1]}}, "lack actions, rewards"),
        ({"traj_data": demonstrations(actions=[1])}, "one entry per step"),
        ({"traj_data": demonstrations(actions=1)}, "one entry per step"),
        ({"traj_data": demonstrations(), "train_fraction": 0}, "train_fraction"),
    ],
)
def test_bad_demonstrations_are_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        ExpertDataset(**arguments)
