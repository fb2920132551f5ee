import contextlib
import os
import select
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from counting_envs import Counting
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from tf2rl_offpolicy._errors import UsageError, WorkerError
from tf2rl_offpolicy.envs import SubprocVecEnv, _subprocess

ZEROS = np.zeros(2, int)
pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def test_a_worker_that_raises_gives_its_error_and_index_and_stays_usable():
    with contextlib.closing(SubprocVecEnv([Counting, lambda: Counting(fail_at=1)])) as env:
        env.reset()
        with pytest.raises(WorkerError, match=r"(?s)Env 1 raised.*RuntimeError: the motor is on fire"):
            env.step(ZEROS)
        with pytest.raises(AttributeError, match="absent"):
            env.get_attr("absent")

        class Poison:
            def __reduce__(self):
                return int, ("no number",)

        with pytest.raises(WorkerError, match=r"(?s)Env 0 raised.*no number"):
            env.set_attr("poison", Poison(), 0)
        env.set_attr("poison", lambda: Poison(), 1)
        with pytest.raises(WorkerError, match="reply of env 1 cannot be unpickled"):
            env.env_method("poison", indices=1)

        for process in env.processes:
            os.kill(process.pid, signal.SIGINT)
            os.kill(process.pid, signal.SIGTERM)
        env.step_async(ZEROS)  # Never waited for, as after an interrupt.
        assert env.get_attr("count") == [2, 1]
    assert [process.exitcode for process in env.processes] == [0, 0]
    with pytest.raises(UsageError, match="closed"):
        env.reset()


def test_a_worker_that_dies_gives_its_index_and_exit_code_every_time():
    with contextlib.closing(SubprocVecEnv([Counting, lambda: Counting(fail_at=1, die=True)])) as env:
        env.reset()
        for _ in range(2):
            with pytest.raises(WorkerError, match=r"env 1 died \(exit code 7\)"):
                env.step(ZEROS)
        assert [state is None for state in env.snapshot_envs()["envs"]] == [False, True]


def test_a_factory_that_raises_is_reported_at_construction():
    with pytest.raises(WorkerError, match=r"(?s)Env 0.*ZeroDivisionError"):
        SubprocVecEnv([lambda: 1 / 0])


SCRIPT = """
import sys
import gymnasium as gym
import tensorflow
from tf2rl_offpolicy.envs import SubprocVecEnv, make_vec_env

class Own(gym.Env):
    metadata = {"render_modes": ["ansi"], "render_fps": 1}
    observation_space = action_space = gym.spaces.Discrete(2)
    def __init__(self, render_mode=None):
        self.render_mode = render_mode
    def is_heavy(self):
        return "tensorflow" in sys.modules

gym.register("ByClass-v0", Own)
gym.register("ByName-v0", "__main__:Own")
gym.register("Unused-v0", tensorflow.Env)
gym.register("Short-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=7)
env = SubprocVecEnv([lambda: gym.make("ByClass-v0", render_mode="ansi"), lambda: gym.make("ByName-v0")])
short = make_vec_env("Short-v0", vec_env_cls=SubprocVecEnv)
print(env.env_method("is_heavy"), env.get_attr("render_mode"), short.get_attr("_max_episode_steps"))
"""


def test_an_unguarded_script_ships_its_envs_without_tensorflow_and_exits_cleanly(tmp_path):
    (tmp_path / "tensorflow.py").write_text("class Env: pass")  # A stand-in that is quick to import.
    (tmp_path / "script.py").write_text(SCRIPT)
    result = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "[False, False] ['ansi', None] [7]\n"


def test_a_shipped_registry_has_the_vector_envs_and_leaves_its_own_process_alone(monkeypatch):
    spec = gym.envs.registration.EnvSpec("OnlyVector-v0", vector_entry_point=CartPoleVectorEnv)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    before, shipped = dict(gym.registry), _subprocess.pickled_registry()
    _subprocess.register_specs(shipped)
    assert gym.registry[spec.id] is spec and gym.registry["CartPole-v1"] is before["CartPole-v1"]

    del gym.registry[spec.id]
    _subprocess.register_specs(shipped)
    assert type(gym.make_vec(spec.id, 2)) is CartPoleVectorEnv


BUSY = """
import sys, time
import gymnasium as gym
from tf2rl_offpolicy.envs import SubprocVecEnv

class Busy(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    def work(self):
        print("busy", flush=True)
        time.sleep(100)

SubprocVecEnv([Busy, Busy], sys.argv[1]).env_method("work", indices=0)
"""


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_busy_and_idle_workers_end_when_their_parent_is_killed(method):
    with subprocess.Popen([sys.executable, "-c", BUSY, method], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"busy\n"
        parent.kill()
        # The workers hold the pipe too, so it ends only once they all have.
        assert select.select([parent.stdout], [], [], 60)[0]
        assert parent.stdout.read() == b""
