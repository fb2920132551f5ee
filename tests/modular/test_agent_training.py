"""Agents that update: against the core, with modules swapped, and across checkpoints."""

import functools

import keras
import numpy as np
import pytest
from modular_agents import Hooked, Walk, agent_of, corridor, idle_agent

import tf2rl_offpolicy as core
from tf2rl_offpolicy import goals, modular
from tf2rl_offpolicy._errors import InexactResumeWarning
from tf2rl_offpolicy.serving import ExportedPolicy

EAGER = {"run_eagerly": True}
ACTOR_CRITIC = {"action_l2": 0.01, "actor_learning_rate": 0.02, "target_update_interval": 3}


@pytest.mark.parametrize(
    ("name", "entries", "settings"),
    [
        (
            "TD3",
            {"actor_lr": 0.02, "td3_noise": 0.4},
            {
                **ACTOR_CRITIC,
                "target_policy_noise": 0.4,
                "target_noise_clip": 0.3,
                "action_noise": core.NormalActionNoise(0, 0.1),
                "random_exploration": 0.2,
            },
        ),
        ("SAC", {"actor_lr": 0.02}, {**ACTOR_CRITIC, "ent_coef": 0.2, "random_exploration": 0.2}),
        (
            "DQN",
            {},
            {"target_update_interval": 6, "exploration_initial_eps": 0.2, "exploration_final_eps": 0.2},
        ),
    ],
)
def test_equal_settings_give_the_weights_of_the_core_model(tmp_path, name, entries, settings):
    agent = agent_of(
        tmp_path,
        getattr(modular, name),
        num_envs=2,
        seed=3,
        eexplore=0.2,
        critic_lr=0.01,
        clip_target_range=(0, 1.01),
        grad_norm_clipping=0.5,
        grad_value_clipping=0.1,
        target_network_update_freq=3,
        **entries,
    )
    env = core.make_vec_env(functools.partial(Walk, discrete=name == "DQN"), 2)
    networks = {
        key: (lambda *_, made=made: keras.saving.deserialize_keras_object(made))
        for key, network in agent.model.trainer.run.algorithm.architecture.own_models.items()
        for made in [keras.saving.serialize_keras_object(network)]
    }
    model = getattr(core, name)(
        "MlpPolicy",
        core.VecNormalize(env, norm_reward=False, clip_obs=5),
        **{"seed": 3, "learning_rate": 0.01, "batch_size": 4, "buffer_size": 500, "learning_starts": 8},
        **{"tau": 0.005, "train_freq": 1, "target_clip": (0, 1.01), "max_grad_norm": 0.5},
        **{"gradient_clip_value": 0.1, "policy_kwargs": networks, "jit_compile": False, **settings},
    )
    model.set_parameters(agent.model.get_parameters())
    agent.train(14)
    agent.train(26)
    model.learn(40)
    assert agent.model.n_updates == model.n_updates == 16
    np.testing.assert_equal(agent.model.get_parameters(), model.get_parameters())


class Watcher(modular.Module):
    def _setup(self):
        self.updates = []

    def _optimize(self):
        self.updates.append(self.model.n_updates)


def test_a_hook_after_the_algorithm_sees_each_update(tmp_path):
    agent = agent_of(tmp_path, modular.DQN, num_envs=4, settings=EAGER, watcher=Watcher("watcher"))
    agent.train(16)
    assert agent.watcher.updates == [0, 0, 0, 0, 1, 2, 3, 4]
    before = agent.critic_target.get_weights()
    agent.optimize()
    assert agent.watcher.updates[-1] == 5
    assert (agent.critic_target.get_weights()[-1] != before[-1]).any()


def test_a_subclass_changes_the_batch(tmp_path):
    class Gloomy(modular.DDPG):
        def optimize_from_batch(self, states, actions, rewards, next_states, gammas):
            assert states.shape == next_states.shape == (4, 2)
            super().optimize_from_batch(states, actions, rewards - 101, next_states, 0 * gammas)

    agent = agent_of(tmp_path, Gloomy, settings=EAGER)
    agent.train(10)
    assert agent.model.get_metrics()["critic_loss"] == pytest.approx(100**2, rel=0.01)


def test_targets_follow_an_update_of_your_own(tmp_path):
    class Mine(modular.DDPG):
        def optimize_from_batch(self, *batch):
            self.critic.model.weights[-1].assign([1.0])

    entries = {"target_network_update_frac": 0.5, "target_network_update_freq": 2, "initial_explore": 99}
    agent = agent_of(tmp_path, Mine, **entries)
    agent.train(18)
    assert (agent.model.n_updates, agent.critic_target.get_weights()[-1]) == (5, [0.75])


def test_a_policy_of_your_own_acts_in_train(tmp_path):
    class Constant(modular.ActorPolicy):
        def __call__(self, state, greedy=False):
            return np.full((len(state), 1), 1.5)

    agent = idle_agent(tmp_path, policy=Constant())
    agent.train(3)
    assert agent.replay_buffer.buffer.to_arrays()["action"].tolist() == [[1.5]] * 3


def test_swapping_a_network_keeps_all_else(tmp_path):
    agent = agent_of(tmp_path, settings=EAGER)
    agent.train(12)
    actor = agent.actor_target.get_weights(), agent.algorithm.optimizers["actor"].get_state()
    with pytest.raises(ValueError, match="do not fit a model in the place of 'critic'"):
        agent.set_module("critic", agent.actor.copy("critic"))
    agent.set_module("critic", modular.Critic([2]))
    agent.set_module("frozen", agent.actor.copy("frozen"))
    weights = agent.actor.get_weights()
    np.testing.assert_equal(
        (agent.actor_target.get_weights(), agent.algorithm.optimizers["actor"].get_state()), actor
    )
    np.testing.assert_equal(agent.critic_target.get_weights(), fresh := agent.critic.get_weights())
    agent.train(2)
    np.testing.assert_equal(agent.frozen.get_weights(), weights)
    assert (len(agent.replay_buffer), agent.model.n_updates, agent.config.env_steps) == (14, 3, 14)
    assert (agent.critic.get_weights()[-1] != fresh[-1]).all()


def predictor():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("adam", "mse", run_eagerly=True)
    return model


def test_a_model_of_your_own_is_seeded_and_saved_with_its_optimiser(tmp_path):
    def make(name):
        return idle_agent(tmp_path, agent_name=name, predictor=modular.KerasModel("predictor", predictor))

    def variables(agent):
        model = agent.predictor.model
        return [each.numpy() for each in (*model.weights, *model.optimizer.variables)]

    agent = make("a")
    np.testing.assert_equal(variables(agent), variables(make("b")))
    agent.predictor.model.train_on_batch(np.ones((1, 2)), np.ones((1, 1)))
    agent.save()
    np.testing.assert_equal(variables(agent), variables(make("a")))


def test_a_save_without_replay_warns_and_other_networks_are_refused(tmp_path):
    agent = idle_agent(tmp_path)
    agent.train(6)
    agent.save()
    with pytest.warns(InexactResumeWarning, match="replay was not saved"):
        again = idle_agent(tmp_path, save_replay_buf=True)
    assert (again.config.env_steps, len(again.replay_buffer)) == (6, 0)
    again.train(3)
    again.save()
    assert len(idle_agent(tmp_path).replay_buffer) == 3
    with pytest.raises(ValueError, match="shape"):
        idle_agent(tmp_path, actor=modular.Actor([5]))


def test_an_omega_run_resumes_bit_for_bit_and_exports(tmp_path):
    def save_midway(module, experience):
        if module.config.env_steps == 40:
            module.config.actor_lr = 0.01
            module.save_checkpoint(tmp_path / "safe")

    def make(name):
        return agent_of(
            tmp_path,
            env=corridor,
            num_envs=2,
            agent_name=name,
            first_visit_succ=True,
            future_warm_up=0,
            log_every=10,
            logger=modular.Logger(console=False),
            noise=modular.ContinuousActionNoise("ou"),
            hooked=Hooked(save_midway),
            curiosity=[
                goals.RawKernelDensity("ag", samples=50),
                goals.DensityAchievedGoalCuriosity(num_sampled_ags=5),
                goals.CuriosityAlphaMixtureModule(optimize_every=5),
            ],
        )

    def outcome(agent):
        logs = sorted((tmp_path / agent.agent_name).glob("[trE][rox][alp]*.csv"))
        return (
            agent.model.trainer.run.algorithm.get_state(),
            agent.replay_buffer.buffer.to_arrays(),
            agent.ag_curiosity.get_state(),
            agent.eval(2),
            {path.name: [row.split(",")[1:] for row in path.read_text().splitlines()] for path in logs},
        )

    whole, resumed = make("whole"), make("resumed")
    whole.train(70)
    wanted = outcome(whole)
    assert len(wanted[-1]["train__critic_loss.csv"]) > 6
    for agent in (resumed, whole):  # In another folder, and back in time.
        agent.load_from_checkpoint(tmp_path / "safe")
        agent.train(30)
        np.testing.assert_equal(outcome(agent), wanted)

    far = {**whole.env.state, "observation": np.full((2, 2), 250, np.float32)}
    served = ExportedPolicy.load(whole.export(tmp_path / "export"))
    whole.model.save(tmp_path / "model")
    for state in (whole.env.state, far):
        best = whole.policy(state, greedy=True)
        assert served.predict(state, deterministic=True)[0] == pytest.approx(best, abs=1e-6)
    assert core.DDPG.load(tmp_path / "model").act(far, stochastic=False) == pytest.approx(best, abs=1e-6)
