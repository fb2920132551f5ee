"""Kill runs with SIGKILL, run the same code again, and compare the end with an unbroken run's, bit for bit.

Each scenario is killed many times on its way to the end, at seeded random moments of four kinds:

    start   by a timer, while `learn` reads the checkpoint, restores envs and logs, or traces
    step    by a timer, from a random step on
    write   at a random Python call between the opening of a checkpoint file and the next step
    end     after the last checkpoint, before the model is saved

Every attempt is a fork of this process, which has imported TensorFlow but runs no op. POSIX only.

    python benchmarks/faults.py [--seed 0] [--kills N] [--steps N] [--only NAME ...]
"""

from __future__ import annotations

import argparse
import csv
import hashlib
import importlib
import json
import os
import random
import re
import signal
import struct
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import gymnasium as gym
import keras
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.cli._app import app
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._checkpoints import Checkpoints
from tf2rl_offpolicy.state._tree import Table

WALL_CLOCK = ("time/fps", "time/time_elapsed", "t")


def encoder(shape: tuple[int, ...]) -> keras.Model:
    layers = [keras.layers.Dense(16, "relu"), keras.layers.BatchNormalization(), keras.layers.Dropout(0.2)]
    return keras.Sequential([keras.Input(shape), *layers])


class Doors(gym.Env):
    """Some of four doors are open at each step, and one of them pays."""

    action_space = gym.spaces.Discrete(4)
    observation_space = gym.spaces.Dict(prize=gym.spaces.Discrete(4), open=gym.spaces.MultiBinary(4))

    def observe(self) -> dict[str, Any]:
        self.prize = int(self.np_random.integers(4))
        return {"prize": self.prize, "open": np.int8((self.np_random.random(4) < 0.5) | (np.arange(4) == 0))}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action: int) -> Any:
        reward = float(action == self.prize)
        return self.observe(), reward, bool(self.np_random.random() < 0.1), False, {}

    def get_state(self) -> dict[str, int]:
        return {"prize": self.prize}

    def set_state(self, state: dict[str, int]) -> None:
        self.prize = state["prize"]


gym.register("Doors-v0", Doors)


class Scenario(NamedTuple):
    algorithm: str
    env: str
    kills: int  # Fewer where an attempt takes longer to compile.
    settings: dict[str, Any]
    envs: int = 1
    normalize: bool = False
    evaluate: bool = False
    dropout: bool = False
    xla: bool = False
    longest_episode: int | None = None
    steps: int = 2000
    checkpoint_freq: int = 25
    buffer: int = 700  # So that the ring wraps.
    calls: int = 1  # Of `learn`, among which the steps are shared.
    command: bool = False  # Whether it runs as `tf2rl-offpolicy train`.


PRIORITIZED = {"prioritized_replay": True, "n_steps": 3}
MASKED = {"action_mask_key": "open"}
DQN = {"target_update_interval": 50, "exploration_fraction": 0.7, "learning_rate": 1e-3}
SCENARIOS = {
    "dqn-cartpole": Scenario(
        "DQN", "CartPole-v1", 30, {**DQN, **PRIORITIZED, "double_q": True}, evaluate=True, xla=True
    ),
    "dqn-acrobot": Scenario("DQN", "Acrobot-v1", 45, {**DQN, "param_noise": True, "train_freq": 3}, envs=2),
    "dqn-lander": Scenario(
        "DQN", "LunarLander-v3", 40, {**DQN, **PRIORITIZED}, envs=3, normalize=True, dropout=True
    ),
    "sac-pendulum": Scenario(
        "SAC",
        "Pendulum-v1",
        25,
        {"use_sde": True, "sde_sample_freq": 5, "train_freq": 7},
        envs=2,
        normalize=True,
        evaluate=True,
    ),
    "sac-hopper": Scenario("SAC", "Hopper-v5", 12, PRIORITIZED, dropout=True, xla=True),
    "td3-walker": Scenario(
        "TD3",
        "BipedalWalker-v3",
        25,
        {"action_noise": rl.OrnsteinUhlenbeckActionNoise(0, 0.3), "n_steps": 2},
        envs=2,
        longest_episode=300,
        dropout=True,
    ),
    "td3-cheetah": Scenario(
        "TD3",
        "HalfCheetah-v5",
        13,
        {"action_noise": rl.NormalActionNoise(0, 0.1), **PRIORITIZED},
        envs=2,
        longest_episode=300,
        normalize=True,
        xla=True,
    ),
    # Its replay outgrows the checkpoint file, and goes into segment files.
    "td3-humanoid": Scenario(
        "TD3",
        "Humanoid-v5",
        20,
        {"action_noise": rl.NormalActionNoise(0, 0.3), "prioritized_replay": True, "train_freq": 16},
        steps=7000,
        checkpoint_freq=125,
        buffer=4000,
    ),
    "tqc-pendulum": Scenario("TQC", "Pendulum-v1", 12, PRIORITIZED, evaluate=True),
    "crossq-pendulum": Scenario("CrossQ", "Pendulum-v1", 12, {"n_steps": 2}, envs=2),
    "dqn-masks": Scenario("DQN", "Doors-v0", 20, {**DQN, **MASKED, "noisy": True, "n_quantiles": 5}, envs=2),
    "sac-masks": Scenario("SAC", "Doors-v0", 12, MASKED),
    "ddpg-omega": Scenario(
        "DDPG",
        "tf2rl_offpolicy:PointMaze-v0",
        20,
        {"goal_curiosity": "omega", "action_noise": rl.NormalActionNoise(0, 0.2)},
        envs=2,
    ),
    "dqn-five-calls": Scenario("DQN", "CartPole-v1", 25, DQN, evaluate=True, calls=5),
    "command-line": Scenario("DQN", "CartPole-v1", 20, {"prioritized_replay": "true"}, command=True),
}


class Kill(NamedTuple):
    kind: str
    step: int
    share: float  # Of the time or of the calls that the kind spans.


def plan(kills: int, steps: int, rng: random.Random) -> list[Kill]:
    kinds = [("write", "step", "write", "step", "start")[i % 5] for i in range(kills - 1)]
    rng.shuffle(kinds)
    moments = sorted(rng.randrange(int(0.9 * steps)) for _ in kinds)
    chosen = [Kill(kind, step, rng.random()) for kind, step in zip(kinds, moments, strict=True)]
    return [*chosen, Kill("end", steps, 0.0)]


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


class Fuse(rl.BaseCallback):
    """Starts the parent's timer, or counts the calls of one checkpoint and dies part-way through the next."""

    def __init__(self, kill: Kill | None, start_timer: Callable[[], object]) -> None:
        super().__init__()
        self.kill, self.start_timer = kill or Kill("none", 0, 0.0), start_timer
        self.calls, self.limit = 0, None
        if self.kill.kind == "write":
            sys.addaudithook(self.watch)

    def watch(self, event: str, arguments: tuple[Any, ...]) -> None:
        due = event == "open" and self.num_timesteps >= self.kill.step
        if due and str(arguments[0]).endswith(".partial") and ".checkpoint-" in str(arguments[0]):
            sys.setprofile(self.count)

    def count(self, *_: Any) -> None:
        self.calls += 1
        if self.limit is not None and self.calls > self.limit:
            die()

    def _on_step(self) -> bool:
        if self.calls:
            sys.setprofile(None)
            if self.limit is not None:
                die()
            self.calls, self.limit = 0, self.kill.share * self.calls
        if self.kill.kind == "step" and self.num_timesteps >= self.kill.step:
            self.start_timer()
        return True


def train_by_command(
    scenario: Scenario, folder: Path, kill: Kill | None, start_timer: Callable[[], object]
) -> None:
    """The command takes no callback, so this fuse goes by the files that it opens."""

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        name = str(arguments[0]) if event == "open" and kill else ""
        if kill and name.endswith(".partial"):
            step = re.search(r"checkpoint-\d+-step-(\d+)", name)
            if ".model.zip" in name:
                die()
            elif step and int(step[1]) >= kill.step and kill.kind in ("write", "step"):
                start_timer()
        elif kill and kill.kind == "start" and name.endswith(".zip"):
            start_timer()

    sys.addaudithook(watch)
    settings = {
        **{"buffer_size": scenario.buffer, "batch_size": 16, "learning_starts": 50, "jit_compile": "false"},
        **{"checkpoint_freq": scenario.checkpoint_freq, "strict_resume": "true", "eval_freq": 150},
        **{"eval_episodes": 1, "policy_kwargs.net_arch": [16], **scenario.settings},
    }
    line = ["train", scenario.algorithm, scenario.env, "--preset=dqn-default", f"--run-dir={folder}"]
    line += [f"--steps={scenario.steps}", *(f"--set={name}={value}" for name, value in settings.items())]
    app(line, standalone_mode=False)


def train(scenario: Scenario, folder: Path, kill: Kill | None, start_timer: Callable[[], object]) -> None:
    """What a user's script would be, but for the fuse."""
    env = rl.make_vec_env(
        scenario.env,
        scenario.envs,
        monitor_dir=folder,
        env_kwargs={"max_episode_steps": scenario.longest_episode},
    )
    model = getattr(rl, scenario.algorithm)(
        "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy",
        rl.VecNormalize(env) if scenario.normalize else env,
        policy_kwargs={"net_arch": [16], **({"encoder": encoder} if scenario.dropout else {})},
        **{"train_freq": 2, "gradient_steps": 1, **scenario.settings},
        buffer_size=scenario.buffer,
        batch_size=16,
        learning_starts=50,
        jit_compile=scenario.xla,
        seed=0,
    )
    model.set_logger(rl.configure(folder, ["csv", "tensorboard"]))
    callbacks: list[Any] = [Fuse(kill, start_timer)]
    if scenario.evaluate:
        paths = {"log_path": folder, "best_model_save_path": folder}
        callbacks.append(
            rl.EvalCallback(gym.make(scenario.env), n_eval_episodes=1, eval_freq=150, verbose=0, **paths)
        )
    if kill and kill.kind == "start":
        start_timer()
    for _ in range(scenario.calls):
        model.learn(
            scenario.steps // scenario.calls,
            callbacks,
            log_interval=1,
            reset_num_timesteps=scenario.calls == 1,
            checkpoint_path=folder / "checkpoints",
            checkpoint_freq=scenario.checkpoint_freq,
            strict_resume=True,
        )
    if kill:
        die()
    model.save(folder / "model.zip", include=["replay_buffer"])


def attempt(scenario: Scenario, folder: Path, kill: Kill | None) -> None:
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.chdir(folder)  # MuJoCo writes a log into the working directory.
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", category=rl.InexactResumeWarning)
            warnings.filterwarnings("error", ".*Falling back")
            with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
                run = train_by_command if scenario.command else train
                run(scenario, folder, kill, lambda: os.write(writer, b"!"))
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    os.close(writer)
    if os.read(reader, 1) and kill:
        time.sleep(kill.share * {"start": 0.15, "step": 0.02, "write": 0.005}[kill.kind])
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.close(reader)
    if status != (-signal.SIGKILL if kill else 0):
        raise RuntimeError(f"The attempt with {kill} ended with status {status}.")


def digest(node: Any) -> Any:
    if isinstance(node, Table):
        return digest({**node.columns, "stamps": node.stamps})
    if isinstance(node, dict):
        return {key: digest(value) for key, value in node.items()}
    if isinstance(node, (list, tuple)):
        return [digest(item) for item in node]
    if isinstance(node, (np.ndarray, np.generic)):
        return node.dtype.str, node.shape, hashlib.sha256(node.tobytes()).hexdigest()
    return json.dumps(node)


def rows(path: Path) -> list[list[tuple[str, str]]]:
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return [[each for each in row.items() if each[0] not in WALL_CLOCK] for row in csv.DictReader(lines)]


def events(folder: Path) -> list[tuple[int, str, Any]]:
    """Every record as it lies in the files, so that no reader's filtering can hide a repeat."""
    found = []
    for path in sorted(folder.glob("events.*")):
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            kept = (value for value in event.summary.value if value.tag not in WALL_CLOCK)
            found += [(event.step, value.tag, value.simple_value) for value in kept]
    return found


def outcome(folder: Path) -> dict[str, Any]:
    saved = _archive.read(folder / "model.zip", "model")["saved"]
    # The command's model.zip has no replay, and its events have a folder of their own.
    saved["replay"] = saved["replay"] or Checkpoints(folder / "checkpoints").load()[0]["replay"]
    parts = {
        "weights and optimisers": digest(saved["learner"]["algorithm"]),
        "counters and generators": digest({**saved["learner"], "algorithm": None}),
        "replay": digest(saved["replay"]),
        "normaliser": digest(saved["normalizer"]),
        "TensorBoard": events(folder) + events(folder / "tensorboard"),
        **{path.name: rows(path) for path in folder.glob("*.csv")},
    }
    if (folder / "best_model.zip").exists():
        best = _archive.read(folder / "best_model.zip", "model")["saved"]["learner"]["algorithm"]
        parts["best model"] = digest(best)
    if (folder / "evaluations.npz").exists():
        with np.load(folder / "evaluations.npz") as evaluations:
            parts["evaluations"] = digest(dict(evaluations))
    if not (
        parts["TensorBoard"]
        and parts["progress.csv"]
        and (parts.get("0.monitor.csv") or parts["monitor.csv"])
    ):
        raise RuntimeError(f"The run in {folder} has logged nothing to compare.")
    return parts


def survives(name: str, scenario: Scenario, seed: int, root: Path) -> dict[str, Any]:
    unbroken, broken = root / name / "unbroken", root / name / "broken"
    unbroken.mkdir(parents=True)
    broken.mkdir()
    attempt(scenario, unbroken, None)
    partial = segments = 0
    for kill in plan(scenario.kills, scenario.steps, random.Random(f"{name} {seed}")):
        before = set(broken.rglob("*.partial"))
        attempt(scenario, broken, kill)
        partial += bool(set(broken.rglob("*.partial")) - before)
        segments += any(broken.rglob("segment-*.zip"))
    attempt(scenario, broken, None)
    expected, found = outcome(unbroken), outcome(broken)
    differing = sorted(part for part in {*expected, *found} if expected.get(part) != found.get(part))
    return {"kills": scenario.kills, "partial": partial, "segments": segments, "differing": differing}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, help="in each scenario (default: its own number)")
    parser.add_argument("--steps", type=int, help="in each run (default: the scenario's)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS), metavar="NAME")
    parser.add_argument(
        "--folder", type=Path, help="a new folder to keep the runs in (default: none is kept)"
    )
    args = parser.parse_args()
    for module in ("tensorboard.plugins.hparams.api", "tensorboard.plugins.text.summary_v2"):
        importlib.import_module(module)
    for name in args.only:  # Imports are paid for once, here.
        getattr(rl, SCENARIOS[name].algorithm)
        rl.make_vec_env(SCENARIOS[name].env).close()

    results = []
    print(f"{'scenario':16} kills  left a partial file  with segments  result", flush=True)
    with tempfile.TemporaryDirectory() as root:
        for name in args.only:
            changes = {key: value for key in ("kills", "steps") if (value := getattr(args, key))}
            scenario = SCENARIOS[name]._replace(**changes)
            results.append(each := survives(name, scenario, args.seed, (args.folder or Path(root)).resolve()))
            verdict = f"DIFFERS in {', '.join(each['differing'])}" if each["differing"] else "identical"
            print(
                f"{name:16} {each['kills']:5} {each['partial']:20} {each['segments']:14}  {verdict}",
                flush=True,
            )
    kills, partial = (sum(each[key] for each in results) for key in ("kills", "partial"))
    identical = sum(not each["differing"] for each in results)
    print(f"{kills} kills, {partial} left a partial file; {identical} of {len(results)} runs are identical.")
    print(f"CPU time: {sum(os.times()[:4]):.0f} s")
    return int(identical < len(results))


if __name__ == "__main__":
    sys.exit(main())
