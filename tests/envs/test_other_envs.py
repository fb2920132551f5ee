"""Envs as other packages make them: their wrappers, their infos, their text, and their mistakes."""

import gymnasium as gym
import numpy as np
import pytest
from goal_envs import Line
from gymnasium import spaces, wrappers
from model_tasks import Sampled, Ticks, idle, saved, small

import tf2rl_offpolicy as rl


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_hindsight_trains_on_gymnasiums_vector_envs(kind):
    env = kind([Line, Line], **({} if kind is gym.vector.SyncVectorEnv else {"context": "fork"}))
    model = small(rl.SAC, env, "MultiInputPolicy", replay_buffer_class=rl.HerReplayBuffer).learn(20)
    assert model.n_updates and set(model.replay_buffer.sample(200).rewards) == {-1, 0}
    assert model.get_env().get_attr("length") == [3, 3] and not model.get_env().has_attr("width")
    env.close()


def ticks():
    env = Ticks(4)
    env.pay = -300.0
    return env


def vector(make=ticks):
    return gym.vector.SyncVectorEnv([make, make])


SCALED_REWARDS = {
    "vector, recorded": lambda: wrappers.vector.NormalizeReward(
        wrappers.vector.RecordEpisodeStatistics(vector())
    ),
    "vector, each recorded": lambda: wrappers.vector.ClipReward(
        vector(lambda: wrappers.RecordEpisodeStatistics(ticks())), -1, 1
    ),
    "vector": lambda: wrappers.vector.NormalizeReward(vector()),
    "single, recorded": lambda: wrappers.ClipReward(wrappers.RecordEpisodeStatistics(ticks()), -1, 1),
    "single": lambda: wrappers.NormalizeReward(ticks()),
}


@pytest.mark.parametrize("name", SCALED_REWARDS)
def test_logged_returns_are_the_envs_own(name):
    model = idle(SCALED_REWARDS[name]()).learn(24)
    assert abs(model.replay_buffer.to_arrays()["reward"][-1]) < 10
    assert [(each["r"], each["l"]) for each in model.ep_info_buffer] == [(pytest.approx(-1200), 4)] * 6


class Succeeds(gym.Wrapper):
    def step(self, action):
        *result, info = self.env.step(action)
        return *result, {"success": np.bool_(info.get("is_success", False))}


def test_success_gives_a_success_rate():
    evaluation = rl.EvalCallback(Succeeds(Ticks()), eval_freq=20, n_eval_episodes=2, verbose=0)
    assert list(idle(Succeeds(Ticks())).learn(20, evaluation).ep_success_buffer) == [0, 1, 0, 1]
    assert evaluation.evaluations_successes == [[False, True]]


def test_a_single_discrete_action_works_as_a_key(tmp_path):
    model = idle(env := gym.make("FrozenLake-v1"))
    for policy in (model, model.act, rl.ExportedPolicy.load(model.export(tmp_path))):
        action, _ = policy.predict(env.reset()[0])
        assert action.shape == () and env.step(action)[0] in range(16)


def test_text_in_an_observation_can_be_left_out(tmp_path):
    def make():
        return Sampled(spaces.Dict(direction=spaces.Discrete(4), mission=spaces.Text(9)))

    with pytest.raises(
        rl.UsageError, match=r"'mission' is not supported.*'observation_keys': \['direction'\]"
    ):
        idle(make(), policy="MultiInputPolicy")
    for env in (make(), rl.make_vec_env(make, 2)):
        model = small(
            rl.DQN, env, "MultiInputPolicy", policy_kwargs={"observation_keys": ["direction"]}
        ).learn(16)
    seen = make().reset()[0]
    for policy in (rl.DQN.load(saved(model), make()), rl.ExportedPolicy.load(model.export(tmp_path))):
        assert policy.predict(seen, deterministic=True) == model.predict(seen, deterministic=True)


class BadReward(Ticks):
    def __init__(self, reward):
        super().__init__()
        self.reward = reward

    def step(self, action):
        self.pay = self.reward if self.count == 2 else 1.0
        return super().step(action)


@pytest.mark.parametrize("reward", [None, np.ones(2), "1"], ids=repr)
@pytest.mark.parametrize(
    "wrap", [lambda make: make(), lambda make: rl.DummyVecEnv([make])], ids=["env", "vector"]
)
def test_a_reward_that_is_no_number_is_named_with_its_step(wrap, reward):
    with pytest.raises(rl.UsageError, match=r"At step 3, the env's reward is .*, but must be one number"):
        idle(wrap(lambda: BadReward(reward))).learn(5)


@pytest.mark.parametrize("reward", [None, np.ones(2)], ids=repr)
def test_also_in_gymnasiums_vector_env(reward):
    with pytest.raises(ValueError, match=r"At step 3, .*reward"):
        idle(gym.vector.SyncVectorEnv([lambda: BadReward(reward)])).learn(5)
