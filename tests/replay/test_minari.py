import json

import numpy as np
import pytest
from gymnasium import spaces

from tf2rl_offpolicy._errors import FileFormatError, MissingFileError, UsageError
from tf2rl_offpolicy.replay import ReplayBuffer, _minari

minari = pytest.importorskip("minari")

PLANT = spaces.Dict({"level": spaces.Box(0, 9, (1,), np.float64), "pair": spaces.Tuple([spaces.Discrete(9)])})
VALVE = spaces.Box(0, 16, (1,))
ID = "plant/by-hand-v0"


def episode(steps, terminated):
    steps = np.array(steps)
    return minari.data_collector.EpisodeBuffer(
        observations={"level": steps[:, None] / 2, "pair": (steps,)},
        actions=np.float32(steps[:-1, None] * 2),
        rewards=list(-steps[:-1]),
        terminations=[False] * (len(steps) - 2) + [terminated],
        truncations=[False] * (len(steps) - 1),
    )


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    # The first episode stops without a flag, on the observation that the second starts from.
    episodes = [episode([0, 1, 2], False), episode([2, 5, 7], True)]
    with pytest.warns(UserWarning):  # Of the author and other details that it lacks.
        return minari.create_dataset_from_buffers(ID, episodes, observation_space=PLANT, action_space=VALVE)


def test_a_data_set_loads_as_an_object_by_its_id_and_from_its_folder(dataset, tmp_path):
    for source in (dataset, ID, tmp_path / ID, tmp_path / ID / "data"):
        buffer = ReplayBuffer(8, PLANT, VALVE)
        assert buffer.prefill(source) == 4
        assert {name: array.ravel().tolist() for name, array in buffer.to_arrays().items()} == {
            "observation.level": [0, 0.5, 1, 2.5],
            "observation.pair.0": [0, 1, 2, 5],
            "next_observation.level": [0.5, 1, 2.5, 3.5],
            "next_observation.pair.0": [1, 2, 5, 7],
            "action": [0, 2, 4, 10],
            "reward": [0, -1, -2, -5],
            "terminated": [False, False, False, True],
            "truncated": [False, True, False, False],
        }


def test_a_bad_step_is_named_with_its_episode_and_a_filter_leaves_it_out(dataset):
    valve = spaces.Box(0, 8, (1,))
    with pytest.warns(UserWarning):
        episodes = [episode([0, 1, 2], False), episode([2, 5, 7], True)]
        dataset = minari.create_dataset_from_buffers(
            bad := "plant/bad-v0", episodes, observation_space=PLANT, action_space=valve
        )
    buffer = ReplayBuffer(8, PLANT, valve)
    with pytest.raises(UsageError, match=rf"{bad}.*outside the action space.*episode 1, step 1: 10"):
        buffer.prefill(bad)
    assert len(buffer) == 0
    assert buffer.prefill(dataset.filter_episodes(lambda each: each.id == 0)) == 2


def test_an_id_that_is_not_here_is_not_downloaded(dataset):
    with pytest.raises(MissingFileError, match=rf"Did you mean '{ID}'.*minari download plant/by-hand-v1"):
        ReplayBuffer(8, PLANT, VALVE).prefill("plant/by-hand-v1")


def test_a_folder_that_cannot_be_read_is_named_with_the_cause(dataset, tmp_path, monkeypatch):
    buffer, data = ReplayBuffer(8, PLANT, VALVE), tmp_path / ID / "data"
    with pytest.raises(UsageError, match="not a Minari data set"):
        buffer.prefill(tmp_path)
    monkeypatch.setattr(_minari, "memory_limit", lambda: 100)
    with pytest.raises(UsageError, match="half of this machine's memory"):
        buffer.prefill(ID)
    (data / "main_data.hdf5").write_bytes(b"cut off")
    with pytest.raises(FileFormatError, match=ID):
        buffer.prefill(ID)
    (data / "metadata.json").write_text(json.dumps({"env_spec": "{}"}))
    with pytest.raises(UsageError, match="would run the env code"):
        buffer.prefill(ID)


def test_a_data_set_of_other_spaces_is_refused_with_both(dataset):
    with pytest.raises(UsageError, match=r"action space Box\(0.0, 16.0.*the model's is Box\(0.0, 32.0"):
        ReplayBuffer(8, PLANT, spaces.Box(0, 32, (1,))).prefill(dataset)
    wider = spaces.Dict({**PLANT, "level": spaces.Box(0, 90, (1,), np.float64)})
    with pytest.raises(UsageError, match="recorded with the observation space"):
        ReplayBuffer(8, wider, VALVE).prefill(ID)
    assert ReplayBuffer(8, PLANT, spaces.Box(0, 16, (1,), np.float64)).prefill(dataset) == 4
