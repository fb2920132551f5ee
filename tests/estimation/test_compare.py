import gymnasium as gym
import numpy as np
import pytest
from model_tasks import Cue, idle

from tf2rl_offpolicy import UsageError, compare_policies


class Lottery(gym.Env):
    """One step, which pays the action on top of a large random prize."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(self.np_random.integers(1000) + action), True, False, {}


def always(action):
    return lambda observations: [action] * len(observations)


def test_pairing_takes_the_luck_out():
    found = compare_policies(always(2), always(1), Lottery(), 10)
    assert (found.verdict, found.difference, found.low, found.high) == ("better", 1, 1, 1)
    assert np.std(found.returns) > 100


def test_the_interval_is_students():
    found = compare_policies(always(0), lambda cue: 1 + cue[:, 0].astype(int), Cue(discrete=True), 10)
    width = 1.833 * np.std(found.returns, ddof=1) / 10**0.5
    assert found.baseline_returns == (0,) * 10 and found.verdict == "worse"
    assert (found.low, found.high) == pytest.approx(
        (found.difference - width, found.difference + width), abs=1e-3
    )


def test_a_controller_with_a_memory_begins_each_episode_anew():
    class Counter:
        count = -1

        def __call__(self, observations):
            self.count += 1
            return [self.count]

    assert compare_policies(Counter, always(0), Lottery(), 5).difference == 0


def test_a_model_is_as_good_as_itself():
    model = idle(Cue(discrete=True))
    found = compare_policies(model, model.act, Cue(discrete=True), 5)
    assert (found.verdict, found.low, found.high) == ("cannot tell", 0, 0)


def test_a_misfit_is_refused():
    with pytest.raises(UsageError, match="outside"):
        compare_policies(always(3), always(0), Lottery())
    with pytest.raises(UsageError, match="space"):
        compare_policies(idle("CartPole-v1"), always(0), Lottery())
