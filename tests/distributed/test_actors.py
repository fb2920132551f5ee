import collections
import contextlib
import csv
import functools
import os
import re
import signal
import threading
import time
from pathlib import Path

import dask
import gymnasium as gym
import numpy as np
import psutil
import pytest
from counting_envs import Counting, Pictures
from model_tasks import CUES, NEVER, Cue, Spy, idle, small
from part_envs import Parts, Recall
from remote_envs import Echo, Line, Tagged
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tf2rl_offpolicy import (
    DQN,
    SAC,
    TD3,
    HerReplayBuffer,
    InexactResumeWarning,
    Monitor,
    NonFiniteError,
    NormalActionNoise,
    UsageError,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    WorkerError,
    evaluate_policy,
    make_vec_env,
)
from tf2rl_offpolicy.distributed import Actors, _cluster, _source
from tf2rl_offpolicy.replay._storage import ONGOING


@pytest.fixture
def two(client):
    return functools.partial(Actors, 2, scheduler=client, chunk_size=7)


def until(condition):
    """A callback that stops the run once ``condition(callback's locals)`` holds."""
    return lambda known, _: not condition(known)


def tags(model):
    return set(model.replay_buffer.to_arrays()["observation"][:, 0].tolist())


def assert_sound(model):
    """Each env's steps are there once each from its first on, and rows link within an episode alone."""
    arrays, storage = model.replay_buffer.to_arrays(), model.replay_buffer._storage
    tag, step = arrays["observation"].T
    assert len(tag) == model.num_timesteps
    for each in set(tag):
        np.testing.assert_array_equal(step[tag == each], np.arange((tag == each).sum()))
    np.testing.assert_array_equal(arrays["next_observation"] - [0, 1], arrays["observation"])
    last = np.append(tag[1:] != tag[:-1], True)
    np.testing.assert_array_equal(arrays["truncated"], last | (step % 10 == 9))
    np.testing.assert_array_equal(storage.successor[: len(tag)] >= 0, storage.ending[: len(tag)] == ONGOING)


def test_it_learns_at_the_ratio_of_a_run_without_actors(two, tmp_path):
    settings = {"train_freq": 4, "gradient_steps": 2, "n_steps": 3, "prioritized_replay": True}
    model = small(DQN, make_vec_env(Tagged, 2), tensorboard_log=tmp_path, **settings)
    pids = collections.Counter()

    def both_have_played(known):
        pids.update(info["pid"] for info in known["infos"])
        return len(pids) == 2 and min(pids.values()) > 14 and model.num_timesteps % 800 == 4

    model.learn(NEVER, until(both_have_played), actors=two(env=Tagged))
    model.learn(400, reset_num_timesteps=False, actors=two(env=Tagged))
    assert os.getpid() not in pids
    assert model.trainer.run.clock.updates == (model.num_timesteps // 8 - 1) * 2
    (folder,) = tmp_path.iterdir()
    log = EventAccumulator(str(folder), {"tensors": 0}).Reload()
    found = {*log.Tags()["scalars"], *log.Tags()["tensors"]}
    assert {"actor_fps/0", "actor_fps/1", "actors/policy_lag", "rollout/success_rate"} <= found


def test_a_task_is_learned_from_the_actors_steps_alone(two):
    make = functools.partial(Cue, discrete=True)
    model = small(DQN, make(), train_freq=1, learning_rate=0.02, exploration_final_eps=0.1)
    spy = Spy(lambda callback: callback.locals["rewards"][0])
    model.learn(600, spy, actors=two(env=make))
    assert model.predict(CUES, deterministic=True)[0].tolist() == [0, 2]
    assert np.mean(spy.seen[-200:]) > -0.25  # Uniform actions earn -0.67, so the weights have arrived.
    assert not hasattr(model.env.envs[0].unwrapped, "count")


def test_actors_wait_for_a_slow_learner(two, client):
    model = idle(Tagged())
    model.learn(3, lambda *_: time.sleep(0.2) or True, actors=two(env=Tagged))
    assert_sound(model)
    played = []

    def steps_played(dask_worker):  # In here, so that it is sent whole: workers cannot import this file.
        actors = [host._actor for host in dask_worker.state.actors.values() if host._actor]
        return max((actor._env.get_attr("steps")[0] for actor in actors), default=0)

    def look(known, _):
        deadline = time.monotonic() + 30  # For earlier actors to go, and for this one to play.
        while max(client.run(steps_played).values()) != 14 and time.monotonic() < deadline:
            time.sleep(0.05)
        time.sleep(0.3)  # In which it must not play on.
        played.extend(client.run(steps_played).values())
        return False

    model.learn(100, look, actors=two(env=Tagged))
    assert max(played) == 14  # The chunk that is being stored, and the next.


def test_actors_act_on_the_learners_statistics_and_settings(two):
    env = VecNormalize(VecMonitor(make_vec_env(Echo)))
    model = small(TD3, env, gradient_steps=0, learning_starts=0, action_noise=NormalActionNoise([0], [0.5]))

    def calm_down(callback):
        if callback.n_calls == 100:
            model.action_noise = NormalActionNoise([0], [0])
        return callback.locals["infos"][0]["action"]

    spy = Spy(calm_down)
    model.learn(200, spy, actors=two(env=Echo))
    assert env.obs_rms.mean == pytest.approx(100, rel=1e-3) and round(env.obs_rms.count) == 200
    assert (model.replay_buffer.to_arrays()["observation"] == 100).all()
    assert np.std(spy.seen[50:100]) > 0.1
    assert spy.seen[-1] == pytest.approx(model.predict(env.normalize_obs(np.float32([100])))[0][0], abs=0.01)


def test_frames_are_stacked_and_stored_once(two):
    model = idle(VecFrameStack(make_vec_env(Pictures), 3)).learn(60, actors=two(env=Pictures))
    arrays = model.replay_buffer.to_arrays()
    np.testing.assert_array_equal(arrays["observation"][..., 1:], arrays["next_observation"][..., :2])
    assert model.replay_buffer._storage.stacking == {0: (-1, 3)}


def test_hindsight_replay_relabels_the_actors_episodes(two):
    model = idle(Line(), policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer)
    batch = model.learn(103, actors=two(env=Line)).replay_buffer.sample(500)
    goals, reached = batch.observations["desired_goal"], batch.next_observations["achieved_goal"]
    assert ((goals == 9) | ((goals >= reached) & (goals <= 5))).all() and (goals != 9).mean() > 0.6
    np.testing.assert_array_equal(batch.rewards.ravel() == 0, (goals == reached).ravel())


def test_the_models_own_env_is_made_anew_with_its_arguments(two, tmp_path):
    env = Monitor(gym.make("CartPole-v1", max_episode_steps=4), tmp_path)
    model = idle(env).learn(200, actors=two())
    assert set(env.get_episode_lengths()) == {4} and len(env.get_episode_lengths()) >= 48
    assert len((tmp_path / "monitor.csv").read_text().splitlines()) == 2 + len(env.get_episode_lengths())
    model.learn(20, reset_num_timesteps=False)  # The model's env takes over.
    assert env.total_steps == 20 and len(model.replay_buffer) == 220


def test_a_run_resumes_whole_with_other_actors_or_none(client, tmp_path):
    def run(total, actors, callback=None):
        env = VecNormalize(VecMonitor(make_vec_env(Tagged), tmp_path))
        model = idle(env)
        return model.learn(total, callback, checkpoint_path=tmp_path / "run", actors=actors), env

    def fail(known, _):
        if known["self"].num_timesteps == 45:
            raise KeyboardInterrupt
        return True

    address = client.scheduler.address
    with pytest.raises(KeyboardInterrupt):
        run(100, Actors(2, env=Tagged, scheduler=address), fail)
    model, env = run(100, Actors(1, env=Tagged, scheduler=address))
    assert_sound(model)
    assert len(tags(model)) >= 2 and round(env.obs_rms.count) == 100
    rows = list(csv.DictReader((tmp_path / "monitor.csv").read_text().splitlines()[1:]))
    assert [row["l"] for row in rows] == ["10"] * model.trainer.run.clock.episodes
    with pytest.warns(InexactResumeWarning) as warned:
        model, _ = run(110, None)
    assert "remote actors" in str(warned[-1].message) and len(model.replay_buffer) == 110


def test_the_code_of_the_manual_runs(client, tmp_path, monkeypatch):
    """It is among these tests for their cluster, which stands in for each one that the page asks for."""
    asked = []

    def connect(scheduler, workers, environ):
        asked.append((scheduler, workers))
        return contextlib.nullcontext(client if scheduler is None else scheduler)

    monkeypatch.setattr(_source, "connect", connect)
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "distributed.md").read_text("utf-8")
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(re.sub(r"\d+(_000)+", "20", code), names := {"cluster": client.cluster})
    assert asked == [(None, 4), (None, 2), (names["client"], 32)]
    assert len(names["model"].replay_buffer) == 40 and list(tmp_path.glob("run/*step-20.zip"))


def test_a_signal_is_heard_while_the_learner_waits(two, tmp_path):
    def slow_down(known, _):
        if model.num_timesteps == 1:  # Which is all that the first chunk has.
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        return True

    model = idle(Tagged())
    actors = Actors(1, env=functools.partial(Tagged, pause=1.1), scheduler=two().scheduler)
    with pytest.raises(KeyboardInterrupt):
        model.learn(100, slow_down, checkpoint_path=tmp_path, actors=actors)
    assert model.num_timesteps == 1 and list(tmp_path.glob("*step-1.zip"))


def test_an_envs_exception_arrives_with_its_traceback(two):
    with pytest.raises(WorkerError, match=r"(?s)Actor \d on tls.*counting_envs.py.*the motor is on fire"):
        idle(Counting()).learn(1000, actors=two(env=functools.partial(Counting, fail_at=20)))
    with pytest.raises(WorkerError, match="cannot pickle"):
        idle(Tagged()).learn(1000, actors=two(env=functools.partial(Tagged, locked=True)))
    with pytest.raises(NonFiniteError, match="observation is nan"):
        idle(Tagged()).learn(1000, actors=two(env=functools.partial(Tagged, nan_at=5)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Counting, "observation space is"),
        (functools.partial(make_vec_env, Tagged, 2), "has 2 envs, but the model's has 1"),
        (lambda: VecNormalize(make_vec_env(Tagged)), "must have no VecNormalize"),
        ("NoSuchEnv-v0", "There is no env"),
    ],
)
def test_an_env_that_does_not_fit_is_refused(two, make, message):
    with pytest.raises(UsageError, match=message):
        idle(Tagged()).learn(10, actors=two(env=make))


def test_an_unreachable_scheduler_is_an_error(closed_address, monkeypatch):
    monkeypatch.setattr(_cluster, "_CONNECT_SECONDS", 0.3)
    with pytest.raises(ConnectionError, match=f"No Dask scheduler answered at {closed_address}"):
        idle("CartPole-v1").learn(10, actors=Actors(2, scheduler=closed_address))


def test_tls_without_its_settings_is_refused(closed_address):
    no_keys = dask.config.set({"distributed.comm.tls.ca-file": None})
    with no_keys, pytest.raises(UsageError, match="they lack ca-file"):
        idle("CartPole-v1").learn(10, actors=Actors(2, scheduler=closed_address.replace("tcp", "tls")))


def test_the_local_cluster_listens_on_loopback_only(client):
    processes = {os.getpid(), *client.run(os.getpid).values()}
    assert {each.laddr.ip for each in psutil.net_connections() if each.pid in processes} == {"127.0.0.1"}


def test_the_local_cluster_admits_nobody_who_lacks_its_keys(client):
    distributed = _cluster.import_dask()
    strangers = {client.scheduler.address: distributed.Security.temporary()}
    strangers[client.scheduler.address.replace("tls:", "tcp:")] = distributed.Security(
        require_encryption=False
    )
    for address, keys in strangers.items():
        with pytest.raises(OSError):
            distributed.Client(address, security=keys, timeout=0.5, set_as_default=False)


def test_an_env_that_was_changed_after_gym_make_is_refused(two):
    (env := gym.make("CartPole-v1")).unwrapped.gravity = 2.0
    with pytest.raises(UsageError, match=r"env\.gravity: was 9\.8, is now 2"):
        idle(env).learn(10, actors=two())
    model = idle("CartPole-v1").learn(30)
    with pytest.raises(UsageError, match=r"env\.gravity was changed in the model's env"):
        model.learn(10**6, lambda *_: model.get_env().set_attr("gravity", 2.0), actors=two())
    with pytest.raises(UsageError, match="NormalizeObservation would have statistics of its own"):
        idle(gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))).learn(10, actors=two())


def test_the_learner_does_not_wait_for_ever_on_hung_actors(two):
    with pytest.raises(WorkerError, match=r"has not answered for 0\.5 seconds"):
        idle(Tagged()).learn(10, actors=two(env=functools.partial(Tagged, pause=3), timeout=0.5))


def test_a_killed_worker_costs_its_unsent_chunk_and_is_replaced(two):
    make = functools.partial(Tagged, pause=0.05)
    model, pids = idle(Tagged()), []

    def kill_one_then_wait_for_a_third(known):
        if (pid := known["infos"][0]["pid"]) not in pids:
            pids.append(pid)
            if len(pids) == 2:
                os.kill(pid, signal.SIGKILL)
        return len(pids) == 3

    with pytest.warns(UserWarning, match="has lost its worker"):
        model.learn(5000, until(kill_one_then_wait_for_a_third), actors=two(env=make))
    assert len(tags(model)) == 3
    assert_sound(model)


@pytest.mark.parametrize(
    ("kind", "make", "least"),
    [
        (DQN, Recall, -0.1),
        (SAC, functools.partial(Parts, "dict"), -1.2),
        (DQN, functools.partial(Parts, "multi-binary"), -0.1),
    ],
)
def test_actors_keep_their_history_and_take_actions_with_parts(two, kind, make, least):
    settings = {"learning_rate": 0.01, "batch_size": 32, "gamma": 0.5, "train_freq": 1, "jit_compile": True}
    settings.update({"target_update_interval": 20} if kind is DQN else {"ent_coef": "auto_0.05"})
    model = small(kind, make_vec_env(make, 1), history=3, policy_kwargs={"net_arch": [32]}, **settings)
    model.learn(1500, actors=two(env=make))
    arrays = model.replay_buffer.to_arrays()
    assert arrays["reward"][-300:].sum() / 100 > 3 * least - 0.5  # The actors' own episodes, which explore.
    assert evaluate_policy(model, make_vec_env(make, 3), 30)[0] > least
