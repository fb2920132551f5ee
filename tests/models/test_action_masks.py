"""An illegal action is never taken and never valued, in training or in any way of serving."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hand_made import linear, masked, put, update
from model_tasks import one_of_each, saved, small

from tf2rl_offpolicy import DQN, SAC, ActWrapper, UsageError, VecNormalize, evaluate_policy, make_vec_env
from tf2rl_offpolicy.serving import FORMATS, ExportedPolicy

SOME, NONE = [0, 1, 1], [0, 0, 0]


def nine_one_two(**settings):
    model = linear(DQN, spaces.Discrete(3), observation_space=masked(3), action_mask_key="mask", **settings)
    values = np.repeat([9, 1, 2], settings.get("n_quantiles", 1))
    put(model, q_net__1__bias=values, q_net_target__1__bias=values)
    model.exploration_rate = 0.1
    return model


@pytest.mark.parametrize("double_q", [False, True])
@pytest.mark.parametrize("more", [{}, {"n_quantiles": 2}, {"noisy": True}])
def test_the_target_is_the_best_legal_value_and_an_empty_mask_at_the_end_does_no_harm(double_q, more):
    model = nine_one_two(double_q=double_q, **more)
    metrics, errors = update(
        model, action=[2, 2], reward=[0, 0], discount=[0.5, 0], masks=(SOME, [SOME, NONE])
    )
    assert errors == pytest.approx([2 - 1, 2 - 0])
    assert np.isfinite(metrics["loss"])


def test_epsilon_is_spread_over_the_legal_actions():
    model = nine_one_two(jit_compile=False, learning_starts=0, exploration_initial_eps=0.1)
    both = {"mask": [SOME, NONE], "x": [[0.0]] * 2}
    chances = [[0, 0.05, 0.95], [0.9 + 0.1 / 3, 0.1 / 3, 0.1 / 3]]
    np.testing.assert_allclose(model.action_probability(both), chances, atol=1e-6)
    assert model.q_values(both).tolist() == [[9, 1, 2]] * 2
    many = {"mask": [SOME] * 4000, "x": np.zeros((4000, 1))}
    for actions in (model.predict(many)[0], model.act(many), model.explore(many)):
        assert np.bincount(actions) / 4000 == pytest.approx(chances[0], abs=0.015)
        assert actions.all()


class Menu(gym.Env):
    """Pays the action, from 1 to 4, and fails on an illegal one. 1 is always legal, and 4 never is."""

    action_space = spaces.Discrete(4, start=1)

    def __init__(self, space):
        self.observation_space = spaces.Dict(x=spaces.Box(0, 100, (1,)), legal=space)

    def show(self, last=False):
        self.mask = np.array([1, *self.np_random.integers(2, size=2), 0]) * (not last)
        legal = self.mask.astype(self.observation_space["legal"].dtype)
        return {"x": self.np_random.uniform(0, 100, 1).astype(np.float32), "legal": legal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show(), {}

    def step(self, action):
        assert self.mask[action - 1]
        self.count += 1
        return self.show(self.count == 3), float(action), self.count == 3, False, {}


CASES = {
    "ε": ("DQN", 1, spaces.MultiBinary(4), {}),
    "parameter noise": ("DQN", 1, spaces.Box(0, 1, (4,), np.int8), {"param_noise": True}),
    "noisy": ("Rainbow", 2, spaces.Box(0, 1, (4,), bool), {}),
    "SAC": ("discrete SAC", 2, spaces.Box(0, 1, (4,)), {"random_exploration": 0.2}),
}
MASKS = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 0]] * 50)


@functools.cache
def trained(case):
    """Under VecNormalize, which would otherwise standardise a mask that is a Box."""
    name, envs, space, more = CASES[case]
    env = VecNormalize(make_vec_env(lambda: Menu(space), envs), norm_reward=False)
    settings = {"action_mask_key": "legal", "gamma": 0.5, "learning_rate": 0.01, "learning_starts": 50}
    model = one_of_each(name, env, "MultiInputPolicy", **settings, **more).learn(400 * envs)
    return model, {"x": np.full((len(MASKS), 1), 50, np.float32), "legal": MASKS.astype(space.dtype)}


def assert_masked(policy, observations):
    assert policy.predict(observations, deterministic=True)[0][:3].tolist() == [1, 2, 3]
    for deterministic in (True, False):
        actions = policy.predict(observations, deterministic=deterministic)[0]
        assert MASKS[np.arange(len(MASKS)), actions - 1].all()


@pytest.mark.parametrize("case", CASES)
def test_it_learns_the_best_legal_action_and_takes_no_other_kind(case):
    model, raw = trained(case)
    seen = model.get_env().normalize_obs(raw)
    assert_masked(model, seen)
    chances = model.action_probability(seen)
    assert not chances[MASKS == 0].any()
    assert chances.sum(1) == pytest.approx(1)
    assert evaluate_policy(model, model.get_env(), 10, deterministic=False)[0] >= 3


@pytest.mark.parametrize("case", CASES)
def test_an_act_wrapper_keeps_the_mask_also_from_a_file(case):
    model, raw = trained(case)
    for act in (model.act, ActWrapper.load(saved(model))):
        if isinstance(model, DQN):
            act(raw, update_eps=0.5)
        assert_masked(act, raw)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("case", ["noisy", "SAC"])
def test_both_signatures_of_every_export_keep_the_mask(case, format, tmp_path):
    model, raw = trained(case)
    assert_masked(ExportedPolicy.load(model.export(tmp_path, format), seed=0), raw)


@pytest.mark.parametrize(
    ("cls", "env", "key", "message"),
    [
        (DQN, "CartPole-v1", "mask", "needs Dict observations"),
        (SAC, "Pendulum-v1", "mask", "needs Discrete actions"),
        (DQN, Menu(spaces.MultiBinary(4)), "legl", "Did you mean 'legal'"),
        (SAC, Menu(spaces.MultiBinary(3)), "legal", "one entry for each of the 4 actions"),
    ],
)
def test_a_mask_that_cannot_work_is_refused(cls, env, key, message):
    with pytest.raises(UsageError, match=message):
        small(cls, env, action_mask_key=key)
