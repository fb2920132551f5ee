"""`train --actors` on a cluster that Dask's own commands start, over TLS, while its parts are killed.

Each process has a working and a temporary folder of its own, and listens on loopback only. It needs openssl.

    python benchmarks/cluster_faults.py
"""

import contextlib
import csv
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.state._checkpoints import Checkpoints

# Each process gets its own copy, as if it were installed there. No two transitions of it are alike.
SIMULATOR = """
import os, time
import gymnasium as gym, numpy as np

class Simulator(gym.Env):
    observation_space = gym.spaces.Box(0, 2**24, (3,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, fail_at=None):
        self.tag, self.steps, self.fail_at = None, 0, fail_at

    def observe(self):
        return np.float32([self.tag, self.steps, os.getpid()])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag = self.tag or int(self.np_random.integers(1, 2**24))
        return self.observe(), {}

    def step(self, action):
        time.sleep(0.01)
        self.steps += 1
        if self.steps == self.fail_at:
            raise RuntimeError("the motor is on fire")
        return self.observe(), 1.0, False, self.steps % 50 == 0, {}
"""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SETTINGS = ["eval_episodes=0", "checkpoint_freq=200", "normalize=true", "policy_kwargs.net_arch=[16]"]


def free_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        return bound.getsockname()[1]


def certificates(folder):
    """Dask's TLS settings, with one self-signed certificate as every party's and as their authority."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", "/CN=dask"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    settings = {"CA_FILE": certificate}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings.update({f"{role}__KEY": key, f"{role}__CERT": certificate})
    return {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(path) for name, path in settings.items()}


class Trial:
    def __init__(self, root, stack):
        self.root, self.stack, self.tls = root, stack, certificates(root)
        self.port = free_port()
        self.address = f"tls://127.0.0.1:{self.port}"

    def start(self, name, module, *arguments, tls=None):
        home = self.root / name
        home.mkdir(exist_ok=True)
        (home / "simulator.py").write_text(SIMULATOR)
        environ = {**os.environ, **(self.tls if tls is None else tls), "TMPDIR": str(home)}
        with (home / "output.txt").open("w") as output:
            command = [sys.executable, "-m", module, *arguments]
            process = subprocess.Popen(command, cwd=home, env=environ, stdout=output, stderr=output)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def worker(self, name):
        return self.start(name, "dask", "worker", self.address, "--nthreads", "1", "--no-nanny", *LOOPBACK)

    def learner(self, name, steps, *more, address=None, tls=None):
        line = [
            "train",
            "dqn",
            "simulator:Simulator",
            "--run-dir",
            "run",
            "--steps",
            str(steps),
            "--actors",
            "2",
        ]
        line += ["--scheduler", address or self.address, *(f"--set={each}" for each in (*SETTINGS, *more))]
        return self.start(name, "tf2rl_offpolicy", *line, tls=tls)

    def said(self, name):
        return (self.root / name / "output.txt").read_text()

    def stored(self):
        """The newest checkpoint's transitions."""
        state, _ = Checkpoints(self.root / "learner/run/checkpoints").load()
        buffer = ReplayBuffer(state["replay"]["size"])
        buffer.set_state(state["replay"])
        return buffer

    def wait_for(self, process, worker):
        """Until a checkpoint has steps from ``worker``."""
        while process.poll() is None:
            time.sleep(2)
            process.send_signal(signal.SIGSTOP)  # So that no file is replaced while it is read.
            try:
                if list(self.root.glob("learner/run/checkpoints/checkpoint-*.zip")):
                    buffer = self.stored()
                    if len(buffer) and worker.pid in buffer.to_arrays()["observation"][:, 2]:
                        return len(buffer)
            finally:
                process.send_signal(signal.SIGCONT)
        raise AssertionError(self.said("learner"))


def audit(buffer, steps):
    arrays, storage = buffer.to_arrays(), buffer._storage
    tag, step, _ = arrays["observation"].T
    assert len(tag) == steps
    for each in set(tag):
        assert (step[tag == each] == np.arange((tag == each).sum())).all(), "a step is missing or doubled"
    linked = np.flatnonzero(storage.successor[:steps] >= 0)
    first, second = (
        buffer.view_rows(rows, 1.0, 1).observation[0] for rows in (linked, storage.successor[linked])
    )
    assert (second - first == [0, 1, 0]).all(), "rows are joined across a gap"
    return len(set(tag))


def main(trial):
    scheduler = trial.start(
        "scheduler", "dask", "scheduler", "--protocol", "tls", "--port", str(trial.port), *LOOPBACK
    )
    one, two = trial.worker("one"), trial.worker("two")
    learner = trial.learner("learner", 1_000_000)
    trial.wait_for(learner, one)
    print(f"Two workers play; one is killed after step {trial.wait_for(learner, two)}", flush=True)
    two.kill()
    three = trial.worker("three")
    print(f"A new one has joined by step {trial.wait_for(learner, three)}; the learner is killed", flush=True)
    learner.kill()
    learner.wait()
    assert "has lost its worker" in trial.said("learner")

    saved = len(trial.stored())
    learner = trial.learner("learner", 1_000_000)
    while f"Resuming from step {saved:,}" not in trial.said("learner"):
        assert learner.poll() is None, trial.said("learner")
        time.sleep(1)
    while (
        max(int(path.stem.rpartition("-")[2]) for path in trial.root.glob("learner/run/*/check*.zip"))
        < saved + 600
    ):
        time.sleep(1)
    learner.send_signal(signal.SIGTERM)
    assert learner.wait() == 143, trial.said("learner")
    buffer = trial.stored()
    envs = audit(buffer, len(buffer))
    with (trial.root / "learner/run/progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    logged = [int(row["time/total_timesteps"]) for row in rows]
    assert (
        logged == sorted(set(logged))
        and {"actor_fps/0", "actor_fps/1", "actors/policy_lag"} <= rows[0].keys()
    )
    print(
        f"It resumed from step {saved}. {len(buffer)} transitions of {envs} envs: none twice or joined",
        flush=True,
    )

    assert trial.learner("whole", 600).wait() == 0, trial.said("whole")
    assert (trial.root / "whole/run/export/1/saved_model.pb").is_file()
    print("A whole run leaves", *sorted(path.name for path in (trial.root / "whole/run").glob("[!.]*")))

    assert trial.learner("failing", 600, "env_kwargs.fail_at=70").wait() == 1
    assert 'simulator.py", line' in trial.said("failing") and "the motor is on fire" in trial.said("failing")
    print("An env's exception arrives with its traceback", flush=True)

    (trial.root / "stranger").mkdir()
    for name, options in {
        "No certificate": {"tls": {}},
        "Another authority": {"tls": certificates(trial.root / "stranger")},
        "No scheduler": {"address": f"tls://127.0.0.1:{free_port()}"},
    }.items():
        started = time.monotonic()
        assert trial.learner(name, 600, **options).wait() in (1, 2) and "Traceback" not in trial.said(name)
        print(f"{name}, after {time.monotonic() - started:.0f} s: {trial.said(name).strip()}", flush=True)

    learner = trial.learner("orphan", 1_000_000)
    while not list(trial.root.glob("orphan/run/checkpoints/*-step-200.zip")):
        time.sleep(0.2)
    scheduler.kill()
    started = time.monotonic()
    assert learner.wait() == 1 and "scheduler is lost" in trial.said("orphan"), trial.said("orphan")
    print(f"The scheduler is killed, and the learner stops after {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as stack:
        main(Trial(Path(root), stack))
