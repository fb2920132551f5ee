"""Envs from ids whose packages the user has not imported, or not installed."""

import sys
import types

import gymnasium as gym
import pytest

from tf2rl_offpolicy._errors import MissingExtraError, UsageError
from tf2rl_offpolicy.envs._make import is_atari, make_env


@pytest.fixture
def registry():
    """Gymnasium's registry as in a process that has imported no package of envs."""
    before = dict(gym.registry)
    for name, spec in before.items():
        if not str(spec.entry_point).startswith("gymnasium.envs."):
            del gym.registry[name]
    yield gym.registry
    gym.registry.clear()
    gym.registry.update(before)


@pytest.mark.parametrize(
    ("env_id", "module", "advice"),
    [
        ("ALE/Pong-v5", "ale_py", r"tf2rl_offpolicy\[atari\]"),
        ("ale_py:ALE/Pong-v5", "ale_py", r"tf2rl_offpolicy\[atari\]"),
        ("PongNoFrameskip-v4", "ale_py", r"tf2rl_offpolicy\[atari\]"),
        ("FetchReach-v4", "gymnasium_robotics", r"tf2rl_offpolicy\[robotics\]"),
        ("PointMaze_UMaze-v3", "gymnasium_robotics", r"tf2rl_offpolicy\[robotics\]"),
        ("MinAtar/Breakout-v1", "minatar", "pip install minatar"),
    ],
)
def test_a_missing_package_is_named(registry, monkeypatch, env_id, module, advice):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=advice):
        make_env(env_id)


def failing(error):
    def entry_point():
        raise error

    return entry_point


@pytest.mark.parametrize(
    ("env_id", "message", "extra"),
    [
        ("Lander-v0", "Box2D is not installed", "box2d"),
        ("Runner-v0", "MuJoCo is not installed", "mujoco"),
        ("FetchReach-v4", "you need to install mujoco", "robotics"),
    ],
)
def test_a_missing_simulator_names_its_extra(registry, env_id, message, extra):
    gym.register(env_id, failing(gym.error.DependencyNotInstalled(message)))
    with pytest.raises(MissingExtraError, match=rf"{env_id} needs .*\[{extra}\]"):
        make_env(env_id)


@pytest.mark.parametrize(
    ("version", "error"),
    [("3.11.0", AssertionError), ("3.12.0", MissingExtraError), ("4.2.0", MissingExtraError)],
)
def test_a_mujoco_too_new_for_fetch_is_named(registry, monkeypatch, version, error):
    gym.register("FetchReach-v4", failing(AssertionError()))
    monkeypatch.setitem(sys.modules, "mujoco", types.SimpleNamespace(__version__=version))
    with pytest.raises(
        error, match=rf"mujoco {version}.*\[robotics\]" if error is MissingExtraError else None
    ):
        make_env("FetchReach-v4")


@pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")
def test_a_robot_needs_no_import(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log into the working folder.
    try:
        env = make_env("FetchReach-v4")
    except MissingExtraError:
        pytest.skip("needs the robotics extra")
    assert env.action_space.shape == (4,)


def test_an_unknown_id_is_no_atari_game_with_or_without_the_emulator(registry, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    assert not any(map(is_atari, ["CartPole-v1", "CartPol-v1", "my_module:make"]))
    with pytest.raises(UsageError, match=r"There is no env 'CartPol-v1'.*CartPole"):
        make_env("CartPol-v1")
