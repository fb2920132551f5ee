import functools

import gymnasium as gym
import numpy as np
import pytest
from counting_envs import Counting, Keyed
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.envs import DummyVecEnv, Monitor, SubprocVecEnv, VecMonitor, check_env, make_vec_env
from tf2rl_offpolicy.envs._make import as_vec_env, is_monitored

ZEROS = np.zeros(2, int)
PAIR = [functools.partial(Counting, 3), functools.partial(Counting, 5, truncate=True)]


def gymnasium(kind, mode, **kwargs):
    return lambda makers: as_vec_env(kind(makers, autoreset_mode=mode, **kwargs), monitor=False)


KINDS = {
    "dummy": DummyVecEnv,
    "subprocess": SubprocVecEnv,
    **{f"sync {mode.name}": gymnasium(SyncVectorEnv, mode, copy=False) for mode in AutoresetMode},
    **{f"async {mode.name}": gymnasium(AsyncVectorEnv, mode, context="spawn") for mode in AutoresetMode},
}


@pytest.fixture(scope="module", params=KINDS)
def env(request):
    made = KINDS[request.param](PAIR)
    yield made
    made.close()


def transitions(env, steps):
    """For each env: observation, reward, next observation, done and info of every real step."""
    observations, rows = env.reset(), [[], []]
    for _ in range(steps):
        following, rewards, dones, infos = env.step(ZEROS)
        for i in range(2):
            if env.only_reset is None or not env.only_reset[i]:
                second = infos[i]["terminal_observation"] if dones[i] else following[i]
                rows[i].append((observations[i], rewards[i], second, dones[i], infos[i]))
        observations = following
    return rows


def test_every_transition_counts_up_by_one_and_ends_for_the_right_reason(env):
    for rows, length in zip(transitions(VecMonitor(env), 18), (3, 5), strict=True):
        assert len(rows) >= 14
        for t, (first, reward, second, done, info) in enumerate(rows):
            count = t % length + 1
            assert (first[0] + 1, second[0], reward, info["count"]) == (count,) * 4
            assert (done, info["TimeLimit.truncated"]) == (count == length, count == length == 5)
            episode = (info["episode"]["r"], info["episode"]["l"]) if "episode" in info else None
            assert episode == ((length * (length + 1) / 2, length) if done else None)
    assert [info["resets"] for info in env.reset_infos] == env.get_attr("resets")


def test_a_seed_and_options_reach_the_next_reset_only(env):
    assert env.seed(7) == [7, 8]
    env.set_options({"level": 2})
    env.reset()
    assert [(info["seed"], info["level"]) for info in env.reset_infos] == [(7, 2), (8, 2)]
    env.reset()
    assert [(info["seed"], "level" in info) for info in env.reset_infos] == [(-1, False)] * 2


def test_attributes_and_methods_are_reached(env):
    env.set_attr("count", 9)
    assert env.get_attr("length") == [3, 5]
    assert env.get_attr("length", 1) == [5]
    assert np.array(env.env_method("observe")).tolist() == [[9], [9]]
    assert env.env_is_wrapped(Monitor) == [False, False]


@pytest.mark.parametrize("kind", [name for name in KINDS if name.startswith(("dummy", "sync"))])
def test_dict_observations_have_their_terminal_observation(kind):
    env = KINDS[kind]([lambda: Keyed(1), lambda: Keyed(2)])
    env.reset()
    observations, _, dones, infos = env.step(ZEROS)
    assert dones.tolist() == [True, False]
    assert infos[0]["terminal_observation"] == {"count": [1], "parity": 1}
    assert observations["parity"].tolist() == [int("NEXT" in kind), 1]


def test_the_native_cartpole_vector_env_gives_only_real_transitions():
    env = as_vec_env(gym.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point"), monitor=False)
    env.seed(0)
    for rows in transitions(env, 40):
        assert 36 <= len(rows) < 38
        for first, reward, second, _, _ in rows:
            assert (reward, second[0]) == pytest.approx((1, first[0] + 0.02 * first[1]), abs=1e-6)
    with pytest.raises(UsageError, match="no single envs"):
        env.env_method("observe")


def test_what_a_gymnasium_vector_env_cannot_do_for_one_env_is_refused():
    env = KINDS["sync NEXT_STEP"](PAIR)
    with pytest.raises(UsageError, match="all of its envs"):
        env.set_attr("count", 1, indices=0)
    env.set_options([{"level": 1}, {"level": 2}])
    with pytest.raises(UsageError, match="same reset options"):
        env.reset()


def test_the_terminal_observation_survives_an_env_that_reuses_its_array():
    class InPlace(Counting):
        array = np.zeros(1, np.float32)

        def observe(self):
            self.array[0] = self.count
            return self.array

    env = DummyVecEnv([lambda: InPlace(1)])
    env.reset()
    observations, _, _, infos = env.step(ZEROS)
    assert (observations.tolist(), infos[0]["terminal_observation"].tolist()) == ([[0]], [1])


def test_make_vec_env_ranks_seeds_monitors_and_wraps(tmp_path):
    limit = {"wrapper_class": gym.wrappers.TimeLimit, "wrapper_kwargs": {"max_episode_steps": 9}}
    env = make_vec_env(Counting, 2, 10, 3, tmp_path, env_kwargs={"length": 4}, **limit)
    env.reset()
    assert [info["seed"] for info in env.reset_infos] == [13, 14]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["3.monitor.csv", "4.monitor.csv"]
    assert (env.get_attr("length"), env.get_attr("_max_episode_steps")) == ([4, 4], [9, 9])
    assert is_monitored(env)


def test_a_plain_env_gets_one_monitor():
    monitored = Monitor(Counting())
    assert as_vec_env(monitored, monitor=True).envs == [monitored]
    assert is_monitored(as_vec_env(Counting(), monitor=True))
    assert not is_monitored(as_vec_env("CartPole-v1", monitor=False))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DummyVecEnv([]), "at least one env"),
        (lambda: DummyVecEnv([Counting()]), "list of functions"),
        (lambda: DummyVecEnv([lambda env=Counting(): env] * 2), "same env"),  # noqa: B008
        (lambda: DummyVecEnv([Counting, Keyed]), "Env 1 has the spaces"),
        (lambda: DummyVecEnv(PAIR).set_options([{}]), "2 of them"),
        (lambda: as_vec_env(Counting, monitor=True), "must be a Gymnasium env"),
        (lambda: make_vec_env("CartPol-v1"), "no env 'CartPol-v1'.*CartPole"),
        (lambda: make_vec_env(Counting, 0), "n_envs"),
        (lambda: make_vec_env(Counting, wrapper_kwargs={"a": 1}), "no effect"),
        (lambda: SubprocVecEnv(PAIR, "thread"), "start_method"),
    ],
)
def test_a_bad_argument_is_explained(make, message):
    with pytest.raises(UsageError, match=message):
        make()


class FourValues(Counting):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class NoSeed(Counting):
    def reset(self):
        return self.observe()


class NoInfo(Counting):
    def reset(self, **kwargs):
        return self.observe()


class NotAnEnv:
    step = reset = print


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("old", [FourValues, NoSeed, NoInfo, NotAnEnv])
@pytest.mark.parametrize("how", ["plain", "monitored", "checked", "registered", "recorded"])
def test_an_old_gym_env_is_named_as_such(old, how):
    def use():
        if how == "checked":
            return check_env(old())
        made = gym.make(gym.envs.registration.EnvSpec("Old-v0", old, max_episode_steps=5)) if by_id else old()
        env = as_vec_env(made, monitor=how == "monitored")
        if how == "recorded":
            env.start_recording()
        env.reset()
        return env.step(ZEROS)

    by_id = how == "registered" and old is not NotAnEnv
    with pytest.raises(UsageError, match=f"{old.__name__}.*old Gym interface"):
        use()


def test_an_envs_own_unpacking_error_is_not_blamed_on_old_gym():
    class Clumsy(Counting):
        def step(self, action):
            _, _ = [action]

    with pytest.raises(ValueError, match="values to unpack"):
        check_env(Clumsy())


@pytest.mark.parametrize(
    ("fail", "kind"), [(lambda: [a for a, _ in [[0]]], ValueError), (lambda: (lambda: 0)(seed=1), TypeError)]
)
def test_nor_is_an_error_inside_its_reset(fail, kind):
    class Clumsy(Counting):
        def reset(self, *, seed=None, options=None):
            fail()

    with pytest.raises(kind, match=r"values to unpack|unexpected keyword"):
        check_env(Clumsy())


def changed(**attributes):
    env = Counting()
    vars(env).update(attributes)
    return env


def paying(reward):
    return gym.wrappers.TransformReward(Counting(), lambda _: reward)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (changed(observe=lambda: np.zeros(2, np.float32)), r"from reset has shape \(2,\)"),
        (changed(observe=lambda: np.zeros(1)), "float64"),
        (changed(observe=lambda: np.full(1, np.nan, np.float32)), "finite"),
        (changed(observation_space=spaces.Box(0, 0.5, (1,))), "from step 1.*outside its space"),
        (changed(action_space=spaces.Box(-np.inf, np.inf, (1,))), "dimension 0"),
        (changed(action_space=2), "action_space must be a space"),
        (paying(np.nan), "reward from step 1"),
        (paying([1, 2]), "reward from step 1"),
    ],
)
def test_check_env_names_what_is_wrong(env, message):
    with pytest.raises(UsageError, match=message):
        check_env(env)


def test_check_env_steps_a_sound_env_and_only_compares_given_spaces():
    env = Keyed()
    check_env(env)
    check_env(env, env.observation_space, env.action_space)
    assert env.steps == 50
    with pytest.raises(ValueError, match="action space"):
        check_env(env, action_space=spaces.Discrete(3))


@pytest.mark.parametrize(
    ("env", "message"),
    [(changed(observe=lambda: np.zeros(2)), r"has shape \(2,\)"), (paying(np.ones(2)), "one number")],
)
def test_a_step_that_does_not_fit_is_refused(env, message):
    with pytest.raises(UsageError, match=message):
        DummyVecEnv([lambda: env]).step(ZEROS)
