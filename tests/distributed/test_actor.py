"""One actor in this process, with no cluster, and what is refused before any is started."""

import functools
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
from model_tasks import ALGORITHMS, DISCRETE, Cue, idle, small
from remote_envs import Line, Tagged

from tf2rl_offpolicy import (
    DQN,
    TD3,
    HerReplayBuffer,
    NormalActionNoise,
    UsageError,
    VecEnvWrapper,
    make_vec_env,
)
from tf2rl_offpolicy.distributed import Actors
from tf2rl_offpolicy.distributed._actors import settings_of_actor
from tf2rl_offpolicy.distributed._host import Host
from tf2rl_offpolicy.distributed._source import RemoteActors

CASES = {
    **ALGORITHMS,
    "parameter noise": (DQN, {"param_noise": True}),
    "target actor": (TD3, {"use_actor_target": True, "random_exploration": 0.1}),
}


@pytest.mark.parametrize("name", CASES)
def test_an_actor_explores_as_its_learner_would_and_holds_no_more(name):
    cls, settings = CASES[name]
    make = functools.partial(Cue, discrete=cls is DQN or name in DISCRETE, length=100)
    model = small(cls, make(), learning_starts=0, **{**settings, "train_freq": 1})
    run, rng = model.trainer.run, np.random.default_rng(0)
    model.set_parameters({k: v + rng.uniform(-0.3, 0.3, v.shape) for k, v in model.get_parameters().items()})
    run.clock.steps = run.clock.horizon
    source = RemoteActors(run, model.env, None, Actors(1, env=make, chunk_size=12), model.logger)
    request, host = pickle.loads(pickle.dumps(source._request(0, new=True))), Host()
    chunk = host.collect(request)

    run.streams.reseed(request.start[2])
    expected = [run.explore((each,)).copy() for each in chunk.observations[0][:-1]]
    np.testing.assert_array_equal(chunk.actions, expected)
    light = host._actor._run
    assert not light.replay.has_buffer and not light.algorithm.optimizers
    assert list(light.algorithm.networks.values()) == [light.algorithm.policy.network]
    assert list(light.algorithm.targets) == ["actor"] * (name == "target actor")


def test_rates_are_spread_around_the_models_as_in_ape_x():
    def rates(actors, **settings):
        return [settings_of_actor(actors, index, settings) for index in range(actors.count)]

    many = [each["exploration_final_eps"] for each in rates(Actors(1000), exploration_final_eps=0.4**4.5)]
    assert (many[0], many[-1]) == pytest.approx((0.4, 0.4**8), rel=0.01)
    noise = NormalActionNoise([0], [0.2])
    sigmas = [each["action_noise"].sigma[0] for each in rates(Actors(2), action_noise=noise)]
    assert sigmas == pytest.approx([0.2 * 2**0.5, 0.2 / 2**0.5]) and noise.sigma == 0.2
    assert rates(Actors(1), random_exploration=0.3) == [{"random_exploration": 0.3}]
    assert rates(Actors(2, exploration_spread=0), random_exploration=0.3) == [{"random_exploration": 0.3}] * 2


@pytest.mark.parametrize("typed", ["127.0.0.1:8786", " tcp://127.0.0.1:8786/\n", "TCP://127.0.0.1:8786"])
def test_an_address_is_taken_as_people_type_it(typed):
    assert Actors(1, scheduler=typed).scheduler == "tcp://127.0.0.1:8786"


@pytest.mark.parametrize("typed", ["", ":8786", "127.0.0.1", "http://127.0.0.1:8787", "127.0.0.1:port", 8786])
def test_what_is_no_address_is_refused(typed):
    with pytest.raises(UsageError, match="scheduler must be an address such as"):
        Actors(1, scheduler=typed)


def test_actors_show_their_arguments_and_nothing_else():
    actors = Actors(2.0, chunk_size=1e3)
    shown = {name: repr(getattr(actors, name)) for name in dir(actors) if not name.startswith("_")}
    assert shown == {
        "count": "2",
        "env": "None",
        "scheduler": "None",
        "timeout": "300.0",
        "chunk_size": "1000",
        "exploration_spread": "1.0",
    }
    with pytest.raises(UsageError, match="exploration_spread must be"):
        Actors(2, exploration_spread=2)


class Doubled(VecEnvWrapper):
    pass


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Tagged, {"actors": 0}, "actors must be a whole number of at least 1"),
        (Tagged, {"actors": 2}, "gym.make did not make it"),
        (lambda: gym.Wrapper(gym.make("CartPole-v1")), {"actors": 2}, "Wrapper does not record"),
        (lambda: Doubled(make_vec_env("CartPole-v1")), {"actors": 2}, "cannot make a Doubled"),
        (Tagged, {"actors": Actors(2, env=threading.Lock().acquire)}, "cannot be sent to the actors"),
        (Tagged, {"actors": 2, "checkpoint_path": "unused", "strict_resume": True}, "not bit for bit"),
    ],
)
def test_what_actors_cannot_do_is_refused_before_a_cluster_starts(env, options, message):
    model = idle(env())
    with pytest.raises(UsageError, match=message):
        model.learn(10, **options)
    assert model.learn(10).num_timesteps == 10


def test_curiosity_is_refused():
    model = idle(Line(), replay_buffer_class=HerReplayBuffer, goal_curiosity="mega")
    with pytest.raises(UsageError, match="goal_curiosity sets goals in the model's own env"):
        model.learn(10, actors=Actors(2, env=Line))


def test_a_worker_with_another_release_is_refused():
    model = idle("CartPole-v1")
    request = RemoteActors(model.trainer.run, model.env, "CartPole-v1", Actors(1), model.logger)._request(
        0, True
    )
    request.start = ("0.0.1", *request.start[1:])
    assert "Install the same on both" in Host().collect(request).text
