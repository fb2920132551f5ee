"""Learning without ``learn``: your own loop, logs, and demonstrations."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from model_tasks import CUES, Cue, Ticks, assert_same, box_ticks, idle, small

from tf2rl_offpolicy import DQN, SAC, TD3, ExpertDataset, NonFiniteError, configure, make_vec_env


def without_env(cls, env, **settings):
    return small(
        cls, None, observation_space=env.observation_space, action_space=env.action_space, **settings
    )


def test_a_loop_over_several_envs_gives_the_weights_of_learn():
    env = make_vec_env(lambda: Cue(length=3), 2)
    learned = small(SAC, env, n_steps=2).learn(40)
    model = without_env(SAC, env, n_steps=2)
    env.seed(0)
    observations = env.reset()
    for _ in range(20):
        actions = model.explore(observations)
        following, rewards, dones, infos = env.step(actions)
        last = [info.get("terminal_observation", each) for info, each in zip(infos, following, strict=True)]
        model.observe(observations, actions, rewards, last, dones, [False, False], infos)
        metrics, observations = model.update(), following
        assert bool(metrics) == (model.num_timesteps > 10)
    assert_same(model.get_parameters(), learned.get_parameters())


def test_logs_alone_teach_dqn_values_that_need_the_target_network():
    settings = {"gamma": 0.5, "learning_rate": 1e-2, "train_freq": 1, "target_update_interval": 50}
    model = without_env(DQN, Cue(discrete=True), **settings, policy_kwargs={"net_arch": [32]})
    assert model.update() == {}
    first = np.repeat([True, False], 3)  # From -1 to 1 for nothing, and then action 2 pays 1.
    log = {
        "observation": np.repeat(CUES, 3, 0),
        "action": [0, 1, 2] * 2,
        "reward": [0, 0, 0, 0, 0, 1],
        "next_observation": np.ones((6, 1)),
        "terminated": ~first,
        "truncated": first,
    }
    model.allow_offline = True
    assert model.prefill(log) == 6
    for _ in range(500):
        model.update()
    np.testing.assert_allclose(model.q_values(CUES), [[0.5] * 3, [0, 0, 1]], atol=0.05)
    assert model.predict(np.ones((50, 1)))[0].tolist() == [2] * 50
    assert (model.num_timesteps, model.n_updates) == (0, 500)


def test_logs_alone_teach_td3(tmp_path):
    log = idle(Cue(), SAC).learn(500).replay_buffer.to_arrays()
    np.savez(tmp_path / "log.npz", **log)
    settings = {"learning_rate": 3e-3, "batch_size": 32, "gradient_steps": 100}
    model = without_env(TD3, Cue(), **settings, policy_kwargs={"net_arch": [32, 32]})
    model.allow_offline = True
    model.prefill(tmp_path / "log.npz")
    for _ in range(10):
        model.update()
    np.testing.assert_allclose(model.predict(CUES)[0], [[2.5], [7.5]], atol=1.0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0], 2, 1.0, [1], False, False), "outside the action space"),
        (([0, 0], 1, 1.0, [1], False, False), "shape"),
        (([[0], [0]], 1, 1.0, [[1], [1]], False, False), "2 entries"),
        (([0], 1, 1.0, [1], False, {}), "truncated is {}"),
        (([0], 1, np.nan, [1], False, False), "step 1, the reward is nan"),
        (([0], 1, 1.0, [np.inf], False, False), "step 1, the observation is inf"),
    ],
)
def test_a_bad_transition_is_named_and_not_stored(arguments, message):
    model = without_env(DQN, Ticks())
    with pytest.raises(ValueError, match=message):
        model.observe(*arguments)
    assert (model.num_timesteps, model.replay_buffer.size()) == (0, 0)


def test_observations_that_the_space_cannot_hold_are_refused():
    images = {"observation_space": spaces.Box(0, 255, (2,), np.uint8), "action_space": spaces.Discrete(2)}
    with pytest.raises(ValueError, match="cannot hold"):
        small(DQN, None, **images).observe([0.5, 0], 0, 0, [0, 0], False, False)
    with pytest.raises(NonFiniteError, match="observation is nan"):
        idle(Ticks()).explore([np.nan])


def test_your_own_episodes_and_those_of_learn_are_not_mixed():
    model = idle(Ticks()).learn(3)
    model.observe([7], 0, 10.0, [8], True, False)
    assert model.ep_info_buffer[-1] == {"r": 10, "l": 1}
    stored = model.learn(1, reset_num_timesteps=False).replay_buffer.to_arrays()
    assert stored["observation"].ravel().tolist() == [0, 1, 2, 7, 0]


def test_an_exploring_discrete_action_suits_an_env_that_looks_it_up():
    env = gym.make("FrozenLake-v1")
    model = without_env(DQN, env)
    assert env.step(model.explore(env.reset(seed=0)[0]))[0] in (0, 1, 4)


def test_your_own_loop_is_logged(capsys):
    model = without_env(DQN, Ticks(), verbose=1)
    for _ in range(4):
        model.observe([0], 0, 2.5, [1], True, False)
    (row,) = [line for line in capsys.readouterr().out.splitlines() if "ep_rew_mean" in line]
    assert "2.5" in row


def demonstrations(actions, **options):
    count = 32 * len(actions)
    fields = {
        "rewards": np.zeros(count),
        "episode_starts": np.ones(count),
        "episode_returns": np.zeros(count),
    }
    data = {"obs": np.tile(CUES, (32, 1)), "actions": np.concatenate([actions] * 32), **fields}
    return ExpertDataset(traj_data=data, batch_size=16, verbose=0, **options)


def test_pretraining_clones_actions_in_env_units_and_leaves_the_critic_alone():
    model = idle(Cue(), TD3)
    before = model.get_parameters()
    assert model.pretrain(demonstrations([[1.0], [6.0]]), 100, 1e-2) is model
    np.testing.assert_allclose(model.predict(CUES)[0], [[1], [6]], atol=0.1)
    after = model.get_parameters()
    for name, value in after.items():
        np.testing.assert_array_equal(
            value, before[name] if "critic" in name else after[name.replace("_target", "")]
        )


def test_pretraining_takes_q_values_for_logits_and_copies_to_the_target():
    model = idle(Cue(discrete=True)).pretrain(demonstrations([1, 0]), 30, 1e-2)
    assert model.predict(CUES, deterministic=True)[0].tolist() == [1, 0]
    np.testing.assert_array_equal(model.q_net_target.get_weights()[0], model.q_net.get_weights()[0])


def test_pretraining_reports_the_mean_squared_error_in_env_units(tmp_path):
    model = idle(Cue(), SAC)
    model.set_parameters({name: 0 * value for name, value in model.get_parameters().items()})  # It acts 5.
    model.set_logger(configure(tmp_path, ["json"]))
    model.pretrain(demonstrations([[2.0], [8.0]]), 5, 1e-12, val_interval=2)
    rows = [json.loads(line) for line in (tmp_path / "progress.json").read_text().splitlines()]
    assert [row["pretrain/epoch"] for row in rows] == [2, 4]
    assert [rows[0][f"pretrain/{part}_loss"] for part in ("training", "validation")] == pytest.approx([9, 9])


def test_demonstrations_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="outside the action space"):
        idle(box_ticks(), SAC).pretrain(demonstrations([[1.0], [11.0]]))
    with pytest.raises(ValueError, match="does not fit"):
        idle(box_ticks(), SAC).pretrain(demonstrations([[1.0, 1.0], [2.0, 2.0]]))
    with pytest.raises(ValueError, match="lack observation, action"):
        idle(Ticks()).pretrain({})
