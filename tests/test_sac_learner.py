import csv
import itertools
import threading

import gymnasium as gym
import numpy as np
import pytest
from serving_tools import Task, batch_of, box, same_weights, scalars

from tf2rl_offpolicy import SAC, DummyVecEnv, Monitor, SACLearner, UsageError, VecNormalize, load

QUICK = {
    "max_steps": 20,
    "replay_start_size": 8,
    "replay_buffer_size": 100,
    "batch_size": 4,
    "n_hidden_layers": 1,
    "n_hidden_units": 4,
    "summaries": False,
    "checkpoints": False,
    "save_model": False,
    "jit_compile": False,
    "seed": 0,
}
NO_UPDATES = {"replay_start_size": 1000}
OBSERVATIONS = batch_of(box(3), 20)
MODEL_TAGS = [
    f"model/{name}"
    for name in (
        *("predicted_softq_mean", "predicted_softq_std", "softq_targets", "softq_loss"),
        *("actor_loss", "alpha_loss", "alpha", "action_logprob_mean"),
    )
]


def task(**arguments):
    return Task(**{"action_space": box(2, low=0, high=10), **arguments})


def make(folder, env=None, **config):
    return SACLearner(env or task(), folder, **{**QUICK, **config})


def learned(folder, env=None, **config):
    learner = make(folder, env, **config)
    learner.learn()
    return learner


def names(folder):
    return sorted(path.name for path in folder.iterdir())


class Numbered(Task):
    """Its episodes have one step, and pay 1, 2, 3, ..."""

    def __init__(self):
        super().__init__(action_space=box(1), length=1)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(len(self.actions)), *rest


def test_the_defaults_are_those_of_yarll_with_orthogonal_weights(tmp_path):
    learner = SACLearner(task(), tmp_path)
    expected = {
        **{"max_steps": 100_000, "actor_learning_rate": 3e-4, "softq_learning_rate": 3e-4, "tau": 0.005},
        **{"alpha_learning_rate": 1e-4, "reward_scale": 1, "n_hidden_layers": 2, "n_hidden_units": 256},
        **{"gamma": 0.99, "batch_size": 256, "init_log_alpha": 0.1, "actor_update_frequency": 1},
        **{"critic_target_update_frequency": 2, "target_entropy": None, "logprob_epsilon": 1e-6},
        **{"n_train_steps": 1, "replay_buffer_size": 1e6, "replay_start_size": 256, "device": "cpu"},
        **{"gradient_clip_value": 1, "hidden_layer_activation": "relu", "normalize_inputs": False},
        **{"summaries": True, "summaries_every_steps": None, "checkpoints": True, "save_model": True},
        **{"checkpoint_every_episodes": 10, "checkpoints_max_to_keep": None, "test_frequency": 0},
        **{"n_test_episodes": 5, "write_train_rewards": False, "transition_preprocessor": None},
    }
    assert learner.config | expected == learner.config
    assert learner.model.alpha == pytest.approx(1.105171)
    parameters = learner.get_parameters()
    np.testing.assert_allclose(
        parameters["actor/2/kernel"].T @ parameters["actor/2/kernel"], np.eye(256), atol=1e-4
    )
    assert not any(value.any() for name, value in parameters.items() if name.endswith("bias"))


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return learned(tmp_path_factory.mktemp("usual")).get_parameters()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("max_steps", 21), ("reward_scale", 0.01), ("n_hidden_layers", 0), ("n_hidden_units", 5)),
        *(("gamma", 0.5), ("batch_size", 5), ("tau", 0.5), ("init_log_alpha", -1), ("target_entropy", 5)),
        *(("logprob_epsilon", 0.1), ("replay_buffer_size", 10.0), ("gradient_clip_value", None)),
        *(("hidden_layer_activation", "tanh"), ("normalize_inputs", True), ("seed", 1)),
    ],
)
def test_each_setting_changes_what_is_learned(usual, tmp_path, key, value):
    found = learned(tmp_path, **{key: value}).get_parameters()
    assert found.keys() != usual.keys() or not same_weights(found, usual)


def test_logs_checkpoints_and_test_episodes_leave_the_weights_as_they_were(usual, tmp_path):
    learner = learned(tmp_path, summaries=True, checkpoints=True, save_model=True, test_frequency=5)
    assert same_weights(learner.get_parameters(), usual)


def test_the_first_update_moves_each_part_by_its_own_learning_rate(tmp_path):
    rates = {"actor_learning_rate": 0.1, "softq_learning_rate": 0.02, "alpha_learning_rate": 0.003}
    learner = make(tmp_path, max_steps=9, **rates)
    before = learner.get_parameters()
    learner.run()
    moved = {name: abs(value - before[name]).max() for name, value in learner.get_parameters().items()}
    for part, rate in zip(("actor/", "critic/", "log_ent_coef"), rates.values(), strict=True):
        assert max(each for name, each in moved.items() if name.startswith(part)) == pytest.approx(rate, 1e-3)


def test_updates_of_the_actor_and_the_targets_are_counted_in_updates(tmp_path):
    seen = []
    env = task(reward=lambda *_: seen.append(learner.get_parameters()) or 1.0)
    frequencies = {"n_train_steps": 2, "actor_update_frequency": 3, "critic_target_update_frequency": 4}
    learner = make(tmp_path, env, max_steps=14, **frequencies)
    learner.learn()
    seen.append(learner.get_parameters())

    def changes(part):
        pairs = itertools.pairwise({k: v for k, v in each.items() if k.startswith(part)} for each in seen)
        return [step for step, pair in enumerate(pairs, 1) if not same_weights(*pair)]

    assert learner.model.n_updates == 12
    assert changes("critic/") == [9, 10, 11, 12, 13, 14]
    assert changes("actor/") == changes("log_ent_coef") == [10, 11, 13, 14]
    assert changes("critic_target/") == [10, 12, 14]


def test_actions_are_uniform_until_replay_starts_and_the_policys_from_then_on(tmp_path):
    learner = make(tmp_path, max_steps=301, replay_start_size=300, n_hidden_layers=0)
    learner.model.actor.set_weights([np.zeros((3, 4)), np.float32([20, 20, -20, -20])])
    learner.learn()
    *warm_up, last = learner.env.actions
    assert np.mean(warm_up) == pytest.approx(5, abs=0.5)
    assert np.std(warm_up) == pytest.approx(10 / np.sqrt(12), abs=0.3)
    assert np.max(warm_up) < 10
    assert last.tolist() == [10, 10]


def test_the_action_methods_work_in_the_unit_scale_and_get_env_action_converts(tmp_path):
    learner = make(tmp_path, n_hidden_layers=0)
    learner.model.actor.set_weights([np.zeros((3, 4)), np.float32([0.5, 0, -20, 0])])
    np.testing.assert_allclose(learner.deterministic_actions(OBSERVATIONS), [[0.462117, 0]] * 20, atol=1e-5)
    drawn = np.array([learner.action(OBSERVATIONS[0]) for _ in range(1000)])
    np.testing.assert_allclose(np.arctanh(drawn).std(0), [0, np.log(2)], atol=0.06)  # σ is a softplus.
    assert learner.get_env_action([0.5, -0.6]).tolist() == [7.5, 2]
    assert learner.get_env_action([[-1, 1]]).tolist() == [[0, 10]]


def test_test_episodes_run_on_a_separate_env_before_each_multiple_of_the_frequency(tmp_path):
    learner = learned(tmp_path, Numbered(), max_steps=10, test_frequency=5, n_test_episodes=3, **NO_UPDATES)
    header, *rows = csv.reader((tmp_path / "test_results.csv").read_text().splitlines())
    assert header == ["", "rew_0", "rew_1", "rew_2", "rew_mean", "rew_std"]
    np.testing.assert_allclose(np.float64(rows), [[0, 1, 2, 3, 2, 0.816497], [5, 4, 5, 6, 5, 0.816497]], 1e-6)
    assert np.loadtxt(tmp_path / "test_rewards.txt").tolist() == [1, 2, 3, 4, 5, 6]
    assert len(learner.env.actions) == 10


def test_test_episodes_are_greedy_on_normalised_inputs_and_leave_the_statistics_alone(tmp_path):
    expected = []

    def note(observation, action):
        output = learner.model.actor(normalizer.normalize_obs(observation[None]))
        expected.append(5 + 5 * np.tanh(output[0, :2]))
        return 0.0

    space = box(3, low=990, high=1010)
    env, test_env = task(observation_space=space), task(observation_space=space, reward=note)
    config = {"test_env": test_env, "test_frequency": 9, "n_test_episodes": 1, "normalize_inputs": True}
    learner = make(tmp_path, env, max_steps=10, **config, **NO_UPDATES)
    normalizer = learner.model.get_vec_normalize_env()
    learner.learn()
    assert len(expected) == 10
    np.testing.assert_allclose(test_env.actions, expected, atol=1e-4)
    assert normalizer.obs_rms.count == pytest.approx(11, abs=1e-3)


def test_test_episodes_stay_out_of_the_training_envs_monitor_file(tmp_path):
    env = Monitor(Numbered(), tmp_path / "train")
    learned(tmp_path, env, max_steps=4, test_frequency=2, n_test_episodes=3, **NO_UPDATES)
    rows = (tmp_path / "train.monitor.csv").read_text().splitlines()[2:]
    assert [float(row.split(",")[0]) for row in rows] == [1, 2, 3, 4]


def test_an_env_that_cannot_be_copied_is_made_again_from_its_spec(tmp_path):
    env = gym.make("Pendulum-v1", max_episode_steps=2)
    env.unwrapped.lock = threading.Lock()
    learned(tmp_path, env, max_steps=1, test_frequency=2, n_test_episodes=1)
    assert -2 * 16.3 < np.loadtxt(tmp_path / "test_rewards.txt") < 0


@pytest.mark.parametrize(("keep", "expected"), [(None, [0, 2, 4]), (2, [2, 4])])
def test_the_actor_is_saved_every_so_many_episodes_and_old_ones_are_dropped(tmp_path, keep, expected):
    config = {"checkpoints": True, "checkpoint_every_episodes": 2, "checkpoints_max_to_keep": keep}
    learned(tmp_path, max_steps=27, **config, **NO_UPDATES)
    assert names(tmp_path / "checkpoints") == [f"actor_ep{episode}" for episode in expected]


def test_the_final_actor_is_saved_even_without_checkpoints(tmp_path):
    learner = learned(tmp_path / "new", save_model=True, normalize_inputs=True)
    assert (names(tmp_path / "new"), names(tmp_path / "new" / "checkpoints")) == (
        ["checkpoints"],
        ["actor_final"],
    )
    expected = learner.get_env_action(learner.deterministic_actions(OBSERVATIONS))
    found = load(tmp_path / "new" / "checkpoints" / "actor_final")(OBSERVATIONS, stochastic=False)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_only_the_output_that_is_asked_for_is_written(tmp_path):
    learned(tmp_path, Numbered(), max_steps=3, write_train_rewards=True)
    assert names(tmp_path) == ["train_rewards.txt"]
    assert np.loadtxt(tmp_path / "train_rewards.txt").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("config", "steps", "ends"),
    [
        ({}, range(9, 21), [5, 10, 15, 20]),
        ({"summaries_every_steps": 4, "env_summaries_every_episodes": 2}, [12, 16, 20], [10, 20]),
    ],
)
def test_scalars_are_logged_at_the_steps_of_their_updates(tmp_path, config, steps, ends):
    learned(tmp_path, task(reward=lambda *_: 3.0), summaries=True, gamma=0, reward_scale=2, **config)
    found = scalars(tmp_path)
    for tag in MODEL_TAGS:
        assert [step for step, _ in found[tag]] == list(steps)
    assert {value for _, value in found["model/softq_targets"]} == {6}
    assert found["model/alpha"][0][1] == pytest.approx(1.105171, abs=1e-3)
    assert found["rollout/ep_rew_mean"] == [(end, 15) for end in ends]
    assert set(ends) <= {step for step, _ in found["diagnostics/episode_duration_seconds"]}


def test_the_preprocessor_decides_what_is_stored(tmp_path):
    def preprocess(transition):
        return transition._replace(reward=-7.0, state=0 * transition.state)

    learner = learned(tmp_path, task(truncate=True), transition_preprocessor=preprocess, checkpoints=True)
    stored = learner.model.replay_buffer.to_arrays()
    assert stored["reward"].tolist() == [-7] * 20
    assert not stored["observation"].any()
    assert stored["next_observation"].all()
    assert not stored["terminated"].any()
    assert learner.model.n_updates == 12


def test_it_learns_to_answer_an_observation_with_twice_its_value(tmp_path):
    env = Task(
        box(1), box(1, low=-3, high=3), lambda x, action: -float((action[0] - 2 * x[0]) ** 2), length=1
    )
    rates = dict.fromkeys(["actor_learning_rate", "softq_learning_rate", "alpha_learning_rate"], 1e-2)
    sizes = {"n_hidden_units": 32, "batch_size": 64, "replay_buffer_size": 1000, "replay_start_size": 100}
    act = make(tmp_path, env, max_steps=1000, jit_compile="auto", **sizes, **rates).learn()
    x = np.linspace(-1, 1, 21)[:, None]
    assert abs(act(x, stochastic=False) - 2 * x).mean() < 0.25  # An untrained policy misses by 1.


def test_equal_settings_give_the_same_bits_as_sac(tmp_path):
    output = {"summaries": True, "test_frequency": 25, "n_test_episodes": 1}
    learner = learned(tmp_path, "Pendulum-v1", max_steps=60, jit_compile="auto", **output)
    model = SAC(
        *("MlpPolicy", "Pendulum-v1"),
        **{"learning_starts": 8, "buffer_size": 100, "batch_size": 4, "policy_kwargs": {"net_arch": [4]}},
        **{"alpha_learning_rate": 1e-4, "init_log_alpha": 0.1, "target_update_interval": 2, "seed": 0},
        **{"logprob_epsilon": 1e-6, "gradient_clip_value": 1.0, "conventions": "yarll", "device": "cpu"},
    ).learn(60)
    assert model.n_updates == 52
    assert same_weights(learner.get_parameters(), model.get_parameters())


class Crash(Exception):
    pass


class Failing(Task):
    def __init__(self, fail_at=None):
        super().__init__(action_space=box(2))
        self.fail_at = fail_at

    def step(self, action):
        if len(self.actions) == self.fail_at:
            raise Crash
        return super().step(action)


ALL_OUTPUT = {
    **{"max_steps": 40, "checkpoint_freq": 12, "checkpoint_every_episodes": 2, "checkpoints_max_to_keep": 3},
    **{"test_frequency": 7, "n_test_episodes": 2, "normalize_inputs": True},
    **dict.fromkeys(["summaries", "checkpoints", "save_model", "write_train_rewards"], True),
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return learned(tmp_path_factory.mktemp("unbroken"), Failing(), **ALL_OUTPUT)


@pytest.mark.parametrize(("ending", "resumed_at"), [("crash", 33), ("kill", 24), ("shorter run", 30)])
def test_a_resumed_run_continues_its_files_with_no_repeated_or_missing_rows(
    unbroken, tmp_path, ending, resumed_at
):
    if ending == "shorter run":
        learned(tmp_path, Failing(), **ALL_OUTPUT | {"max_steps": 30})
    else:
        with pytest.raises(Crash):
            learned(tmp_path, Failing(fail_at=33), test_env=Failing(), **ALL_OUTPUT)
    if ending == "kill":  # A killed run has written rows after its newest checkpoint.
        max((tmp_path / "resume").glob("checkpoint-*")).unlink()
    assert max((tmp_path / "resume").glob("checkpoint-*")).name.endswith(f"step-{resumed_at}.zip")
    resumed = learned(tmp_path, Failing(), resume_despite="env.fail_at", **ALL_OUTPUT)

    assert len(resumed.env.actions) <= 40 - 24
    assert same_weights(resumed.get_parameters(), unbroken.get_parameters())
    for name in ("test_results.csv", "test_rewards.txt", "train_rewards.txt"):
        assert (tmp_path / name).read_text() == (unbroken.monitor_path / name).read_text()
    assert names(tmp_path / "checkpoints") == [
        f"actor_{each}" for each in ("best", "ep2", "ep4", "ep6", "final")
    ]
    expected, found = scalars(unbroken.monitor_path), scalars(tmp_path)
    for tag in [*MODEL_TAGS, "rollout/ep_rew_mean", "eval/mean_reward"]:
        assert found[tag] == expected[tag]


def locked():
    env = task()
    env.lock = threading.Lock()
    return env


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_step": 5}, "no setting 'max_step'. Did you mean 'max_steps'"),
        ({"tau": 0}, "tau must be a number that is above 0"),
        ({"actor_update_frequency": 0}, "actor_update_frequency must be a whole number of at least 1"),
        ({"hidden_layer_activation": "rleu"}, "hidden_layer_activation must be a Keras activation"),
        ({"device": "abacus"}, "device must be"),
        ({"folder": None}, "monitor_path must be a path"),
        ({"folder": __file__}, "monitor_path must be a folder"),
        ({"env": "CartPole-v1"}, "needs a Box action space.*Use DQN"),
        ({"env": locked(), "test_frequency": 5}, "Pass test_env"),
        ({"test_env": task()}, "test_env has no effect unless test_frequency"),
        ({"env": VecNormalize(DummyVecEnv([task])), "normalize_inputs": True}, "Leave normalize_inputs out"),
        ({"transition_preprocessor": lambda transition: None}, r"must return \(state, action, reward"),
    ],
)
def test_a_mistake_is_explained_before_any_training(tmp_path, arguments, message):
    with pytest.raises(UsageError, match=message):
        learned(**{"folder": tmp_path, "max_steps": 1, **arguments})
