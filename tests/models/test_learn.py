"""Making a model, and the arguments of ``learn``, ``collect_rollouts`` and ``set_env``."""

import csv
import inspect
import math

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from model_tasks import Cue, Spy, Ticks, box_ticks, differ, idle, small
from serving_tools import scalars

from tf2rl_offpolicy import (
    DDPG,
    DQN,
    SAC,
    TD3,
    ActionNoise,
    DummyVecEnv,
    LnMlpPolicy,
    MlpPolicy,
    Monitor,
    NormalActionNoise,
    PrioritizedReplayBuffer,
    ReplayBuffer,
    VecNormalize,
    configure,
    make_vec_env,
    safe_mean,
    set_random_seed,
)


def column(model, name):
    return model.replay_buffer.to_arrays()[name].ravel().tolist()


def test_an_id_or_a_plain_env_becomes_a_monitored_vector_env():
    for env in ("CartPole-v1", gym.make("CartPole-v1")):
        vector = idle(env).get_env()
        assert (vector.reset().shape, vector.env_is_wrapped(Monitor)) == ((1, 4), [True])
    assert idle(Ticks(), monitor_wrapper=False).env.env_is_wrapped(Monitor) == [False]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DQN("MlpPolicy", "CartPole-v9"), "no env 'CartPole-v9'"),
        (lambda: DQN("MLPPolicy", Ticks()), "Did you mean 'MlpPolicy'"),
        (lambda: DQN("MlpPolicy", Ticks(), gama=0.9), "Did you mean 'gamma'"),
        (lambda: DQN("MlpPolicy", Ticks(), gamma=2), "gamma must be"),
        (lambda: DQN("MlpPolicy", Ticks(), train_freq=(1, "epoch")), "train_freq must be"),
        (lambda: DQN("MlpPolicy", Ticks(), use_sde=True), "needs SAC"),
        (lambda: DQN("MlpPolicy", Ticks(), device="tpu"), "device must be"),
        (lambda: DQN("MlpPolicy", Ticks(), create_eval_env=True), "needs env to be an id"),
        (lambda: DQN("MlpPolicy", Ticks(), keras.optimizers.schedules.CosineDecay(1.0, 9)), "counts steps"),
        (lambda: DQN("MlpPolicy", make_vec_env(Ticks, 2), support_multi_env=False), "2 envs"),
        (lambda: DQN("MlpPolicy", None), "needs an env"),
        (
            lambda: DQN("MlpPolicy", box_ticks()),
            "needs a Discrete, MultiDiscrete or MultiBinary action space",
        ),
        (lambda: TD3("MlpPolicy", Ticks()), "Box action space"),
        (lambda: SAC("MlpPolicy", box_ticks(), ent_coef="learned"), "ent_coef must be"),
        (lambda: SAC("MlpPolicy", box_ticks(), use_sde=True, sde_support=False), "sde_support"),
    ],
)
def test_a_mistake_is_named_at_construction(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"total_timesteps": -1}, "total_timesteps"),
        ({"callback": 3}, "callback must be"),
        ({"log_interval": 0}, "log_interval"),
        ({"reset_num_timesteps": "no"}, "reset_num_timesteps"),
        ({"eval_freq": 5}, "needs both"),
        ({"eval_env": Ticks()}, "needs both"),
        ({"n_eval_episodes": 3}, "needs both"),
        ({"eval_env": make_vec_env(Ticks, 2), "eval_freq": 5}, "one env"),
        ({"eval_env": Cue(discrete=True), "eval_freq": 5}, "observation space"),
        ({"replay_wrapper": lambda buffer: None}, "add method"),
    ],
)
def test_a_mistake_in_learn_is_named_before_any_step(arguments, message):
    env = Ticks()
    with pytest.raises(ValueError, match=message):
        idle(env).learn(**{"total_timesteps": 5, **arguments})
    assert env.actions == []


def test_settings_come_by_position_in_the_order_of_stable_baselines3():
    noise = NormalActionNoise([0], [0.1])
    model = DDPG("MlpPolicy", box_ticks(), 0.01, 100, 7, 16, 0.5, 0.9, 2, 3, noise)
    assert (model.learning_rate, model.buffer_size, model.learning_starts) == (0.01, 100, 7)
    assert (model.gradient_steps, model.action_noise) == (3, noise)
    assert inspect.signature(DQN).parameters["target_update_interval"].default == 10_000
    with pytest.raises(TypeError, match="each once"):
        DQN("MlpPolicy", Ticks(), 0.1, learning_rate=0.2)


def test_a_policy_is_a_class_or_a_name_within_policy_base():
    class Narrow(MlpPolicy):
        policy_kwargs = {"layers": [3]}  # noqa: RUF012

    assert DQN("Narrow", Ticks(), policy_base=MlpPolicy).policy.weights[0].shape == (1, 3)
    assert idle(Ticks(), policy=LnMlpPolicy).policy_class is LnMlpPolicy
    with pytest.raises(ValueError, match="no policy 'CnnPolicy'"):
        DQN("CnnPolicy", Ticks(), policy_base=MlpPolicy)


def test_the_constructor_leaves_policy_kwargs_alone():
    given = {"layers": [4], "act_fun": tf.nn.tanh}
    model = SAC("MlpPolicy", box_ticks(), policy_kwargs=given, use_sde=True, device="cpu")
    assert given == {"layers": [4], "act_fun": tf.nn.tanh}
    assert model.policy_kwargs == {"net_arch": [4], "activation_fn": "tanh"}
    assert all("CPU" in weight.value.device for weight in model.policy.weights)


def test_building_can_wait_for_setup_model_and_for_the_env():
    model = idle(None, _init_setup_model=False)
    model.set_env(Ticks())
    assert not hasattr(model, "q_net")
    model.setup_model()
    assert model.q_net is model.policy.network
    assert model.learn(3).num_timesteps == 3


def test_a_seed_reaches_each_env_and_the_action_space():
    env = make_vec_env(Ticks, 2)
    model = idle(env, seed=7).learn(4)
    assert env.get_attr("seeds") == [[7], [8]]

    def draws(seed):
        model.set_random_seed(seed)
        return column(model.learn(40), "action")[-20:], [model.action_space.sample() for _ in range(20)]

    assert draws(3) == draws(3) != draws(None)


def test_asking_for_another_render_mode_gets_a_warning():
    with pytest.warns(UserWarning, match="Make them with render_mode='ansi'"):
        assert idle("CartPole-v1").get_env().render("ansi") is None


def test_set_random_seed_seeds_the_global_generators():
    set_random_seed(3)
    assert np.random.random() == np.random.RandomState(3).random()  # noqa: NPY002


def test_a_schedule_follows_the_remaining_progress_and_carries_on():
    rates = {}
    model = small(DQN, Ticks(), train_freq=250, learning_rate=lambda progress: 1e-3 * progress)
    spy = Spy(lambda c: rates.update({c.num_timesteps: c.model._current_progress_remaining}))
    model.learn(1000, spy).learn(1000, spy, reset_num_timesteps=False)
    assert model.lr_schedule(rates[250]) == pytest.approx(7.5e-4)
    assert (rates[1000], rates[1001], rates[2000]) == (0, pytest.approx(0.4995), 0)


def test_the_scheduled_rate_is_the_size_of_adams_first_step():
    model = small(DQN, Ticks(), train_freq=25, learning_rate=lambda progress: 1e-2 * progress)
    before = model.get_parameters()
    model.learn(100, lambda known, _: known["self"].num_timesteps < 40)
    after = model.get_parameters()
    step = max(abs(after[name] - before[name]).max() for name in before)
    assert (model.n_updates, step) == (1, pytest.approx(7.5e-3, rel=1e-4))


def test_continuing_keeps_the_counters_and_the_episode_and_restarting_does_not():
    model = idle(Ticks()).learn(3).learn(4, reset_num_timesteps=False)
    assert (model.num_timesteps, model._episode_num) == (7, 1)
    assert [episode["l"] for episode in model.ep_info_buffer] == [5]
    model.learn(2)
    assert (model.num_timesteps, model._episode_num, len(model.ep_info_buffer)) == (2, 0, 0)
    assert column(model, "observation") == [0, 1, 2, 3, 4, 0, 1, 0, 1]
    assert np.flatnonzero(column(model, "truncated")).tolist() == [6]


def test_an_env_that_the_script_has_played_in_is_reset_before_learning_goes_on():
    model = idle(Ticks(9)).learn(3)
    model.get_env().step(np.array([0]))
    model.learn(2, reset_num_timesteps=False)
    assert column(model, "observation") == [0, 1, 2, 0, 1]
    assert column(model, "next_observation") == [1, 2, 3, 1, 2]


@pytest.mark.parametrize(
    ("envs", "settings", "updates"),
    [
        (1, {"train_freq": 4, "gradient_steps": 2}, 16),  # At steps 12, 16, ... 40.
        (1, {"train_freq": (2, "episode"), "gradient_steps": 1}, 3),  # At 20, 30 and 40.
        (1, {"train_freq": (1, "episode"), "gradient_steps": -1}, 30),
        (2, {"train_freq": (4, "step"), "gradient_steps": -1}, 32),  # 8 each at 16, 24, 32 and 40.
        (1, {"gradient_steps": 0}, 0),
    ],
)
def test_updates_follow_train_freq_and_gradient_steps(envs, settings, updates):
    model = small(DQN, make_vec_env(Ticks, envs), **settings, run_eagerly=updates < 20).learn(40)
    assert model.n_updates == updates


def test_the_log_has_returns_successes_and_losses_every_log_interval(tmp_path):
    model = small(SAC, box_ticks(), value_network=True, stats_window_size=3)
    model.set_logger(configure(tmp_path, ["csv"]))
    model.learn(20, Spy(lambda c: c.logger.record("mine", c.n_calls)), log_interval=2)
    with (tmp_path / "progress.csv").open() as file:
        first, second = csv.DictReader(file)
    names = ("time/total_timesteps", "time/episodes", "rollout/ep_rew_mean", "rollout/ep_len_mean", "mine")
    assert [[float(row[name]) for name in names] for row in (first, second)] == [
        [10, 2, 5, 5, 10],
        [20, 4, 5, 5, 20],
    ]
    assert float(first["rollout/success_rate"]) == 0.5
    assert float(second["rollout/success_rate"]) == pytest.approx(2 / 3)
    assert float(second["rollout/mean 100 episode reward"]) == 5
    for name in ("policy_loss", "qf1_loss", "qf2_loss", "value_loss", "entropy", "ent_coef_loss", "ent_coef"):
        assert math.isfinite(float(second[f"train/{name}"]))
    assert float(second["train/current_lr"]) == 3e-4
    assert model.get_metrics()["ent_coef"] == pytest.approx(model.alpha, rel=1e-3)


def test_verbose_prints_the_log_and_no_success_rate_is_made_up(capsys):
    idle(Cue(discrete=True)).learn(4)
    assert capsys.readouterr().out == ""
    idle(Cue(discrete=True), verbose=1).learn(4)
    printed = capsys.readouterr().out
    assert "ep_rew_mean" in printed
    assert "success" not in printed
    assert math.isnan(safe_mean([]))


def test_continuing_keeps_the_tensorboard_run(tmp_path):
    model = idle(Ticks(), tensorboard_log=tmp_path).learn(5).learn(5, reset_num_timesteps=False).learn(5)
    model.learn(5, tb_log_name="mine_a").learn(5, tb_log_name="mine", reset_num_timesteps=False)
    runs = sorted(each.name for each in tmp_path.iterdir())
    assert runs[:2] == ["DQN_1", "DQN_2"]
    assert len(runs) == 4


def test_learn_evaluates_on_an_eval_env_or_on_a_created_one(tmp_path):
    idle(Ticks()).learn(10, eval_env=Ticks(3), eval_freq=5, n_eval_episodes=2, eval_log_path=tmp_path)
    with np.load(tmp_path / "evaluations.npz") as results:
        assert (results["timesteps"].tolist(), results["results"].tolist()) == ([5, 10], [[3, 3], [3, 3]])
    assert DQN.load(tmp_path / "best_model").num_timesteps == 5
    model = idle("CartPole-v1", create_eval_env=True).learn(6, eval_freq=3, n_eval_episodes=1)
    assert len(model.eval_env.envs[0].get_episode_rewards()) == 2


def test_collect_rollouts_takes_steps_or_episodes_and_resumes_in_mid_episode():
    env = Ticks()
    model = small(DQN, env, learning_starts=0)
    assert model.collect_rollouts(env, None, n_steps=3, learning_starts=99) == (0, 3, 0, True)
    assert model.collect_rollouts(model.get_env(), None, n_episodes=2) == (5, 7, 2, True)
    assert model.collect_rollouts(env, train_freq=(2, "step")).episode_timesteps == 2
    assert model.collect_rollouts(env, lambda *_: False, n_steps=9) == (0, 1, 0, False)
    assert column(model, "observation") == [0, 1, 2, 3, 4] * 2 + [0, 1, 2]
    assert (model.n_updates, model.gradient_steps, model.learning_starts, model.train_freq) == (0, 1, 0, 4)
    assert model.train(2, batch_size=4).keys() == {"loss", "q_mean", "td_error", "grad_norm"}
    assert (model.n_updates, model.batch_size) == (2, 8)


class Constant(ActionNoise):
    resets = 0

    def __call__(self):
        return np.array([5.0])

    def reset(self):
        type(self).resets += 1


def test_collect_rollouts_logs_to_tensorboard_log(tmp_path):
    model = idle(env := Ticks(), tensorboard_log=tmp_path)
    for _ in range(2):
        model.collect_rollouts(env, learning_starts=99, log_interval=1)
    assert scalars(tmp_path / "DQN_1")["rollout/ep_rew_mean"] == [(5, 5), (10, 5)]


def test_collect_rollouts_adds_its_noise_resets_it_and_fills_the_given_buffer():
    env, buffer = box_ticks(), ReplayBuffer(50)
    model = idle(env, TD3)
    model.collect_rollouts(env, None, 2, -1, Constant(), 2, buffer)
    actions = buffer.to_arrays()["action"].ravel()
    assert (actions[:2] < 10).all()
    assert actions[2:].tolist() == [10] * 8
    assert (Constant.resets, model.replay_buffer.size(), model.action_noise) == (3, 0, None)


def test_a_deterministic_policy_without_noise_warns():
    with pytest.warns(UserWarning, match="will not explore"):
        idle(box_ticks(), TD3).learn(1)


@pytest.mark.parametrize(("chance", "uniform"), [(0.0, 0), (1.0, 30)])
def test_random_exploration_replaces_the_policys_action(chance, uniform):
    env = box_ticks()
    settings = {"action_noise": Constant(), "learning_starts": 0, "gradient_steps": 0}
    small(TD3, env, **settings, random_exploration=chance).learn(30)
    assert sum(action[0] < 10 for action in env.actions) == uniform


def test_set_env_checks_resets_and_keeps_the_normaliser():
    model = idle(VecNormalize(DummyVecEnv([Ticks]))).learn(3)
    assert model.get_vec_normalize_env() is model.get_env()
    with pytest.raises(ValueError, match="action space"):
        model.set_env(box_ticks())
    with pytest.raises(ValueError, match="observation space"):
        DQN.check_env(Cue(), model.observation_space, model.action_space)
    model.set_env(make_vec_env(Ticks, 2))
    model.learn(4, reset_num_timesteps=False)
    assert (model.get_vec_normalize_env(), model.n_envs) == (model.get_env(), 2)
    assert column(model, "observation") == [0, 1, 2, 0, 1, 0, 1]


def test_force_reset_false_keeps_the_episode_of_the_same_env_only():
    env = Ticks()
    model = idle(env).learn(2)
    model.set_env(env, force_reset=False)
    model.learn(1, reset_num_timesteps=False)
    with pytest.warns(UserWarning, match="force_reset"):
        model.set_env(Ticks(), force_reset=False)
    assert column(model.learn(1, reset_num_timesteps=False), "observation") == [0, 1, 2, 0]


class Doubling:
    def __init__(self, buffer):
        self.buffer, self.infos, self.samples = buffer, [], 0

    def add(self, obs, action, reward, next_obs, done, info):
        self.infos.append(info)
        self.buffer.add(obs, action, 2 * reward, next_obs, done)

    def sample(self, batch_size):
        self.samples += 1
        return self.buffer.sample(batch_size)


def test_a_replay_wrapper_gets_each_info_and_is_applied_once():
    model = small(SAC, box_ticks())
    for _ in range(2):
        model.learn(10, reset_num_timesteps=False, replay_wrapper=lambda buffer: Doubling(buffer))
    wrapper = model.replay_buffer
    assert (len(wrapper.infos), wrapper.samples, wrapper.infos[9]["is_success"]) == (20, 10, True)
    assert wrapper.buffer.to_arrays()["reward"].tolist() == [2] * 20
    model.learn(1, replay_wrapper=lambda buffer: buffer)
    assert model.replay_buffer is wrapper.buffer


def test_replay_buffer_class_gets_its_kwargs_and_its_add_is_called():
    class Scaled(PrioritizedReplayBuffer):
        def __init__(self, *args, scale, **kwargs):
            super().__init__(*args, **kwargs)
            self.scale = scale

        def add(self, obs, action, reward, *rest):
            super().add(obs, action, self.scale * reward, *rest)

    model = idle(
        Ticks(2, truncate=True), replay_buffer_class=Scaled, replay_buffer_kwargs={"scale": 3}
    ).learn(4)
    assert column(model, "reward") == [3] * 4
    assert (column(model, "terminated"), column(model, "truncated")) == ([False] * 4, [False, True] * 2)


def test_a_setting_that_a_script_changes_takes_effect():
    model = small(DQN, Ticks(), train_freq=1).learn(20)
    model.lr_schedule = lambda progress: 0.0
    before = model.get_parameters()
    assert not differ(before, model.learn(10, reset_num_timesteps=False).get_parameters())
    model.learning_rate, model.gradient_steps = 0.1, 0
    assert (model.lr_schedule(0.5), model.learn(20).n_updates) == (0.1, 20)
    model.replay_buffer = ReplayBuffer(7)
    assert (model.learn(20).replay_buffer.size(), model.buffer_size) == (7, 7)
    assert model.exploration_schedule(1.0) == 1
    assert model.exploration_schedule(0.5) == model.exploration_rate == 0.05


@pytest.mark.parametrize("name", ["buffer_size", "policy_kwargs", "q_net", "exploration_schedule", "gamma"])
def test_what_cannot_be_set_is_refused(name):
    with pytest.raises(ValueError, match=r"cannot|instead|must be"):
        setattr(idle(Ticks()), name, 5)


def test_every_constructor_argument_is_an_attribute():
    for cls, env in ((DQN, Ticks()), (SAC, box_ticks()), (TD3, box_ticks())):
        model = idle(env, cls)
        assert [name for name in inspect.signature(cls).parameters if not hasattr(model, name)] == [
            "_init_setup_model"
        ]


def test_action_probability_is_none_for_sac_and_epsilon_greedy_for_dqn():
    model = idle(box_ticks(), SAC)
    with pytest.warns(UserWarning, match="Gaussian"):
        assert model.action_probability([0]) is None
    with pytest.raises(ValueError, match="given actions"):
        model.action_probability([0], actions=[1])
    model = idle(Ticks())
    model.exploration_rate, best = 0.2, int(model.predict([1], deterministic=True)[0])
    assert model.action_probability([1])[best] == pytest.approx(0.9)
    assert model.action_probability([[1]], actions=[1 - best], logp=True) == pytest.approx([math.log(0.1)])
    with pytest.raises(ValueError, match="by keyword"):
        model.action_probability([1], [best])
