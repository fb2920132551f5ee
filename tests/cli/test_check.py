import gymnasium as gym
import numpy as np
import pytest
from command_line import as_json, refusal, succeeds
from gymnasium import spaces


class Meter(gym.Env):
    """Counts to 4 in two units, and pays 1 a step. ``fault`` is what it shows at step ``at`` instead."""

    observation_space = spaces.Box(0, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 3, (1,))

    def __init__(self, fault=None, at=60, length=4):
        self.fault, self.at, self.length, self.total = fault, at, length, 0

    def reset(self, *, seed=None, options=None):
        print("noise")
        self.count = 0
        return np.zeros(2), {}

    def step(self, action):
        self.count, self.total = self.count + 1, self.total + 1
        shown = self.fault if self.fault and self.total == self.at else [self.count, 1000 * self.count]
        return np.array(shown, float), 1.0, False, self.count == self.length, {}


class Restorable(Meter):
    def get_state(self):
        return self.count

    def set_state(self, state):
        self.count = state


class Forgetful(Restorable):
    def set_state(self, state):
        pass


def test_the_report_has_the_envs_facts_and_json_is_all_that_is_printed():
    report = as_json("check", f"{__name__}:Meter")
    assert report["observations"] == [
        {"name": "observation", "dtype": "float64", "shape": [2], "bounds": "0 to inf", "seen": "1 to 4000"}
    ]
    assert (report["action"]["bounds"], report["algorithms"][0]) == ("-1 to 3", "sac")
    assert (report["mean_length"], report["random_return"], report["truncated"]) == (4, 4, 500)
    assert report["replay_bytes_per_step"] == (2 * 8 + 8) + 4 + 29
    assert "from 1.12 to 1.12e+03, so they need scaling" in report["notes"][0]


@pytest.mark.parametrize(
    ("env", "verdict"),
    [
        ("CartPole-v1", " exact\n"),
        (f"{__name__}:Restorable", " exact\n"),
        (f"{__name__}:Meter", "not exact: Meter has no get_state"),
        (f"{__name__}:Forgetful", "not exact: after set_state, Forgetful.step gave another result"),
    ],
)
def test_resuming_is_tried_and_not_assumed(env, verdict):
    assert f"Resume {verdict.lstrip()}" in "".join(
        " ".join(each.split()) + "\n" for each in succeeds("check", env).out.splitlines()
    )


def test_an_endless_env_is_pointed_out():
    assert (
        "No episode ended in 2,000 steps"
        in succeeds("check", f"{__name__}:Meter", "--env-kwargs", "length: 0").out
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [("[.nan, 1]", "step 60 must be finite"), ("[-1, 1]", "outside its space"), ("[1]", "has shape (1,)")],
)
def test_a_fault_is_named_with_its_step(fault, message, monkeypatch):
    monkeypatch.setitem(globals(), "print", lambda _: None)
    assert message in refusal("check", f"{__name__}:Meter", "--env-kwargs", f"fault: {fault}")


@pytest.mark.parametrize(
    ("name", "algorithms", "shown"),
    [("dict", ["sac"], "action.valve"), ("multi-discrete", ["dqn", "sac"], "(2,)")],
)
def test_it_reports_actions_with_several_parts(name, algorithms, shown):
    line = ("check", "part_envs:Parts", "--env-kwargs", f"{{name: {name}}}")
    assert as_json(*line)["algorithms"] == algorithms
    assert shown in succeeds(*line).out
