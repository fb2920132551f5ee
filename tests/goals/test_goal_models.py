"""Whole models on goal envs."""

import gymnasium as gym
import numpy as np
import pytest
from goal_envs import Line, goal_space, on_goal
from gymnasium import spaces
from resumable_runs import TINY, killed_at, learn, outcome, records

import tf2rl_offpolicy as rl
from tf2rl_offpolicy import goals
from tf2rl_offpolicy.goals import _picture

HER = {"replay_buffer_class": rl.HerReplayBuffer}


class Dial(gym.Env):
    """Turn a dial by 8 to 11 marks, in moves of up to two. Chance seldom gets there in 12 steps."""

    def __init__(self, discrete):
        self.observation_space = goal_space()
        self.action_space = spaces.Discrete(5, start=-2) if discrete else spaces.Box(-2, 2, (1,))

    def observe(self):
        return {"achieved_goal": self.place, "desired_goal": self.goal, "observation": self.place}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = np.float32([500 + self.np_random.integers(-10, 10)]), 0
        self.goal = self.place + np.float32(self.np_random.choice([-1, 1]) * self.np_random.integers(8, 12))
        return self.observe(), {}

    def step(self, action):
        self.place, self.steps = self.place + np.float32(action), self.steps + 1
        over = bool(self.compute_terminated(self.place, self.goal, {}))
        return self.observe(), over - 1.0, over, self.steps == 12, {"is_success": over}

    def compute_terminated(self, achieved, desired, info):
        return abs(achieved - desired)[..., 0] < 1.1

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (rl.DQN, {"target_update_interval": 100, "train_freq": 1, "prioritized_replay": True, "n_steps": 2}),
        (rl.SAC, {"ent_coef": 0.01, "tau": 0.05}),
        (rl.TD3, {"action_noise": rl.NormalActionNoise(0, 0.3), "tau": 0.1}),
    ],
)
def test_hindsight_learns_a_sparse_task_with_several_envs_and_normalisation(kind, settings, tmp_path):
    env = rl.VecNormalize(rl.make_vec_env(lambda: Dial(kind is rl.DQN), 4), norm_reward=False)
    options = {
        "learning_rate": 3e-3,
        "batch_size": 64,
        "gamma": 0.9,
        "gradient_steps": 2,
        "learning_starts": 600,
    }
    small = {"policy_kwargs": {"net_arch": [32, 32]}, "buffer_size": 5000, "seed": 0}
    model = kind("MultiInputPolicy", env, **HER, **options, **small, **settings).learn(2400)
    test = rl.make_vec_env(lambda: Dial(kind is rl.DQN), 10, seed=1)
    assert np.median(rl.evaluate_policy(model, test, 20, return_episode_rewards=True)[1]) <= 7
    assert 0 < len(model.ep_success_buffer) <= 100


def test_saving_in_mid_episode_keeps_future_goals_in_their_episode(tmp_path):
    settings = {**TINY, "buffer_size": 20, "learning_starts": 1, "random_exploration": 0.1}
    model = rl.DDPG("MultiInputPolicy", Line(7), **HER, **settings).learn(31)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    model, relabelled = rl.DDPG.load(tmp_path / "model", Line(7, offset=5000)), []
    model.load_replay_buffer(tmp_path / "replay")

    def check(*_):
        seen = model.replay_buffer.sample(50).observations
        ahead = (seen["desired_goal"] - seen["achieved_goal"])[seen["desired_goal"] >= 0]
        relabelled.extend(ahead)
        return True

    model.learn(69, check, reset_num_timesteps=False)
    assert model.num_timesteps == 100 and set(relabelled) == set(range(1, 8))


def test_goal_statistics_cover_the_goals_that_hindsight_swaps_in():
    env = rl.VecNormalize(rl.DummyVecEnv([lambda: Line(9, goal=100)]))
    rl.SAC("MlpPolicy", env, **HER, **{**TINY, "learning_starts": 99}).learn(8)
    assert (env.obs_rms["achieved_goal"].mean, env.obs_rms["desired_goal"].mean) == pytest.approx(
        (4, 52), abs=0.01
    )


def omega(folder):
    env = rl.VecNormalize(rl.make_vec_env("tf2rl_offpolicy:PointMaze-v0", 2, monitor_dir=folder))
    lively = {"num_sampled_ags": 20, "max_steps": 10, "overshoot_goal_percent": 0.5, "go_reset_percent": 0.5}
    parts = [
        goals.DensityAchievedGoalCuriosity(**lively),
        goals.RawKernelDensity("ag", 30, samples=100),
        goals.CuriosityAlphaMixtureModule(20, curiosity_beta=-1e9),
    ]
    model = rl.DDPG(
        "MultiInputPolicy",
        env,
        goal_curiosity=parts,
        replay_buffer_kwargs={"future_warm_up": 100, "compute_reward": generous},
        action_noise=rl.NormalActionNoise(0, 0.3),
        **{**TINY, "n_steps": 2, "prioritized_replay": True},
    )
    model.set_logger(rl.configure(folder, ["csv", "tensorboard"]))
    model.curiosity_alpha._divergence = lambda real=model.curiosity_alpha._divergence: 1e9 + 2 + real() % 1
    return model


def generous(achieved, desired, info):
    return (np.linalg.norm(achieved - desired, axis=-1) < 0.4) - 1.0


def test_a_killed_omega_run_resumes_bit_for_bit_and_its_files_work(tmp_path, monkeypatch):
    whole, broken, options = tmp_path / "whole", tmp_path / "broken", {"total": 500, "checkpoint_freq": 22}
    monkeypatch.setattr(_picture, "_EVERY", 200)
    expected = outcome(model := learn(omega(whole), whole, **options), whole)
    for step in (170, 330):
        killed_at(step, omega(broken), broken, **options)
    assert outcome(learn(omega(broken), broken, **options), broken) == expected

    assert 0.3 < model.curiosity_alpha.alpha <= 0.5
    assert 0 < model.replay_buffer._behavioural.present.mean() < 1
    tags = {value.tag for _, value in records(whole)}
    explore = ("goals", "Cutoff", "Goal_q", "Intrinsic_success_percent", "curiosity_alpha")
    assert tags >= {"rollout/success_rate", *(f"Explore/{name}" for name in explore)}

    model.save(tmp_path / "model")
    loaded = rl.DDPG.load(tmp_path / "model", custom_objects={"compute_reward": generous})
    assert repr(loaded.goal_curiosity) == repr(model.goal_curiosity)
    assert loaded.ag_curiosity.get_state() == model.ag_curiosity.get_state()


def test_values_of_goals_are_those_of_the_greedy_action_and_your_own_loop_pursues_goals():
    env = Dial(discrete=True)
    spaces_only = {"observation_space": env.observation_space, "action_space": env.action_space}
    rewards = {"replay_buffer_kwargs": {"compute_reward": env.compute_reward}}
    model = rl.DQN("MlpPolicy", **spaces_only, **rewards, **TINY, goal_curiosity="mega")
    for episode in range(2):
        observation, over = env.reset(seed=episode)[0], False
        while not over:
            following, reward, *ends, _ = env.step(action := model.explore(observation))
            model.observe(observation, action, reward, following, *ends)
            observation, over = following, any(ends)
    assert model.replay_buffer._behavioural.present[:13].tolist() == [False] * 12 + [True]
    values = model.trainer.run.explorer.guide._scene.values(
        tuple(observation.values()), np.array([[490.0], [510.0]])
    )
    expected = model.q_values([{**observation, "desired_goal": [goal]} for goal in (490, 510)]).max(1)
    assert values == pytest.approx(expected, rel=1e-5)


def test_fetch_works_as_it_comes():
    model = rl.SAC("MultiInputPolicy", "FetchReach-v4", **HER, **{**TINY, "learning_starts": 99}).learn(50)
    drawn = model.replay_buffer.sample(200)
    distances = np.linalg.norm(
        drawn.next_observations["achieved_goal"] - drawn.observations["desired_goal"], axis=1
    )
    assert drawn.rewards.tolist() == (-1.0 * (distances > 0.05)).tolist() and 0 in drawn.rewards
    assert not drawn.dones.any()


class Unrewarding(gym.Env):
    observation_space, action_space = goal_space(), spaces.Discrete(2)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Unrewarding(), HER, "needs the env's compute_reward"),
        ("CartPole-v1", HER, "lacks 'achieved_goal' and 'desired_goal'"),
        ("CartPole-v1", {"goal_curiosity": "omega"}, "lacks 'achieved_goal' and 'desired_goal'"),
        (
            Unrewarding(),
            {"goal_curiosity": "omega", "replay_buffer_class": rl.ReplayBuffer},
            "must be a HerReplay",
        ),
        (
            Unrewarding(),
            {
                **HER,
                "prioritized_replay": True,
                "replay_buffer_kwargs": {"prioritized_mode": "mep", "compute_reward": on_goal},
            },
            "Choose one",
        ),
    ],
)
def test_mistakes_are_refused_as_the_model_is_made(env, settings, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.DQN("MlpPolicy", env, **TINY, **settings)
