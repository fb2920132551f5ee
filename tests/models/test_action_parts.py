"""MultiDiscrete, MultiBinary, Dict and Tuple actions, through every way of using a model."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from model_tasks import Sampled, idle, saved, small
from part_envs import BEST, SPACES, Parts, distance

import tf2rl_offpolicy as rl

DISCRETE = ("multi-discrete", "multi-binary")
PAIRS = [(rl.DQN, name) for name in DISCRETE] + [(rl.SAC, name) for name in SPACES]
QUICK = {"learning_rate": 0.01, "batch_size": 32, "gamma": 0, "train_freq": 1, "jit_compile": True}


def assert_knows_the_best(policy, name, within=0.4):
    for cue, best in enumerate(BEST[name]):
        action = policy.predict(np.float32([cue]), deterministic=True)[0]
        assert SPACES[name].contains(action)
        assert distance(SPACES[name], action, best) < within


@pytest.mark.parametrize(("kind", "name"), PAIRS)
def test_it_learns_each_part_and_its_file_acts_alike(kind, name):
    model = small(kind, Parts(name), policy_kwargs={"net_arch": [32]}, **QUICK).learn(1200)
    assert_knows_the_best(model, name)
    assert_knows_the_best(kind.load(saved(model)), name)


@pytest.mark.parametrize("name", DISCRETE)
def test_deepq_asks_q_func_for_an_output_for_each_value(name):
    asked = []

    def q_func(input_shape, n):
        asked.append(n)
        return rl.mlp([16])(input_shape, n)

    config = {"max_timesteps": 1500, "learning_starts": 100, "gamma": 0, "lr": 0.01, "seed": 0}
    assert_knows_the_best(rl.DeepqLearner(Parts(name), q_func, config).run(), name)
    assert set(asked) == {6 if name == "multi-discrete" else 8}


def test_rainbows_options_go_with_several_choices():
    options = {"double_q": True, "dueling": True, "noisy": True, "n_quantiles": 3, "prioritized_replay": True}
    model = small(rl.DQN, Parts("multi-discrete"), n_steps=2, **options, **QUICK).learn(1000)
    assert_knows_the_best(model, "multi-discrete")


VECTORS = {
    "dummy": lambda make: rl.make_vec_env(make, 2),
    "normalised": lambda make: rl.VecNormalize(rl.make_vec_env(make, 2)),
    "subprocess": lambda make: rl.SubprocVecEnv([make] * 2),
    "gymnasium": lambda make: gym.vector.SyncVectorEnv([make] * 2),
}


@pytest.mark.parametrize("vector", VECTORS)
@pytest.mark.parametrize("name", ["multi-discrete", "dict", "tuple"])
def test_replay_holds_the_action_that_earned_each_reward(name, vector):
    env = VECTORS[vector](functools.partial(Parts, name))
    model = small(rl.SAC, env, n_steps=2, prioritized_replay=True).learn(24)
    arrays, space = model.replay_buffer.to_arrays(), SPACES[name]
    if name == "multi-discrete":
        actions = arrays["action"]
    elif name == "dict":
        actions = [
            {"mode": mode, "valve": valve}
            for mode, valve in zip(arrays["action.mode"], arrays["action.valve"], strict=True)
        ]
    else:
        actions = list(zip(arrays["action.0"], arrays["action.1"], strict=True))
    cues = arrays["observation"][:, 0].astype(int)
    expected = [-distance(space, action, BEST[name][cue]) for action, cue in zip(actions, cues, strict=True)]
    assert len(expected) >= 18
    assert arrays["reward"] == pytest.approx(expected, abs=1e-5)
    assert np.isfinite(rl.evaluate_policy(model, env, 2)[0])
    env.close()


class Masked(Sampled):
    def __init__(self, action_space):
        super().__init__(spaces.Dict(mask=spaces.MultiBinary(6), x=spaces.Box(-1, 1, (1,))), action_space)
        self.taken = []

    def reset(self, *, seed=None, options=None):
        self.shown, info = super().reset(seed=seed)
        return self.shown, info

    def step(self, action):
        first, second = action["choices"] if isinstance(action, dict) else action
        for mask, index in ((self.shown["mask"][:2], first - 5), (self.shown["mask"][2:], second + 2)):
            assert mask[index] or not mask.any()
        self.taken.append((first, second))
        self.shown = self.observation_space.sample()
        return self.shown, float(second), len(self.taken) % 4 == 0, False, {}


@pytest.mark.parametrize("history", [1, 2])
@pytest.mark.parametrize(("kind", "is_mixed"), [(rl.DQN, False), (rl.SAC, False), (rl.SAC, True)])
def test_no_choice_is_ever_illegal(kind, is_mixed, history):
    space = SPACES["multi-discrete"]
    env = Masked(spaces.Dict(choices=space, valve=spaces.Box(0, 1, (1,))) if is_mixed else space)
    model = small(kind, env, "MultiInputPolicy", action_mask_key="mask", learning_starts=60, history=history)
    model.learn(120)
    for deterministic in (True, False):
        rl.evaluate_policy(model, rl.Monitor(env), 10, deterministic=deterministic)
    assert len(set(env.taken)) == 8


def test_a_loop_of_ones_own_stores_the_actions_that_it_was_given():
    model, env = idle(Parts(), rl.SAC), Parts()
    observation, _ = env.reset(seed=0)
    for action in (model.explore(observation), {"mode": 2, "valve": [40.0]}):
        following, reward, *ends, _ = env.step({**action, "valve": np.float32(action["valve"])})
        model.observe(observation, action, reward, following, *ends)
        observation = following
    arrays = model.replay_buffer.to_arrays()
    assert arrays["action.mode"].tolist() == [each["mode"] for each in env.actions]
    assert arrays["action.valve"][:, 0] == pytest.approx([each["valve"][0] for each in env.actions], abs=1e-4)


@pytest.mark.parametrize("name", SPACES)
def test_what_replay_gives_as_arrays_fills_another_replay(name):
    arrays = idle(Parts(name), rl.SAC).learn(21).replay_buffer.to_arrays()
    other = idle(Parts(name), rl.SAC)
    assert other.prefill(arrays) == 21
    for key, found in other.replay_buffer.to_arrays().items():
        np.testing.assert_allclose(found, arrays[key], atol=1e-5)


HEADER = "observation,action.mode,action.valve,reward,next_observation,terminated,truncated\n"


def test_a_csv_log_has_a_column_for_each_part_and_can_be_cloned(tmp_path):
    (tmp_path / "log.csv").write_text(HEADER + "0,3,25,0,1,0,0\n1,1,75,0,0,0,0\n" * 100)
    model = idle(Parts(), rl.SAC)
    assert model.prefill(tmp_path / "log.csv") == 200
    assert model.replay_buffer.to_arrays()["action.mode"][:2].tolist() == [3, 1]
    model.pretrain(tmp_path / "log.csv", n_epochs=60, learning_rate=0.02)
    assert_knows_the_best(model, "dict", within=0.1)


@pytest.mark.parametrize(
    ("row", "column"), [("0,0,25", "action.mode"), ("0,1.5,25", "action.mode"), ("0,1,101", "action.valve")]
)
def test_a_logged_part_outside_its_space_is_named_with_its_line(row, column, tmp_path):
    (tmp_path / "log.csv").write_text(f"{HEADER}0,3,25,0,0,0,0\n{row},0,1,0,0\n")
    model = idle(Parts(), rl.SAC)
    with pytest.raises(rl.UsageError, match=f"{column} is outside the action space .* in line 3"):
        model.prefill(tmp_path / "log.csv")
    assert len(model.replay_buffer) == 0


@pytest.mark.parametrize(
    ("kind", "space", "settings", "message"),
    [
        (rl.DQN, SPACES["dict"], {}, "DQN needs a Discrete, MultiDiscrete or MultiBinary.*Use SAC"),
        (rl.DQN, SPACES["multi-binary"], {"param_noise": True}, "param_noise needs one Discrete action"),
        (rl.TD3, SPACES["dict"], {}, "needs a Box action space.*Use SAC"),
        (rl.TQC, SPACES["multi-discrete"], {}, "needs a Box action space.*Use DQN or SAC"),
        (rl.CrossQ, SPACES["tuple"], {}, "needs a Box action space.*Use SAC"),
        (rl.SAC, SPACES["dict"], {"use_sde": True}, "use_sde=True needs a Box"),
        (rl.SAC, spaces.Text(3), {}, "action space Text.* is not supported"),
        (rl.SAC, spaces.Dict(a=spaces.Sequence(spaces.Discrete(2))), {}, "Sequence.* is not supported"),
        (rl.SAC, spaces.Dict(count=spaces.Box(0, 9, (1,), int)), {}, "of the part 'count' is not supported"),
        (
            rl.SAC,
            spaces.Dict(flow=spaces.Box(0, np.inf, (1,))),
            {},
            r"dimension 0 of 'flow' has the bounds \[0, inf\]",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(kind, space, settings, message):
    with pytest.raises(rl.UsageError, match=message):
        kind("MlpPolicy", None, observation_space=Parts.observation_space, action_space=space, **settings)
