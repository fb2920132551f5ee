"""What a user sets, overrides or reads takes effect, or is refused."""

import gymnasium as gym
import keras
import numpy as np
import pytest
from command_line import refusal
from gymnasium import spaces
from model_tasks import NEVER, Cue, Sampled, Spy, Ticks, box_ticks, differ, idle, saved, small
from resumable_runs import At

import tf2rl_offpolicy as rl


class OwnNoise(rl.ActionNoise):
    def __init__(self):
        super().__init__()
        self.scale = 0.5

    def __call__(self):
        return self.scale * self.rng.standard_normal(1)


def in_place(noise):
    noise.sigma[:] = 0


def still(env, noise):
    return small(rl.TD3, env, action_noise=noise, learning_starts=0, gradient_steps=0)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: rl.NormalActionNoise([0], [0.5]), lambda noise: setattr(noise, "sigma", 0)),
        (lambda: rl.NormalActionNoise([0], [0.5]), lambda noise: setattr(noise, "_sigma", np.zeros(1))),
        (lambda: rl.OrnsteinUhlenbeckActionNoise([0], [0.5], theta=1, dt=1), in_place),
        (OwnNoise, lambda noise: setattr(noise, "scale", 0)),
    ],
)
def test_a_callback_turns_the_noise_down(make, change):
    model = still(env := box_ticks(length=1), make())
    model.learn(40, At(20, lambda: change(model.action_noise)))
    assert np.std(env.actions[:20]) > 1 and np.ptp(env.actions[20:]) == 0


def test_the_changed_noise_reaches_act_and_a_resumed_run(tmp_path):
    model = still("Pendulum-v1", noise := rl.NormalActionNoise([0], [0.5]))
    assert model.learn(20, At(10, lambda: in_place(noise)), checkpoint_path=tmp_path).act.eps == 0
    still("Pendulum-v1", noise := rl.NormalActionNoise([0], [0.5])).learn(30, checkpoint_path=tmp_path)
    assert noise.sigma == 0


def test_updates_whose_rate_has_ended_at_zero_are_refused_with_the_cure():
    finished = small(rl.DQN, "CartPole-v1", learning_rate=rl.LinearDecay(1e-3, 0)).learn(20)
    model = rl.DQN.load(saved(finished))
    model.prefill(finished.replay_buffer.to_arrays())
    for call in (model.update, lambda: model.train(5)):
        with pytest.raises(rl.UsageError, match=r"schedule ends at 0.*model\.learning_rate = "):
            call()
    model.learning_rate = 1e-3
    model.update()
    assert differ(model.get_parameters(), finished.get_parameters())


def test_a_loop_may_run_to_the_end_of_its_schedule_and_no_further():
    model = small(rl.DQN, Ticks(), learning_rate=rl.LinearDecay(1e-3, 0), schedule_timesteps=12)
    with pytest.raises(rl.UsageError, match="after step 12"):
        model.learn(50)
    with pytest.raises(rl.UsageError, match="after step 12"):
        while True:
            model.observe([0], 0, 1, [1], False, False)
            model.update()
    assert model.num_timesteps == 13


@pytest.mark.parametrize(
    ("kind", "settings", "switch"),
    [
        (rl.DQN, {"prioritized_replay_alpha": 0.7}, "prioritized_replay"),
        (rl.SAC, {"prioritized_replay_beta_iters": 100}, "prioritized_replay"),
        (rl.SAC, {"policy_kwargs": {"log_std_init": -2}}, "use_sde"),
        (rl.TQC, {"policy_kwargs": {"use_expln": True}}, "use_sde"),
        (rl.SAC, {"ent_coef": 0.1, "target_entropy": -3}, "ent_coef='auto'"),
        (rl.DDPG, {"target_noise_clip": 0.3}, "target_policy_noise"),
    ],
)
def test_a_setting_without_effect_is_refused(kind, settings, switch):
    with pytest.raises(rl.UsageError, match=f"has no effect unless {switch} is set"):
        small(kind, Cue(discrete=kind is rl.DQN), **settings)


def test_but_not_at_its_default_nor_when_it_comes_from_a_preset_or_a_file():
    small(rl.SAC, Cue(), prioritized_replay_alpha=0.6, policy_kwargs={"log_std_init": -3})
    assert not small(rl.SAC, "MountainCarContinuous-v0", preset="auto", use_sde=False).use_sde
    model = small(rl.SAC, Cue(), target_entropy=-3, prioritized_replay=True, prioritized_replay_alpha=0.7)
    assert rl.SAC.load(saved(model), ent_coef=0.1, prioritized_replay=False).alpha == pytest.approx(0.1)
    rl.DeepqLearner("CartPole-v1", rl.mlp(), rl.BASELINES_CONFIG)
    with pytest.raises(rl.UsageError, match="prioritized_replay_alpha has no effect"):
        rl.DeepqLearner("CartPole-v1", rl.mlp(), {"prioritized_replay_alpha": 0.7})


def test_a_checkpoint_frequency_without_a_folder_does_not_pass_in_silence(tmp_path):
    with pytest.raises(rl.UsageError, match="checkpoint_freq saves nothing"):
        idle(Ticks()).learn(5, checkpoint_freq=2)
    with pytest.raises(rl.UsageError, match="checkpoint_freq has no effect"):
        rl.SACLearner(Cue(), tmp_path, checkpoints=False, checkpoint_freq=2)
    with pytest.warns(UserWarning, match="checkpoint_freq saves nothing"):
        rl.DeepqLearner(Ticks(), rl.mlp(), {"checkpoint_freq": 2})


def test_save_says_what_it_leaves_out(recwarn):
    model = idle(Ticks(), learning_rate=lambda progress: progress)
    saved(model, cloudpickle=True)
    assert not [each for each in recwarn if "will not hold" in str(each.message)]
    with pytest.warns(UserWarning, match="will not hold learning_rate.*cloudpickle=True"):
        saved(model)


def test_a_log_that_outgrows_a_default_buffer_is_kept_whole():
    zeros, flags = np.zeros((30_001, 4)), np.zeros(30_001, bool)
    log = {"observation": zeros, "next_observation": zeros, "action": flags * 0, "reward": flags * 1.0}
    model = rl.DQN("MlpPolicy", "CartPole-v1", preset="default", learning_starts=NEVER)
    assert model.buffer_size == 30_000
    assert (
        model.prefill({**log, "terminated": flags, "truncated": flags}) == len(model.replay_buffer) == 30_001
    )


def test_a_method_that_learn_would_not_call_is_refused():
    class Mine(rl.DQN):
        def train(self, gradient_steps, batch_size=None):
            return super().train(gradient_steps, batch_size)

    patched = idle(Ticks())
    patched._store_transition = print
    for model, name in ((idle(Ticks(), Mine), "Mine.train"), (patched, "DQN._store_transition")):
        with pytest.raises(rl.UsageError, match=f"learn does not call {name}"):
            model.learn(5)
        assert model.num_timesteps == 0


def test_a_callback_reads_what_it_would_in_stable_baselines3():
    def look(spy):
        known, logged = spy.locals, spy.logger.name_to_value
        assert logged["train/loss"] == spy.model.get_metrics().get("loss", 0)
        return bool(known.get("done")), known["num_collected_steps"], logged.get("train/n_updates")

    model = small(rl.DQN, Ticks(3), train_freq=2, learning_starts=3).learn(7, spy := Spy(look))
    assert spy.seen == [
        *((False, 1, None), (False, 2, None), (True, 1, None), (False, 2, None)),
        *((False, 1, 1), (True, 2, 1), (False, 1, 2)),
    ]
    assert model.policy.predict([1], deterministic=True) == model.predict([1], deterministic=True)
    assert isinstance(model.policy, keras.Model) and model.policy.q_net is model.q_net
    np.testing.assert_allclose(model.policy(np.ones((1, 1))), model.q_values([[1]]), atol=1e-6)


def convolutions_in(network):
    return [layer for layer in network._flatten_layers() if isinstance(layer, keras.layers.Conv2D)]


@pytest.mark.parametrize("shape", [(1, 36, 36), (36, 36, 1)])
def test_a_float_image_is_convolved_if_it_is_said_to_be_normalised(shape):
    env = Sampled(spaces.Dict(image=spaces.Box(0, 1, shape), speed=spaces.Box(0, 1, (2,))))
    model = idle(env, policy="MultiInputPolicy", policy_kwargs={"normalize_images": False})
    assert {layer.kernel.shape[:3] for layer in convolutions_in(model.q_net)} >= {(8, 8, 1)}
    assert not convolutions_in(idle(env, policy="MultiInputPolicy").q_net)


@pytest.mark.parametrize(
    ("activation", "slope"),
    [
        (type("LeakyReLU", (), {"__module__": "torch.nn.modules.activation"}), 0.01),
        (keras.layers.LeakyReLU, 0.3),
        (keras.activations.leaky_relu, 0.2),
        ("leaky_relu_0.05", 0.05),
    ],
)
def test_each_leaky_relu_has_its_own_slope(activation, slope):
    model = idle(Cue(discrete=True), policy_kwargs={"net_arch": [1], "activation_fn": activation})
    model.q_net.set_weights([np.ones((1, 1)), np.zeros(1), np.ones((1, 3)), np.zeros(3)])
    np.testing.assert_allclose(rl.DQN.load(saved(model)).q_values([-1]), [-slope] * 3, rtol=1e-6)


def test_kerass_image_format_changes_nothing():
    env = Sampled(spaces.Box(0, 255, (36, 40, 3), np.uint8))
    image, q_func = env.reset(seed=0)[0], rl.cnn_to_mlp([(4, 3, 2)], [8])

    def values():
        learner = rl.DeepqLearner(env, q_func, {"seed": 0, "buffer_size": 10})
        own = q_func((36, 40, 3), 2).count_params()
        return [
            *idle(env, policy="CnnPolicy").q_values(image),
            *learner.debug["q_values"](image[None])[0],
            own,
        ]

    expected = values()
    keras.config.set_image_data_format("channels_first")
    try:
        assert values() == expected
        assert keras.config.image_data_format() == "channels_first"
    finally:
        keras.config.set_image_data_format("channels_last")


def test_other_names_for_a_runs_length_lead_to_the_right_one(tmp_path):
    line = ["train", "dqn", "CartPole-v1", "--run-dir", tmp_path / "run"]
    assert "Did you mean 'steps'?" in refusal(*line, "--set=n_timesteps=50000")
    assert "n_steps is the number of rewards" in refusal(*line, "--set=n_steps=50000")
    with pytest.raises(rl.UsageError, match="first argument of learn"):
        rl.DQN("MlpPolicy", gym.make("CartPole-v1"), total_timesteps=5)
    with pytest.raises(rl.UsageError, match="Did you mean 'max_timesteps'"):
        rl.DeepqLearner("CartPole-v1", rl.mlp(), {"n_timesteps": 5})
