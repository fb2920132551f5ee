"""The rule for the best model, and the trials that feed it in the training env."""

import threading

import gymnasium as gym
import numpy as np
import pytest
from serving_tools import Task, batch_of, box, same_weights, scalars

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.training._best import BestModel, Score

# The rate is far too high, so that the greedy policy keeps changing. ε is 1, so that only trials are greedy.
ERRATIC = {
    **{"max_timesteps": 400, "learning_starts": 4, "batch_size": 2, "buffer_size": 400, "train_freq": 2},
    **{"lr": 1.0, "exploration_final_eps": 1.0, "print_freq": None, "jit_compile": False, "seed": 0},
}


class Walk(gym.Env):
    """Shows the same observations in each episode, so that a greedy policy always earns the same. Holds a lock."""

    observation_space, action_space = box(3, low=-2e3, high=2e3), gym.spaces.Discrete(3)
    SHOWN = 1000 * batch_of(box(3), 20)

    def __init__(self, length=20):
        self.length, self.count, self.steps, self.lock = length, 0, 0, threading.Lock()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.SHOWN[0], {}

    def step(self, action):
        reward = float(self.SHOWN[self.count % 20, action])
        self.count, self.steps = self.count + 1, self.steps + 1
        return self.SHOWN[self.count % 20], reward, False, self.count == self.length, {}

    def get_state(self):
        return {"count": self.count}

    def set_state(self, state):
        self.count = state["count"]


def greedy_return(act):
    """Of twenty steps."""
    return float(Walk.SHOWN[np.arange(20), act(Walk.SHOWN, stochastic=False)].sum(dtype=np.float64))


def make(env=None, callback=None, **config):
    return rl.DeepqLearner(env or Walk(), rl.mlp([8]), {**ERRATIC, **config}, callback)


def test_a_higher_mean_wins_and_with_few_episodes_so_does_a_later_one_within_a_standard_error():
    assert Score.of([1, 3]) == (2, pytest.approx(2**0.5), 2)
    scores = [Score(10, 4, 8), Score(10, 0, 8), Score(8, 50, 8), Score(7.9, 50, 8), Score(11, 0, 8)]
    scores += [Score(10.9, 9, 8), Score(11, 0, 1)]
    strict, lenient = BestModel(), BestModel(prefer_later=True)
    assert [strict.accepts(each) for each in scores] == [True, False, False, False, True, False, False]
    assert [lenient.accepts(each) for each in scores] == [True, True, True, False, True, False, True]


ENVS = {
    "one env": lambda: Walk(),
    "three envs": lambda: rl.DummyVecEnv([Walk] * 3),
    "a step between episodes": lambda: gym.vector.SyncVectorEnv([Walk] * 2),
    "a normaliser": lambda: rl.VecNormalize(rl.DummyVecEnv([Walk])),
}


@pytest.mark.parametrize("kind", ENVS)
def test_the_weights_that_come_back_are_those_of_the_best_trial(kind, tmp_path, capsys):
    env = ENVS[kind]()
    steps = 400 * getattr(env, "num_envs", 1)  # Twenty episodes each.
    learner = make(env, max_timesteps=steps, tensorboard_log=tmp_path, checkpoint_path=tmp_path / "run")
    act = learner.run()
    trials = scalars(tmp_path)["eval/mean_reward"]
    step, best = max(trials[::-1], key=lambda trial: trial[1])
    assert len({mean for _, mean in trials}) >= 3
    for policy in (act, rl.load(tmp_path / "run" / "model")):
        assert greedy_return(policy) == pytest.approx(best, rel=1e-5) == learner.saved_mean_reward
    assert f"Restored the best model: the weights of step {step:,}" in capsys.readouterr().out


def test_trials_are_steps_of_the_run_and_the_last_one_ends_with_it(tmp_path):
    learner = make(tensorboard_log=tmp_path)
    learner.run()
    assert learner.env.steps == len(learner.replay_buffer) == 400
    trials = scalars(tmp_path)["eval/mean_reward"]
    assert [step for step, _ in trials] == [40, 160, 280, 360]
    for step, mean in trials:
        assert learner.episode_rewards[step // 20 : step // 20 + 2] == pytest.approx([mean] * 2, rel=1e-5)


def test_an_episode_that_never_ends_is_judged_by_a_tenth_of_the_run(tmp_path):
    learner = make(Walk(length=None), tensorboard_log=tmp_path)
    act = learner.run()
    assert len(scalars(tmp_path)["eval/mean_reward"]) >= 2
    assert learner.saved_mean_reward == pytest.approx(2 * greedy_return(act), rel=1e-5)


def test_a_run_with_no_trial_says_so_and_keeps_its_last_weights(capsys):
    learner = make(max_timesteps=100, callback=lambda known, _: known["t"] == 15)
    learner.run()
    assert learner.saved_mean_reward is None
    assert "Kept the last weights" in capsys.readouterr().out


@pytest.mark.parametrize("off", [{"keep_best": False}, {"checkpoint_freq": None}])
def test_trials_can_be_switched_off(off, tmp_path, capsys):
    learner = make(tensorboard_log=tmp_path, **off)
    learner.run()
    assert "eval/mean_reward" not in scalars(tmp_path)
    assert (learner.saved_mean_reward, capsys.readouterr().out) == (None, "")


class Crash(Exception):
    pass


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    learner = make(prioritized_replay=True, checkpoint_path=folder / "run", tensorboard_log=folder)
    learner.run()
    return learner, folder


@pytest.mark.parametrize(("step", "ending"), [(130, "stop"), (170, "stop"), (185, "crash"), (390, "crash")])
def test_a_run_that_is_broken_off_in_or_between_trials_resumes_exactly(step, ending, unbroken, tmp_path):
    def interrupt(known, _):
        if known["t"] == step and ending == "crash":
            raise Crash
        return known["t"] == step

    def learner(callback=None):
        places = {"checkpoint_path": tmp_path / "run", "tensorboard_log": tmp_path}
        return make(callback=callback, prioritized_replay=True, **places)

    expected, folder = unbroken
    if ending == "crash":
        with pytest.raises(Crash):
            learner(interrupt).run()
    else:
        learner(interrupt).run()
    for steps in (400 - step, 0):
        (resumed := learner()).run()
        assert resumed.env.steps == steps
        assert same_weights(resumed.get_parameters(), expected.get_parameters())
        assert same_weights(resumed.replay_buffer.to_arrays(), expected.replay_buffer.to_arrays())
        assert greedy_return(rl.load(tmp_path / "run" / "model")) == greedy_return(expected.act)
        assert scalars(tmp_path)["eval/mean_reward"] == scalars(folder)["eval/mean_reward"]


def test_a_learner_that_is_stopped_in_a_trial_runs_on_as_if_it_had_not_been(unbroken):
    stops = iter([False] * 170 + [True])
    learner = make(prioritized_replay=True, callback=lambda *_: next(stops, False))
    learner.run()
    learner.run()
    assert same_weights(learner.get_parameters(), unbroken[0].get_parameters())


def test_learn_ends_with_the_best_weights_if_it_is_asked_to(tmp_path):
    def task():
        return Task(box(1, low=1, high=1), box(1), lambda _, action: -abs(action[0] - 0.3), length=4)

    settings = {"learning_rate": 0.1, "learning_starts": 4, "batch_size": 2, "jit_compile": False, "seed": 0}
    model = rl.SAC("MlpPolicy", task(), policy_kwargs={"net_arch": [4]}, tensorboard_log=tmp_path, **settings)
    model.learn(200, keep_best=True)
    means = [mean for _, mean in scalars(tmp_path)["eval/mean_reward"]]
    assert len(set(means)) > 3
    assert rl.evaluate_policy(model, task(), 1)[0] == pytest.approx(max(means), rel=1e-4)
    with pytest.raises(rl.UsageError, match="cannot go with actors"):
        model.learn(1, keep_best=True, actors=1)
