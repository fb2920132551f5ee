import gymnasium as gym
import numpy as np
import pytest

from tf2rl_offpolicy.envs._recorder import Recorder
from tf2rl_offpolicy.goals._wrappers import FirstVisitDoneWrapper, ReturnAndObsWrapper, SelfPlayWrapper


class Line(gym.Env):
    """The action is the next position. The goal is at 1, and the env terminates at 2."""

    observation_space = action_space = gym.spaces.Box(0, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.zeros(1, np.float32)
        return self.position, {}

    def step(self, action):
        self.position[:] = action
        return self.position, float(self.compute_reward(self.position, 1, {})), bool(action == 2), False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return achieved_goal[..., 0] == 2

    def get_state(self):
        return {"position": self.position}

    def set_state(self, state):
        self.position = state["position"]


def line():
    return gym.wrappers.TimeLimit(Line(), 3)


def play(env, *actions):
    env.reset()
    return [env.step(action)[2:] for action in actions]


def test_the_last_info_has_the_observation_and_the_return():
    env = ReturnAndObsWrapper(line())
    first, _, last = play(env, 0, 1, 0.5)
    assert first == (False, False, {"terminal_state": False, "episodic_return": None})
    assert play(env, 2) == [
        (True, False, {"terminal_state": True, "episodic_return": -1, "done_observation": 2})
    ]
    assert last == (False, True, {"terminal_state": False, "episodic_return": -2, "done_observation": 0.5})


@pytest.mark.parametrize("wrapper", [FirstVisitDoneWrapper, SelfPlayWrapper])
def test_the_first_visit_terminates_even_on_the_last_step(wrapper):
    def ending(*actions):
        terminated, truncated, info = play(wrapper(line()), *actions)[-1]
        return terminated, truncated, info["is_success"]

    assert ending(1) == ending(0, 0, 1) == (True, False, True)
    assert ending(0, 0, 0) == (False, True, False)
    assert ending(2) == (True, False, False)
    ends = wrapper(line()).compute_terminated(np.array([[0], [1], [2]]), np.ones((3, 1)), None)
    assert ends.tolist() == [False, True, True]


def test_only_the_time_limit_stops_alice():
    env = SelfPlayWrapper(line())
    env.mode = "Alice"
    steps = play(env, 1, 2, 2)
    assert [step[:2] for step in steps] == [(False, False), (False, False), (False, True)]
    assert steps[-1][2] == {"terminal_state": False, "episodic_return": -2, "done_observation": 2}
    assert env.compute_terminated(np.array([[1], [2]]), np.ones((2, 1))).tolist() == [False, False]
    with pytest.raises(ValueError, match="'Alice' or 'Bob'"):
        env.mode = "alice"


def test_the_mode_and_the_return_so_far_are_restored():
    one, other = (Recorder(SelfPlayWrapper(line())) for _ in range(2))
    assert one.start() == other.start() == []
    one.env.mode = "Alice"
    play(one, 0, 0)
    assert other.set_state(one.get_state()) == []
    assert other.step(1)[2:] == (
        False,
        True,
        {"terminal_state": False, "episodic_return": -2, "done_observation": 1},
    )


def test_a_wrapped_env_can_be_made_again_from_its_spec():
    env = ReturnAndObsWrapper(SelfPlayWrapper(gym.make("tf2rl_offpolicy:PointMaze-v0"), "Alice"))
    assert gym.make(FirstVisitDoneWrapper(env).spec).get_wrapper_attr("mode") == "Alice"
