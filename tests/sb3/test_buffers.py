"""Replay buffers that are made, called and subclassed in Stable-Baselines3's way."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from tf2rl_offpolicy import sb3

BOX, CHOICE = spaces.Box(-9, 9, (1,)), spaces.Discrete(3)
QUICK = {"learning_starts": 0, "train_freq": 1, "buffer_size": 50, "batch_size": 4, "jit_compile": False}


class Counts(gym.Env):
    """The observation and the reward count the steps, and a time limit ends the third."""

    observation_space, action_space = BOX, CHOICE

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        return np.float32([self.step_count]), float(self.step_count), False, self.step_count == 3, {}


def dqn(envs=1, **settings):
    return sb3.DQN(
        "MlpPolicy", sb3.DummyVecEnv([Counts] * envs), policy_kwargs={"net_arch": []}, **QUICK | settings
    )


@pytest.mark.parametrize(("handles", "ends"), [(True, [1, 0]), (False, [1, 1])])
def test_a_step_of_two_envs_goes_in_and_columns_come_out(handles, ends):
    buffer = sb3.ReplayBuffer(10, BOX, CHOICE, "cpu", 2, False, handles)
    step = (
        np.float32([[1], [2]]),
        np.float32([[3], [4]]),
        np.array([0, 2]),
        np.array([5, 6]),
        np.array([True, True]),
    )
    buffer.add(*step, [{}, {"TimeLimit.truncated": True}])
    found = buffer._get_samples(np.array([0, 1]))
    assert [each.tolist() for each in found[:5]] == [
        [[1], [2]],
        [[0], [2]],
        [[3], [4]],
        np.c_[ends].tolist(),
        [[5], [6]],
    ]
    assert buffer.sample(7, env=None).rewards.shape == (7, 1) and buffer.sample(7).rewards.shape == (7,)


def test_keywords_dicts_and_single_values_are_taken():
    buffer = sb3.DictReplayBuffer(buffer_size=5, observation_space=spaces.Dict(x=BOX), action_space=CHOICE)
    buffer.add(
        obs={"x": [[1]]}, next_obs={"x": [[2]]}, action=np.array([1]), reward=[3], done=[False], infos=[{}]
    )
    buffer.extend([{"x": [2]}], [{"x": [4]}], [0], [7], [True], [[{}]])
    arrays = buffer.to_arrays()
    assert [
        arrays[name].ravel().tolist() for name in ("next_observation.x", "action", "reward", "terminated")
    ] == [*([2, 4], [1, 0], [3, 7], [False, True])]
    with pytest.raises(sb3.UsageError, match="each argument needs 2 rows"):
        buffer.add({"x": [[1]]}, {"x": [[1]]}, [0], [0], [False], [{}, {}])


def test_actions_may_have_the_shape_of_their_space():
    buffer = sb3.ReplayBuffer(5, BOX, spaces.Box(0, 10, (2, 2)))
    buffer.add([[0]], [[0]], [[[-1, 0], [0, 1]]], [0], [False], [{}])
    assert buffer.to_arrays()["action"].tolist() == [[[0, 5], [5, 10]]]


def test_a_normaliser_normalises_the_samples():
    buffer, env = sb3.ReplayBuffer(5, BOX, CHOICE), sb3.VecNormalize(Counts(), epsilon=0)
    buffer.add([3], [5], 0, 6, False, [{}])
    env.obs_rms.mean[:], env.obs_rms.var[:], env.ret_rms.var = 1, 4, np.array(9.0)
    found = buffer.sample(1, env)
    assert (found.observations.item(), found.next_observations.item(), found.rewards.item()) == (1, 2, 2)


def test_a_subclass_gets_its_arguments_and_each_step_of_all_envs():
    class Doubles(sb3.ReplayBuffer):
        def __init__(self, buffer_size, observation_space, action_space, device, n_envs, factor, **kwargs):
            super().__init__(buffer_size, observation_space, action_space, device, n_envs=n_envs, **kwargs)
            self.factor, self.seen = factor, []

        def add(self, obs, next_obs, action, reward, done, infos):
            self.seen.append(
                (next_obs.tolist(), done.tolist(), [info["TimeLimit.truncated"] for info in infos])
            )
            super().add(obs, next_obs, action, self.factor * reward, done, infos)

    model = dqn(2, replay_buffer_class=Doubles, replay_buffer_kwargs={"factor": 2}).learn(6)
    buffer, arrays = model.replay_buffer, model.replay_buffer.to_arrays()
    assert buffer.n_envs == 2 and buffer.seen[2] == ([[3], [3]], [True, True], [True, True])
    assert (
        arrays["reward"].tolist() == [2, 4, 6] * 2
        and arrays["truncated"].tolist() == [False, False, True] * 2
    )
    assert not arrays["terminated"].any()


class OwnSample(sb3.ReplayBuffer):
    def sample(self, batch_size, env=None):
        found = super().sample(batch_size, env)
        return found._replace(rewards=np.full((batch_size, 1), 10.5), dones=np.ones((batch_size, 1)))


class OwnRows(sb3.ReplayBuffer):
    def _get_samples(self, batch_inds, env=None):
        found = super()._get_samples(batch_inds, env=env)
        return sb3.ReplayBufferSamples(*found[:3], found.dones * 0 + 1, found.rewards * 0 + 10.5)


@pytest.mark.parametrize("kind", [OwnSample, OwnRows])
def test_a_model_learns_from_a_subclasss_samples(kind):
    model = dqn(replay_buffer_class=kind, learning_rate=0.0)
    model.set_parameters({name: 0 * each for name, each in model.get_parameters().items()})
    assert model.learn(2).get_metrics()["loss"] == 10  # Huber's loss of 10.5.


def test_time_limits_can_count_as_terminations_with_no_class_named():
    model = dqn(
        optimize_memory_usage=True,
        replay_buffer_kwargs={"handle_timeout_termination": False},
        learning_starts=9,
    )
    assert model.learn(3).replay_buffer.to_arrays()["terminated"].tolist() == [False, False, True]


@pytest.mark.parametrize("prioritized", [False, True])
def test_a_callback_can_empty_replay(prioritized):
    def empties(known, _):
        if known["self"].num_timesteps in (4, 6):
            known["replay_buffer"].reset()

    model = dqn(prioritized_replay=prioritized).learn(6, empties)
    assert (model.replay_buffer.size(), model.replay_buffer.pos, model.n_updates) == (0, 0, 4)
    assert model.learn(2).replay_buffer.to_arrays()["reward"].tolist() == [1, 2]


def test_hindsight_takes_the_arguments_and_can_be_emptied():
    env = sb3.DummyVecEnv([lambda: sb3.BitFlippingEnv(8, max_steps=1)])
    buffer = sb3.HerReplayBuffer(
        **{
            "buffer_size": 9,
            "observation_space": env.observation_space,
            "action_space": env.action_space,
            "env": env,
        },
        **{"device": "cpu", "n_envs": 1, "n_sampled_goal": 10**9},
        goal_selection_strategy=sb3.GoalSelectionStrategy.FINAL,
    )
    env.seed(0)
    for _ in range(2):
        buffer.reset()
        before = env.reset()
        _, reward, done, infos = env.step([0])
        buffer.add(before, infos[0]["terminal_observation"], [0], reward, done, infos)
    found = buffer.sample(2, None)
    assert (buffer.size(), reward.item(), found.rewards.tolist()) == (1, -1, [[0], [0]])
    assert (found.observations["desired_goal"] != before["observation"]).sum(1).tolist() == [1, 1]
