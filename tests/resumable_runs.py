"""Tiny runs that log to a folder, and all that such a run leaves behind, in a form that can be compared."""

import csv
import io
import struct

from counting_envs import fingerprint
from tensorboard.compat.proto.event_pb2 import Event

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.state import _archive

TOTAL = 200
WALL_CLOCK = ("time/fps", "time/time_elapsed", "t")
TINY = {
    "policy_kwargs": {"net_arch": [8]},
    "buffer_size": 150,
    "batch_size": 8,
    "learning_starts": 20,
    "jit_compile": False,
    "seed": 0,
}


def dqn(folder, env="CartPole-v1", envs=1, wrapper=None, **settings):
    vector = rl.make_vec_env(env, envs, monitor_dir=folder, wrapper_class=wrapper)
    own = {
        "prioritized_replay": True,
        "n_steps": 2,
        "target_update_interval": 30,
        "exploration_fraction": 0.8,
    }
    model = rl.DQN("MlpPolicy", vector, **{**TINY, **own, **settings})
    model.set_logger(rl.configure(folder, ["csv", "tensorboard"]))
    return model


def learn(model, folder, callback=None, total=TOTAL, **options):
    options = {"checkpoint_freq": 50, "log_interval": 1, **options}
    return model.learn(total, callback, checkpoint_path=folder / "checkpoints", **options)


class At(rl.BaseCallback):
    """Does something at one step, and notes the steps that it sees."""

    def __init__(self, step=None, action=lambda: False):
        super().__init__()
        self.step, self.action, self.seen = step, action, []

    def _on_step(self):
        self.seen.append(self.num_timesteps)
        return self.action() if self.num_timesteps == self.step else True


def fail():
    raise RuntimeError("the callback is on fire")


def killed_at(step, model, folder, callbacks=(), **options):
    """Leaves what a kill would: logs that have run ahead of the last checkpoint."""

    def vanish():
        raise rl.NonFiniteError("the one error that writes no checkpoint")

    try:
        learn(model, folder, [*callbacks, At(step, vanish)], **options)
    except rl.NonFiniteError:
        return
    raise AssertionError(f"The run never came to step {step}.")


def checkpoints(folder):
    return sorted((folder / "checkpoints").glob("checkpoint-*.zip"))


def checkpoint_steps(folder):
    return [int(path.stem.rpartition("-")[2]) for path in checkpoints(folder)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def rows(path, skip=WALL_CLOCK):
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return [{key: value for key, value in row.items() if key not in skip} for row in csv.DictReader(lines)]


def records(folder):
    """Each value as it lies in the event files, so that no reader's filtering can hide a repeat."""
    for path in sorted(folder.glob("events.*")):
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            yield from ((event.step, value) for value in event.summary.value)


def events(folder):
    return [
        (step, each.tag, each.simple_value) for step, each in records(folder) if each.tag not in WALL_CLOCK
    ]


def outcome(model, folder):
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    saved = _archive.read(file, "model")["saved"]
    return {
        **{name: fingerprint(saved[name]) for name in ("learner", "replay", "normalizer")},
        **{path.name: rows(path) for path in folder.glob("*.csv")},
        "tensorboard": events(folder),
    }
