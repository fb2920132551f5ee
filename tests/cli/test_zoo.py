"""``train --config`` with a file in the form of the RL Baselines3 Zoo."""

import pytest
from command_line import refusal, succeeds

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.cli import _config

ENTRIES = """
default: &common
  n_timesteps: !!float 3e2
  policy: 'MlpPolicy'
Pendulum-v1:
  <<: *common
  gamma: 0.9
  learning_rate: lin_2e-3
  learning_starts: 1000
  buffer_size: 500
  train_freq: [1, "episode"]
  noise_type: 'ornstein-uhlenbeck'
  noise_std: 0.4
  normalize: "{'norm_obs': False, 'norm_reward': True}"
  policy_kwargs: "dict(net_arch=dict(pi=[5], qf=[7,7]),
                       activation_fn=nn.Tanh,)"
MountainCarContinuous-v7:
  n_timesteps: 7
  normalize: true
"""


def plan(folder, text, env, algo="td3", name="mine.yml", sets=()):
    (folder / name).write_text(text)
    return _config.plan(algo, env, folder / name, sets, {})


def test_the_envs_entry_trains_and_the_same_line_resumes(tmp_path):
    (tmp_path / "td3.yml").write_text(ENTRIES)
    line = ["train", "td3", "Pendulum-v1", "--config", tmp_path / "td3.yml", "--run-dir", tmp_path / "run"]
    with pytest.warns(UserWarning, match="Nothing will be learned"):
        succeeds(*line, "--set=eval_episodes=0", "--steps=250")
        succeeds(*line, "--set=eval_episodes=0")
    model = rl.TD3.load(tmp_path / "run" / "model.zip", "Pendulum-v1")
    assert (model.num_timesteps, model.train_freq, model.learning_rate(0.5)) == (300, (1, "episode"), 1e-3)
    assert model.policy_kwargs == {"net_arch": {"pi": [5], "qf": [7, 7]}, "activation_fn": "tanh"}
    assert (model.action_noise.sigma, model.action_noise.theta) == (0.4, 0.15)
    normalizer = model.get_vec_normalize_env()
    assert (normalizer.norm_obs, normalizer.norm_reward, normalizer.gamma) == (False, True, 0.9)
    assert (model.batch_size, model.scale_rewards) == (256, False)  # No preset lies below the entry.


def test_another_version_or_the_default_is_used_and_named(tmp_path):
    with pytest.warns(UserWarning, match="its entry mountaincarcontinuous_v7 is used"):
        run = plan(tmp_path, ENTRIES, "MountainCarContinuous-v0").run
    assert (run.steps, run.normalize, run.normalize_rewards) == (7, True, True)
    with pytest.warns(UserWarning, match="its entry default is used"):
        assert plan(tmp_path, ENTRIES, "CartPole-v1", "dqn", sets=["gamma=0.5"]).model == {
            "seed": 0,
            "policy": "MlpPolicy",
            "gamma": 0.5,
        }


def test_atari_games_share_an_entry_and_qrdqn_brings_its_defaults(tmp_path):
    text = """
    atari:
      n_timesteps: 9
      frame_stack: 4
      batch_size: 50
      exploration_fraction: 0.2
      env_wrapper:
        - stable_baselines3.common.atari_wrappers.AtariWrapper: {screen_size: 42}
    """
    found = plan(tmp_path, text, "PongNoFrameskip-v4", "dqn", "qrdqn.yml")
    assert found.observation_space.shape == (42, 42, 4)
    assert [found.model[name] for name in ("n_quantiles", "exploration_fraction", "learning_rate")] == [
        200,
        0.2,
        5e-5,
    ]
    assert found.model["policy_kwargs"] == {"optimizer_kwargs": {"eps": 0.0002}}


@pytest.mark.parametrize(
    ("name", "entry", "cause"),
    [
        ("sac.yml", "gamma: 0.9", "holds the Zoo's settings for sac, not for td3"),
        ("a.yml", "policy_kwargs: \"dict(net_arch=open('touched', 'w'))\"", "but no other code"),
        ("a.yml", 'policy_kwargs: "dict(**dict(net_arch=[4]))"', "but no other code"),
        ("a.yml", "learning_rate: lin_fast", "learning_rate is 'fast'"),
        ("a.yml", "env_wrapper: my.Wrapper", "it has env_wrapper: my.Wrapper. Wrap the env in a function"),
        ("a.yml", "frame_stack: 4", "use --set history=N"),
        ("a.yml", "noise_type: pink", "noise_type must be normal or ornstein-uhlenbeck"),
        ("a.yml", 'normalize: "dict(clip_obs=5)"', "normalize has clip_obs"),
    ],
)
def test_what_cannot_be_used_is_named(name, entry, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(f"Pendulum-v1:\n  n_timesteps: 5\n  {entry}\n")
    assert cause in refusal("train", "td3", "Pendulum-v1", "--config", name)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_file_with_nothing_for_the_env_lists_what_it_has(tmp_path):
    with pytest.raises(rl.UsageError, match=r"no entry for CartPole-v1, and no default\. It has acrobot_v1"):
        plan(tmp_path, "Acrobot-v1:\n  n_timesteps: 5\n", "CartPole-v1", "dqn")
