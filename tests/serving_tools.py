"""Tiny envs and helpers for the tests of exports, ``ActWrapper`` and the config-style learners."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

C_LOADER = Path(__file__).parent / "serving" / "c_loader.py"


def box(*shape, low=-1.0, high=1.0, dtype=np.float32):
    return spaces.Box(low, high, shape, dtype)


class Task(gym.Env):
    """Shows random observations, pays ``reward(observation, action)``, and notes the actions that it gets."""

    def __init__(self, observation_space=None, action_space=None, reward=None, length=5, truncate=False):
        self.observation_space = box(3) if observation_space is None else observation_space
        self.action_space = spaces.Discrete(3) if action_space is None else action_space
        self.reward = reward or (lambda observation, action: float(np.sum(action)))
        self.length, self.truncate = length, truncate
        self.count, self.shown, self.actions = 0, None, []

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.shown = self.observation_space.sample()
        return self.shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.actions.append(action)
        self.count += 1
        reward, end = self.reward(self.shown, action), self.count == self.length
        return self.observe(), reward, end and not self.truncate, end and self.truncate, {}

    def get_state(self):
        return {"count": self.count, "shown": self.shown}

    def set_state(self, state):
        self.count, self.shown = state["count"], state["shown"]


def batch_of(space, count, seed=0):
    batched = gym.vector.utils.batch_space(space, count)
    batched.seed(seed)
    return batched.sample()


def inputs_of(observation, prefix=""):
    """The names of the contract, worked out independently of the package."""
    if isinstance(observation, tuple):
        return {f"observation_{i}": part for i, part in enumerate(observation)}
    if not isinstance(observation, dict):
        return {prefix[:-1] or "observation": observation}
    parts = (inputs_of(part, f"{prefix}{key}.") for key, part in observation.items())
    return {name: value for part in parts for name, value in part.items()}


def same_weights(one, other):
    assert one.keys() == other.keys()
    return all(np.array_equal(one[name], other[name]) for name in one)


def scalars(folder):
    """The (step, value) pairs of each tag in the TensorBoard files under ``folder``."""
    import tensorflow as tf

    found = {}
    for file in sorted(Path(folder).rglob("events.*")):
        for record in tf.data.TFRecordDataset(str(file)).as_numpy_iterator():
            event = tf.compat.v1.Event.FromString(record)
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    found.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


def signatures(export):
    return meta_graph(export).signature_def


def meta_graph(export):
    from tensorflow.core.protobuf import saved_model_pb2

    (found,) = saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes()).meta_graphs
    return found


def run_in_c(requests):
    """Answers ``{key: (export, signature, inputs)}`` in one fresh process, through TensorFlow's C API."""
    import tensorflow as tf

    jobs = []
    for export, name, inputs in requests.values():
        signature = signatures(export)[name]
        assert signature.inputs.keys() == inputs.keys()
        feeds = [
            [info.name, tf.as_dtype(info.dtype).name, np.asarray(inputs[key]).tolist()]
            for key, info in signature.inputs.items()
        ]
        fetches = {key: info.name for key, info in signature.outputs.items()}
        jobs.append({"folder": str(export), "feeds": feeds, "fetches": fetches})
    done = subprocess.run(
        [sys.executable, "-P", C_LOADER, Path(tf.__file__).parent],
        input=json.dumps(jobs),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    answers = [{key: np.array(*each) for key, each in answer.items()} for answer in json.loads(done.stdout)]
    return dict(zip(requests, answers, strict=True))
