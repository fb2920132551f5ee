"""What each standard module does, mostly without an update."""

import functools
import math

import keras
import numpy as np
import pytest
from modular_agents import Hooked, Walk, agent_of, config_of, corridor, idle_agent

from tf2rl_offpolicy import ActionNoise, goals, modular

EAGER = {"run_eagerly": True}


def stored(agent):
    return agent.replay_buffer.buffer.to_arrays()


@pytest.mark.parametrize(("envs", "steps", "optimized"), [(4, 100, 50), (3, 99, 49)])
def test_train_counts_steps_and_optimisations(tmp_path, envs, steps, optimized):
    agent = idle_agent(tmp_path, num_envs=envs, hooked=Hooked())
    agent.train(100)
    assert (len(agent.hooked.seen), agent.config.env_steps) == (steps // envs, steps)
    assert (agent.config.opt_steps, agent.config.num_envs) == (optimized, envs)
    agent.train(envs, dont_optimize=True)
    assert (agent.config.opt_steps, len(agent.replay_buffer)) == (optimized, steps + envs)
    with pytest.raises(ValueError, match="would take none"):
        agent.train(envs - 1)


def test_three_models_give_three_targets_and_two_optimisers(tmp_path):
    agent = idle_agent(tmp_path, modular.TD3, critic2=modular.Critic([3, 3], True, "critic2"))
    assert list(agent.algorithm.optimizers) == ["actor", "critic"]
    assert sorted(agent.algorithm.targets) == ["actor_target", "critic2_target", "critic_target"]
    for name in ("actor", "critic", "critic2"):
        np.testing.assert_equal(
            getattr(agent, f"{name}_target").get_weights(), getattr(agent, name).get_weights()
        )
    inputs = np.ones((1, 2)), np.ones((1, 1))
    value = agent.critic2(*inputs).numpy()
    agent.critic2.model.weights[-1].assign([1.0])
    assert agent.critic2_target(*inputs).numpy() == value != agent.critic2(*inputs).numpy()


def test_a_critic_that_is_added_later_is_as_if_it_had_been_there(tmp_path):
    late, twins = idle_agent(tmp_path), idle_agent(tmp_path, modular.TD3, agent_name="twins")
    late.set_module("critic2", modular.Critic([4]))
    assert sorted(late.algorithm.targets) == ["actor_target", "critic2_target", "critic_target"]
    np.testing.assert_equal(late.critic2_target.get_weights(), twins.critic2.get_weights())
    assert (late.critic2.get_weights()[0] != late.critic.get_weights()[0]).all()


def test_standard_networks_are_orthogonal_with_a_small_last_layer(tmp_path):
    agent = idle_agent(tmp_path, activ="tanh")
    first, _, last, _ = agent.actor.get_weights()
    assert first @ first.T == pytest.approx(np.eye(2), abs=1e-5)
    assert np.linalg.norm(last) == pytest.approx(0.1)
    assert agent.actor(np.ones((1, 2))).numpy() == pytest.approx(
        np.tanh(np.ones((1, 2)) @ first) @ last, abs=1e-6
    )


@pytest.mark.parametrize("terminates", [False, True])
def test_an_experience_has_the_true_successor(tmp_path, terminates):
    env = functools.partial(Walk, terminates=terminates)
    agent = idle_agent(tmp_path, env=env, num_envs=2, hooked=Hooked())
    agent.train(2)
    agent.train.reset_next([1])
    agent.train(8)
    forced, last = agent.hooked.seen[1], agent.hooked.seen[4]
    assert (forced.trajectory_over.tolist(), forced.done.tolist()) == ([False, True], [False, False])
    assert (forced.next_state[:, 0].tolist(), forced.reset_state[:, 0].tolist()) == ([2, 2], [2, 0])
    assert (last.trajectory_over.tolist(), last.done.tolist()) == ([True, False], [terminates, False])
    assert last.next_state[:, 1] == pytest.approx(last.state[:, 1] + last.action[:, 0])
    assert agent.env.state[:, 0].tolist() == [0, 3]
    assert stored(agent)["terminated"].sum() == terminates
    with pytest.raises(ValueError, match="from 0 to 1"):
        agent.train.reset_next([2])


def test_a_module_before_replay_changes_what_is_stored(tmp_path):
    def meddle(module, experience):
        experience.reward *= 3
        experience.dont_record[0] = module.config.env_steps == 8

    def make(**options):
        config = config_of(tmp_path, replay_buffer=modular.OnlineHERBuffer(**options), initial_explore=500)
        return modular.config_to_agent({"first": Hooked(meddle), **config, "warm_up": 499})

    agent = make(whole_episodes=True)
    agent.train(17)
    assert stored(agent)["reward"].tolist() == [3] * 10
    agent.save_checkpoint(tmp_path / "safe")
    again = make(whole_episodes=True)
    again.load_from_checkpoint(tmp_path / "safe")
    again.train(3)
    kept = [
        each.state[0].tolist() for i, each in enumerate(agent.hooked.seen + again.hooked.seen) if i // 5 != 1
    ]
    assert stored(again)["observation"].tolist() == kept
    with pytest.raises(ValueError, match="whole_episodes=True"):
        make().train(10)


def test_your_own_loop_stores_what_train_does(tmp_path):
    one, other = (idle_agent(tmp_path, num_envs=2, agent_name=name, state_normalizer=None) for name in "ab")
    one.train(14)
    for _ in range(7):
        other.process_experience(other.env.experience(other.policy(other.env.state)))
    np.testing.assert_equal(stored(one), stored(other))
    assert other.env.reset(indices=[1])[:, 0].tolist() == [2, 0]


class Steady(ActionNoise):
    def __call__(self):
        return np.array([0.25])


@pytest.mark.parametrize(("envs", "noise"), [(3, [0, 0.25, 0.5]), (1, [0.5])])
def test_noise_is_scaled_by_the_bounds_and_may_vary_by_env(tmp_path, envs, noise):
    entries = {"noise": modular.ContinuousActionNoise(Steady()), "varied_action_noise": True}
    agent = idle_agent(tmp_path, num_envs=envs, settings=EAGER, initial_explore=0, **entries)
    policy, state = agent.policy, agent.env.state
    assert (policy(state) - policy(state, greedy=True)).ravel() == pytest.approx(noise, abs=1e-6)
    assert (agent.env.max_action, agent.env.state_dim, agent.env.goal_dim, agent.env.action_dim) == (
        2,
        2,
        0,
        1,
    )


def test_actions_are_uniform_until_replay_is_full_enough(tmp_path):
    agent = idle_agent(tmp_path, settings=EAGER, initial_explore=10, action_noise=0)
    agent.actor.model.set_weights([0 * each for each in agent.actor.get_weights()])
    agent.train(5)
    agent.model.prefill(stored(agent))
    agent.train(2)
    agent.config.eexplore = 1
    agent.train(2)
    assert np.count_nonzero(stored(agent)["action"] == 0) == 2


def test_the_normaliser_clips_twice_and_learns_only_in_training_mode(tmp_path):
    agent = idle_agent(
        tmp_path, num_envs=2, settings=EAGER, state_normalizer=modular.Normalizer(False, 200, 1.5)
    )
    moments = agent.model.get_vec_normalize_env().obs_rms
    agent.policy(np.array([[900, 0], [900, 0]]))
    agent.eval_mode()
    agent.train(4, dont_train=True)
    assert (moments.mean[0], moments.var[0] ** 0.5) == pytest.approx((100, 100), rel=1e-3)
    assert agent.state_normalizer(np.array([[999, 0], [-99, 0]]))[:, 0] == pytest.approx([1, -1.5], rel=1e-3)


def test_eval_plays_exactly_the_episodes_asked_for_and_changes_nothing(tmp_path, capsys):
    eval_env = modular.EnvModule(Walk, 2, name="eval_env")
    agent = idle_agent(tmp_path, eval_env=eval_env, gamma=0.5, logger=modular.Logger(), log_every=10)
    agent.train(10)
    before = agent.model.get_vec_normalize_env().obs_rms.count
    assert agent.eval(3) == ([5] * 3, [5] * 3, [0] * 3)
    assert agent.eval(1, any_success=True).successes == [1]
    assert (agent.training, agent.config.env_steps) == (True, 10)
    assert agent.model.get_vec_normalize_env().obs_rms.count == before

    def rows(tag):
        return [line.split(",")[1:] for line in (tmp_path / "agent" / f"{tag}.csv").read_text().splitlines()]

    assert rows("Test__Success") == [["step", "value"], ["10", "0.0"], ["10", "1.0"]]
    assert rows("Test__Discounted_episode_rewards")[1] == ["10", "1.9375"]
    assert rows("rollout__ep_len_mean")[1:] == [["10", "5.0"]]
    assert "Episode_steps" in capsys.readouterr().out
    agent.train(10)
    assert len(list((tmp_path / "agent").glob("events.*"))) == 1


def test_the_config_shapes_hindsight_and_curiosity(tmp_path):
    agent = idle_agent(
        tmp_path,
        env=corridor,
        gamma=0.98,
        her="rfaab_1_4_3_1_1",
        first_visit_succ=True,
        mep=modular.EntropyPrioritizedOnlineHERBuffer(temperature=2),
        curiosity=[goals.DensityAchievedGoalCuriosity(go_eexplore=0.3), goals.CuriosityAlphaMixtureModule()],
        initial_cutoff=-7,
    )
    buffer, curiosity = agent.replay_buffer.buffer, agent.ag_curiosity
    assert (buffer.goal_selection_strategy, buffer.termination) == ("rfaab_1_4_3_1_1", "success")
    assert (buffer.prioritized_mode, buffer.temperature, buffer.future_warm_up) == ("mep", 2, 25_000)
    assert agent.model.target_clip == pytest.approx((-50, 0))
    assert (curiosity.cutoff, curiosity.go_eexplore, agent.config.go_eexplore) == (-7, 0.3, 0.3)
    agent.config.curiosity_beta = -1
    assert agent.model.curiosity_alpha.curiosity_beta == -1
    with pytest.raises(ValueError, match="go_eexplore must be"):
        agent.config.go_eexplore = 2
    agent.config.update(dg_score_multiplier=2, go_reset_percent=0.5)
    assert "dg_kde" in agent.model.trainer.run.get_state()["guide"]["parts"]
    with pytest.raises(ValueError, match="only train can do"):
        agent.process_experience(agent.env.experience(agent.policy(agent.env.state)))


def test_a_goal_reward_module_gives_the_rewards(tmp_path):
    def goal_reward(achieved, goal, info):
        return 7 + goal[:, 0] - achieved[:, 0]

    entries = {"never_done": True, "state_normalizer": None, "reward": modular.FunctionModule(goal_reward)}
    agent = idle_agent(tmp_path, env=corridor, **entries)
    agent.train(12)
    _, _, rewards, next_states, gammas = agent.replay_buffer.sample(20)
    assert rewards == pytest.approx(7 + next_states[:, 2] - next_states[:, 0], abs=1e-5)
    assert gammas == pytest.approx([0.99] * 20)
    assert agent.config.clip_target_range == (-math.inf, math.inf)


def head(units, activation=None, inputs=2):
    return lambda: keras.Sequential([keras.Input((inputs,)), keras.layers.Dense(units, activation)])


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (lambda: {"critic": None}, "needs one named 'critic'"),
        (lambda: {"actor": modular.KerasModel("actor", head(3))}, r"End it with keras.layers.Dense\(1\)"),
        (lambda: {"actor": modular.KerasModel("actor", head(1, "tanh"))}, "ends in tanh"),
        (lambda: {"actor": modular.KerasModel("actor", head(1, inputs=9))}, r"inputs of shape \(2,\)"),
        (lambda: {"actor2": modular.Actor(name="actor2")}, "would not train the model 'actor2'"),
        (lambda: {"replay_buffer": modular.Module("replay_buffer")}, "OnlineHERBuffer or a subclass"),
        (lambda: {"mine": modular.Module("ag_curiosity")}, "is for a class of tf2rl_offpolicy.goals"),
        (lambda: {"settings": {"gamma": 0.5}}, "DDPG was given gamma"),
        (lambda: {"td3_noise": 0.5}, "td3_noise, which has no effect"),
        (lambda: {"noise": None, "action_noise": 0.3}, "action_noise, which has no effect"),
        (lambda: {"her": "future_4"}, "her, which has no effect"),
        (lambda: {"num_eval_envs": 10}, "Pass num_envs=10 to EnvModule"),
        (lambda: {"replay_size": 8}, "never start"),
        (lambda: {"env": corridor}, "never_done=True, or else first_visit_succ=True"),
        (lambda: {"env": corridor, "never_done": True, "her": "futur_4"}, "Did you mean 'future_4'"),
        (lambda: {"eval_env": modular.EnvModule(corridor, name="eval_env")}, "eval_env's observation_space"),
        (lambda: {"eval_env": modular.EnvModule(corridor, modalities=["obs"])}, "modalities has 'obs'"),
    ],
)
def test_modules_that_do_not_fit_are_refused(tmp_path, entries, message):
    with pytest.raises(ValueError, match=message):
        agent_of(tmp_path, **entries())
