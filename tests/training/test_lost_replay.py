"""A checkpoint is a model too, damage to its replay costs only those rows, and reading it takes little memory."""

import subprocess
import sys
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from goal_envs import Line
from gymnasium import spaces
from model_tasks import assert_same, idle, small
from resumable_runs import contents

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.state import _segments


class Counter(gym.Env):
    """Each pixel shows the number of steps and resets so far."""

    observation_space, action_space = spaces.Box(0, 9999, (8, 8, 1)), spaces.Discrete(2)
    count = 0

    def show(self):
        self.count += 1
        return np.full((8, 8, 1), self.count, np.float32)

    def reset(self, *, seed=None, options=None):
        return self.show(), {}

    def step(self, action):
        return self.show(), float(self.count), self.count % 7 == 0, False, {}

    def get_state(self):
        return {"count": self.count}

    def set_state(self, state):
        self.count = state["count"]


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(_segments, "INLINE_BYTES", 500)


def flip_a_bit(path, member="1.npy"):
    with zipfile.ZipFile(path) as archive:
        place = archive.getinfo(member).header_offset + archive.getinfo(member).compress_size + 30
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)


def shared_segments(folder):
    """The files that both checkpoints need, oldest first."""
    texts = [zipfile.ZipFile(path).read("data").decode() for path in folder.glob("checkpoint-*")]
    found = [path for path in (folder / "replay").iterdir() if all(path.name in text for text in texts)]
    return sorted(found, key=lambda path: path.stat().st_mtime_ns)


def test_a_checkpoint_opens_as_a_model_whatever_its_replay_is_like(tmp_path):
    model = small(rl.DQN, rl.VecNormalize(rl.make_vec_env("CartPole-v1")), train_freq=7)
    model.learn(100, checkpoint_path=tmp_path, checkpoint_freq=20)
    flip_a_bit(shared_segments(tmp_path)[0])
    raw = np.random.default_rng(0).normal(size=(50, 4))
    for source in (tmp_path, max(tmp_path.glob("checkpoint-*"))):
        loaded = rl.DQN.load(source, "CartPole-v1")
        assert_same(loaded.get_parameters(), model.get_parameters())
        for act in (loaded.act, rl.ActWrapper.load(source)):
            np.testing.assert_array_equal(act(raw, stochastic=False), model.act(raw, stochastic=False))
    assert loaded.learn(10, reset_num_timesteps=False).num_timesteps == 110


MODELS = {
    "stacked frames": lambda: idle(
        rl.VecFrameStack(rl.make_vec_env(Counter, 2), 3), buffer_size=90, prioritized_replay=True
    ),
    "hindsight": lambda: idle(Line(), rl.SAC, policy="MultiInputPolicy", buffer_size=90, **HINDSIGHT),
}
HINDSIGHT = {"replay_buffer_class": rl.HerReplayBuffer, "replay_buffer_kwargs": {"copy_info_dict": True}}


def rows_of(model):
    arrays = model.replay_buffer.to_arrays()
    arrays.pop("truncated")
    return {b"".join(each[row].tobytes() for each in arrays.values()) for row in range(len(arrays["reward"]))}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("harm", [flip_a_bit, lambda path: path.unlink()], ids=["a bit", "a file"])
@pytest.mark.parametrize("name", MODELS)
def test_a_run_goes_on_without_the_lost_rows_if_the_user_says_so(name, harm, tmp_path, capsys):
    options = {"checkpoint_path": tmp_path, "checkpoint_freq": 20}
    whole = rows_of(MODELS[name]().learn(120, **options))
    kept = contents(tmp_path)
    for segment in shared_segments(tmp_path)[-6:]:  # Among them are some of every table.
        harm(segment)
        with pytest.raises(rl.FileFormatError, match="resume_despite='lost_replay'"):
            MODELS[name]().learn(120, **options)
        model = MODELS[name]().learn(120, resume_despite="lost_replay", **options)
        assert set() < rows_of(model) < whole
        assert f"{90 - len(model.replay_buffer)} transitions of replay are lost" in capsys.readouterr().err
        assert MODELS[name]().learn(300, **options).replay_buffer.sample(64).rewards.shape == (64,)
        for path in contents(tmp_path):
            path.unlink()
        for path, data in kept.items():
            path.write_bytes(data)


MEASURE = """
import sys, numpy as np, psutil, resource
from gymnasium import spaces
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.state._checkpoints import Checkpoints
buffer, folder = ReplayBuffer(9000, spaces.Box(0, 1, (10_000,)), spaces.Discrete(2)), Checkpoints(sys.argv[1])
before = psutil.Process().memory_info().rss
if found := folder.load():
    buffer.set_state(found[0])
else:
    for step in range(3000):
        buffer.add(np.full(10_000, step), 0, 0.0, np.full(10_000, step + 1), False)
    folder.save(buffer.get_state(), 0)
assert len(buffer) == 3000 and buffer.sample(9).next_observations.min() > 0
print(int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) * 1024 - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak from /proc.")
def test_resuming_takes_at_most_a_tenth_more_memory_than_replay(tmp_path):
    writing, reading = (
        int(subprocess.check_output([sys.executable, "-c", MEASURE, tmp_path])) for _ in range(2)
    )
    assert 120e6 < reading < 1.1 * writing < 150e6
