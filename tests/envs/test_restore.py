"""Envs that are restored from a file into fresh ones carry on exactly, or say why not."""

import collections
import contextlib
import functools
import random
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from counting_envs import Counting, Fragile, Walk, fingerprint, through_a_file
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stored_envs import STORED, MyMonitor

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import FileFormatError
from tf2rl_offpolicy.envs import (
    DummyVecEnv,
    Monitor,
    SubprocVecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    _recorder,
    make_vec_env,
)
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.state import _archive, _tree
from tf2rl_offpolicy.state._env_migrations import upgrade_envs_1


def started(env, seed=0):
    env = as_vec_env(env, monitor=False)
    env.seed(seed)
    assert env.start_recording() == []
    env.reset()
    return env


def play(env, start, stop):
    """What the env answers to actions that depend on the step's number alone."""
    actions, seen = Actions(env.action_space), []
    for step in range(start, stop):
        chosen = actions.to_env(actions.uniform(np.random.default_rng(step), env.num_envs))
        *arrays, infos = env.step(chosen)
        finals = [(info.get("terminal_observation"), info.get("episode", {}).get("r")) for info in infos]
        seen.append(fingerprint([arrays, finals, env.only_reset]))
    return seen


def restored(env, state):
    env = as_vec_env(env, monitor=False)
    env.seed(99)
    env.start_recording()
    assert env.restore_envs(state) == []
    return env


def assert_resumes(make, stops, more):
    """A run that moves to fresh envs at each of ``stops`` equals one that is never recorded."""
    unbroken = as_vec_env(make(), monitor=False)
    unbroken.seed(0)
    unbroken.reset()
    env, seen = started(make()), []
    for stop in stops:
        seen += play(env, len(seen), stop)
        env = restored(make(), through_a_file(env.snapshot_envs()))
    seen += play(env, len(seen), stops[-1] + more)
    assert seen == play(unbroken, 0, len(seen))
    assert fingerprint(env.reset()) == fingerprint(unbroken.reset())


def short(name, steps=6):
    return gym.make(name, max_episode_steps=steps)


@pytest.mark.parametrize(
    "name",
    ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCarContinuous-v0", "FrozenLake-v1", "Blackjack-v1"],
)
def test_gymnasiums_small_envs_resume(name):
    assert_resumes(lambda: make_vec_env(lambda: short(name), 2), [0, 3, 6, 6, 15], 10)


@pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")
@pytest.mark.parametrize(
    ("module", "name", "length"),
    [("Box2D", "LunarLander-v3", 150), ("Box2D", "BipedalWalker-v3", 120), ("mujoco", "HalfCheetah-v5", 150)],
)
def test_physics_engines_resume_in_the_first_episode_and_in_later_ones(
    module, name, length, tmp_path, monkeypatch
):
    pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log into the working folder.
    assert_resumes(lambda: short(name, length), [40, 410, 800], 300)


def test_an_env_that_reports_its_state_resumes_without_being_stepped():
    assert_resumes(lambda: make_vec_env(Walk, 2), [0, 2, 3, 10], 10)
    env = started(Walk(9))
    play(env, 0, 5)
    assert restored(Walk(9), env.snapshot_envs()).get_attr("steps") == [0]


class Bonus(gym.RewardWrapper):
    """Keeps state in plain attributes of many kinds."""

    def __init__(self, env, scale=1.0):
        super().__init__(env)
        self.scale, self.visits, self.recent = (
            scale,
            collections.defaultdict(int),
            collections.deque(maxlen=3),
        )
        self.rng, self.legacy, self.python = (
            np.random.default_rng(0),
            np.random.RandomState(0),
            random.Random(0),
        )

    def reward(self, reward):
        key = len(self.visits) // 2 + self.python.randrange(9)
        self.visits[key] += 1
        self.recent.append(self.rng.random() + self.legacy.randn())
        return self.scale * (sum(self.recent) + self.visits[key])


class Tally(gym.RewardWrapper):
    """Reports a list that it goes on changing."""

    def __init__(self, env):
        super().__init__(env)
        self.seen, self.lock = [], threading.Lock()

    def reward(self, reward):
        self.seen.append(reward)
        return len(self.seen)

    def get_state(self):
        return {"seen": self.seen}

    def set_state(self, state):
        self.seen = state["seen"]


@pytest.mark.parametrize("make", [lambda: short("CartPole-v1"), Walk], ids=["replayed", "reported"])
@pytest.mark.parametrize(
    "wrap",
    [
        gym.wrappers.NormalizeObservation,
        gym.wrappers.NormalizeReward,
        gym.wrappers.RecordEpisodeStatistics,
        lambda env: gym.wrappers.FrameStackObservation(env, 3),
        lambda env: gym.wrappers.StickyAction(env, 0.5),
        Bonus,
        Tally,
    ],
)
def test_wrappers_with_state_resume(make, wrap):
    assert_resumes(lambda: wrap(make()), [2, 6, 15], 10)


class Running(VecEnvWrapper):
    total = 0.0

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        self.total = self.total + rewards
        return observations, self.total, dones, infos


def test_vector_wrappers_resume():
    def make():
        return VecNormalize(VecFrameStack(VecMonitor(Running(DummyVecEnv([Walk, lambda: Walk(4)]))), 2))

    assert_resumes(make, [0, 2, 3, 10], 10)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("make", [lambda: short("Pendulum-v1", 3), Walk], ids=["replayed", "reported"])
def test_a_sync_vector_env_resumes_at_every_step_around_an_episodes_end(mode, make):
    assert_resumes(lambda: VecFrameStack(SyncVectorEnv([make] * 2, autoreset_mode=mode), 2), range(9), 5)


def test_the_native_cartpole_vector_env_resumes_inside_a_vector_wrapper():
    def make():
        native = gym.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point")
        return gym.wrappers.vector.NormalizeObservation(native)

    assert_resumes(make, range(0, 40, 3), 20)


def test_a_restore_keeps_a_setting_that_the_user_changed():
    env = started(Bonus(Walk()))
    play(env, 0, 4)
    assert restored(Bonus(Walk(), scale=2.0), env.snapshot_envs()).get_attr("scale") == [2.0]


def test_envs_can_be_wound_back_in_place():
    env = started(Bonus(short("CartPole-v1")))
    play(env, 0, 3)
    state = through_a_file(env.snapshot_envs())
    expected = play(env, 3, 20)
    env.start_recording()
    assert env.restore_envs(state) == []
    assert play(env, 3, 20) == expected


def test_an_env_that_was_reset_before_the_recording_began_resumes():
    env = DummyVecEnv([lambda: Monitor(gym.wrappers.OrderEnforcing(Walk()))])
    env.reset()
    env.start_recording()
    fresh = restored(Monitor(gym.wrappers.OrderEnforcing(Walk())), through_a_file(env.snapshot_envs()))
    assert play(fresh, 0, 5) == play(env, 0, 5)


@pytest.mark.parametrize("steps", [0, 2])
def test_an_episode_that_began_before_the_recording_is_not_claimed_to_be_exact(steps):
    env = make_vec_env("CartPole-v1", seed=0)
    env.reset()
    env.start_recording()
    play(env, 0, steps)
    (reason,) = make_vec_env("CartPole-v1").restore_envs(through_a_file(env.snapshot_envs()))
    assert "were not recorded" in reason


def test_an_endless_episode_is_not_recorded_for_ever(monkeypatch):
    monkeypatch.setattr(_recorder, "_LONGEST_JOURNAL", 5)
    env = started("Pendulum-v1")
    play(env, 0, 9)
    (reason,) = as_vec_env("Pendulum-v1", monitor=False).restore_envs(env.snapshot_envs())
    assert "were not recorded" in reason


@pytest.mark.parametrize("kind", [DummyVecEnv, SyncVectorEnv])
def test_an_unknown_env_is_never_touched_by_a_restore_and_can_then_be_reset(kind):
    env, fresh = (
        as_vec_env(kind([lambda: Monitor(Counting(), allow_early_resets=False)]), monitor=False)
        for _ in range(2)
    )
    (reason,) = env.start_recording()
    assert "Counting has no get_state and set_state" in reason
    env.reset()
    play(env, 0, 5)
    assert fresh.restore_envs(through_a_file(env.snapshot_envs())) == [reason]
    assert (fresh.get_attr("steps"), fresh.get_attr("resets")) == ([0], [0])
    assert fresh.env_method("get_episode_rewards") == [[6]]
    assert fresh.reset().tolist() == [[0]]


def test_what_cannot_be_saved_is_named():
    locked = Bonus(Walk())
    locked.lock = threading.Lock()
    assert DummyVecEnv([lambda: locked]).start_recording() == [
        "Bonus.lock cannot be saved; give Bonus get_state and set_state"
    ]
    with contextlib.closing(as_vec_env(AsyncVectorEnv([Walk], context="spawn"), monitor=False)) as env:
        assert env.start_recording() == ["the envs inside AsyncVectorEnv are out of reach; use SubprocVecEnv"]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: gym.make("Pendulum-v1", g=1.0), "another observation"),
        (lambda: gym.make("CartPole-v1"), "was PendulumEnv, and is now CartPoleEnv"),
        (lambda: make_vec_env("Pendulum-v1", 2), "number of envs"),
        (lambda: VecMonitor(make_vec_env("Pendulum-v1")), "wrappers"),
        (lambda: gym.make_vec("Pendulum-v1", 1), "wrappers"),
    ],
)
def test_other_envs_than_those_that_were_saved_give_a_reason(make, reason):
    env = started("Pendulum-v1")
    play(env, 0, 3)
    (found,) = as_vec_env(make(), monitor=False).restore_envs(through_a_file(env.snapshot_envs()))
    assert reason in found


@pytest.mark.parametrize(
    ("kind", "make", "steps"),
    [
        *[
            (DummyVecEnv, make, steps)
            for make in (Walk, lambda: short("Pendulum-v1", 3))
            for steps in (0, 4, 5)
        ],
        (SubprocVecEnv, Walk, 5),
    ],
)
def test_a_snapshot_after_one_env_raised_describes_the_moment_before_that_step(kind, make, steps):
    def build(kind):
        return VecNormalize(kind([lambda: Monitor(Fragile(make()))] * 3))

    with contextlib.closing(started(build(kind))) as env:
        play(env, 0, steps)
        env.set_attr("fuse", lambda: 1 / 0, 1)
        with pytest.raises(Exception, match="division by zero"):
            play(env, steps, steps + 1)
        fresh = restored(build(DummyVecEnv), through_a_file(env.snapshot_envs()))
    unbroken = started(build(DummyVecEnv))
    assert play(fresh, steps, 12) == play(unbroken, 0, 12)[steps:]
    assert fresh.env_method("get_episode_rewards") == unbroken.env_method("get_episode_rewards")


def test_an_env_that_goes_on_after_a_failed_step_is_saved_as_it_then_is():
    env = started(Fragile(Walk(20)))
    env.set_attr("fuse", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        play(env, 0, 1)
    env.set_attr("fuse", int)
    play(env, 1, 3)
    fresh = restored(Fragile(Walk(20)), through_a_file(env.snapshot_envs()))
    assert play(fresh, 3, 6) == play(env, 3, 6)


LOGGED = {
    "replayed": lambda path: Monitor(short("Pendulum-v1", 3), path),
    "reported": lambda path: Monitor(Walk(), path),
    "next-step": lambda path: SyncVectorEnv([lambda: Monitor(short("Pendulum-v1", 3), path)]),
    "vector": lambda path: VecMonitor(DummyVecEnv([Walk, lambda: Walk(4)]), path),
}


def logged(path):
    return [line.split(",")[:2] for line in path.read_text().splitlines()[1:]]


@pytest.mark.parametrize("kind", LOGGED)
@pytest.mark.parametrize(("stop", "lost"), [(1, False), (3, False), (7, False), (8, False), (8, True)])
def test_the_monitor_file_continues_with_no_repeated_or_missing_row(tmp_path, kind, stop, lost):
    make, path, whole = LOGGED[kind], tmp_path / "a.monitor.csv", tmp_path / "b.monitor.csv"
    play(started(make(whole)), 0, 20)
    env = started(make(path))
    play(env, 0, stop)
    state = through_a_file(env.snapshot_envs())
    play(env, stop, 15)
    if lost:
        path.unlink()
    play(restored(make(path), state), stop, 20)
    assert len(logged(whole)) > 5
    assert logged(path) == logged(whole)


def test_a_restore_keeps_the_rows_of_earlier_runs_in_a_file_that_is_extended(tmp_path):
    path = tmp_path / "monitor.csv"
    play(started(Monitor(Walk(), path)), 0, 6)
    env = started(Monitor(Walk(), path, override_existing=False))
    state = through_a_file(env.snapshot_envs())
    play(env, 0, 9)
    play(restored(Monitor(Walk(), path, override_existing=False), state), 0, 3)
    assert [length for _, length in logged(path)] == ["l", "3", "3", "3"]


def stored_env(name):
    if name == "atari":
        pytest.importorskip("ale_py")
    return STORED[name]


def wrapper_states(state):
    """The name and the saved form of each wrapper, of the vector env and of its envs."""
    if "venv" in state:
        return [(state["kind"], state["wrapper"]), *wrapper_states(state["venv"])]
    return [
        pair for env in state["envs"] for pair in zip(env["names"], env["anchor"]["wrappers"], strict=False)
    ]


def without_clock(node):
    """A state tree without the times of the monitors."""
    if isinstance(node, dict):
        kept = {key: value for key, value in sorted(node.items()) if key not in ("elapsed", "heading")}
        return {
            key: value[:, :2] if key == "episodes" else without_clock(value) for key, value in kept.items()
        }
    return [without_clock(item) for item in node] if isinstance(node, (list, tuple)) else node


@pytest.mark.parametrize("name", STORED)
def test_envs_that_format_version_1_stored_go_on_exactly(name):
    make, steps = stored_env(name)
    with _archive.reading(Path(__file__).parents[1] / "formats" / "v1" / "envs" / f"{name}.zip") as reader:
        state = _tree.decode(reader.data("checkpoint"), reader.array)["runner"]["env"]
    upgrade_envs_1(state)
    env, unbroken = restored(make(), state), started(make())
    play(unbroken, 0, steps)
    found, expected = (
        [(kind, saved["state"]) for kind, saved in wrapper_states(each.snapshot_envs())]
        for each in (env, unbroken)
    )
    assert fingerprint(without_clock(found)) == fingerprint(without_clock(expected))
    env = restored(make(), through_a_file(env.snapshot_envs()))
    assert play(env, steps, steps + 30) == play(unbroken, steps, steps + 30)


# The format of checkpoints. A change here takes a new version and a migration.
KEYS = {
    "Monitor": "log return length in_episode reset_values total_steps",
    "VecMonitor": "log returns lengths",
    "VecFrameStack": "stacks",
    "VecNormalize": "observation_moments return_moments returns raw_observations raw_rewards raw_terminal_observations",
    "AtariLives": "lives next_life",
    "AtariFrames": "stack",
    "SignOfReward": "",
    "ReturnAndObsWrapper": "return",
    "SelfPlayWrapper": "return",
}


@pytest.mark.parametrize(
    ("name", "wrappers"),
    [
        ("vector", {"VecNormalize", "VecFrameStack", "VecMonitor"}),
        ("goals", {"Monitor", "ReturnAndObsWrapper", "SelfPlayWrapper"}),
        ("atari", {"Monitor", "AtariLives", "AtariFrames", "SignOfReward"}),
    ],
)
def test_our_wrappers_save_their_declared_keys_and_no_attribute_by_its_name(name, wrappers):
    make, steps = stored_env(name)
    play(env := started(make()), 0, steps)
    ours = [(kind, saved) for kind, saved in wrapper_states(env.snapshot_envs()) if kind in KEYS]
    assert {kind for kind, _ in ours} == wrappers
    for kind, saved in ours:
        assert (list(saved["state"]), saved["attributes"]) == (KEYS[kind].split(), {})


def test_our_wrappers_can_be_renamed(request):
    make, steps = STORED["vector"]
    play(env := started(make()), 0, steps)
    state = through_a_file(env.snapshot_envs())
    play(monitored := started(Monitor(Walk())), 0, 4)
    monitor_state, settings = through_a_file(monitored.snapshot_envs()), monitored.take_settings()
    for cls in (VecNormalize, VecFrameStack, VecMonitor, Monitor):
        request.addfinalizer(functools.partial(setattr, cls, "__name__", cls.__name__))
        cls.__name__ = "Renamed"
    assert play(restored(make(), state), steps, 20) == play(env, steps, 20)
    fresh = restored(Monitor(Walk()), monitor_state)
    assert (fresh.get_attr("total_steps"), fresh.take_settings()) == ([4], settings)


class ReportingMonitor(MyMonitor):
    def get_state(self):
        return self.bonus

    def set_state(self, state):
        self.bonus = state


@pytest.mark.parametrize("kind", [MyMonitor, ReportingMonitor])
def test_a_subclass_of_our_wrapper_resumes_with_its_own_state_and_ours(kind):
    assert_resumes(lambda: kind(Walk()), [2, 7], 10)


def test_a_setting_of_our_wrapper_that_changed_in_the_run_is_restored_and_no_other():
    env = started(VecNormalize(DummyVecEnv([Walk])))
    env.training = False
    fresh = restored(VecNormalize(DummyVecEnv([Walk]), clip_obs=3), through_a_file(env.snapshot_envs()))
    assert (fresh.training, fresh.clip_obs) == (False, 3)


def test_saved_state_that_a_wrapper_does_not_take_is_an_error():
    state = started(VecMonitor(DummyVecEnv([Walk]))).snapshot_envs()
    state["wrapper"]["state"]["streaks"] = 3
    with pytest.raises(FileFormatError, match="VecMonitor does not take: streaks"):
        restored(VecMonitor(DummyVecEnv([Walk])), state)
    without_methods = type("Tally", (gym.Wrapper,), {})
    with pytest.raises(FileFormatError, match="Tally does not take: what get_state returned"):
        restored(without_methods(Walk()), started(Tally(Walk())).snapshot_envs())


def test_the_state_of_a_wrapper_that_was_taken_away_is_reported_unless_it_only_logged():
    play(env := started(Monitor(gym.wrappers.ClipReward(Bonus(Walk()), 0, 1))), 0, 4)
    (reason,) = DummyVecEnv([Walk]).restore_envs(env.snapshot_envs())
    assert "no Bonus any more" in reason
    restored(Bonus(Walk()), env.snapshot_envs())
