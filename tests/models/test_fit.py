"""Learning from a log alone."""

import json

import numpy as np
import pytest
from log_tasks import detour, random_log
from model_tasks import CUES, Cue, assert_same, saved, small
from part_envs import BEST, SPACES, Parts, distance
from resumable_runs import At, fail, rows

from tf2rl_offpolicy import CQL, DQN, IQL, SAC, ActWrapper, ExportedPolicy, UsageError, configure, read_log
from tf2rl_offpolicy.estimation import _fitted_q, _support

QUICK = {"batch_size": 64, "jit_compile": False, "seed": 0}


@pytest.mark.parametrize(("cls", "settings"), [(IQL, {"preset": "auto"}), (CQL, {"conservatism": 0.02})])
def test_it_gives_up_a_reward_now_for_a_larger_one_later(cls, settings):
    """The log seldom takes the detour, and its units are far from 1. The spaces come from it."""
    log = detour(1500, 0.3)
    log |= {name: 300 + 1000 * log[name] for name in ("observation", "next_observation", "reward")}
    model = cls("MlpPolicy", None, gamma=0.5, **QUICK, **settings).fit(log, 1000)
    assert model.predict([300.0], deterministic=True)[0] == 1
    assert (model.num_timesteps, model.n_updates) == (1000, 1000)


def test_iql_learns_box_actions():
    model = IQL("MlpPolicy", Cue(), **QUICK).fit(random_log(Cue(), 1000), 500)
    np.testing.assert_allclose(model.predict(CUES, deterministic=True)[0], [[2.5], [7.5]], atol=0.6)


@pytest.mark.parametrize(("cls", "name"), [(IQL, "dict"), (IQL, "multi-discrete"), (CQL, "multi-binary")])
def test_it_learns_actions_with_parts(cls, name):
    model = cls("MlpPolicy", Parts(name), **QUICK).fit(random_log(Parts(name, 1), 1500), 600)
    for cue, best in enumerate(BEST[name]):
        assert distance(SPACES[name], model.predict([cue], deterministic=True)[0], best) < 0.2


@pytest.mark.parametrize("cls", [IQL, CQL])
def test_it_keeps_to_a_controller_that_never_explored(cls):
    """All rewards are below 0, so an action that is never tried would look the best."""
    log = detour(500, 0)
    model = cls("MlpPolicy", Cue(discrete=True), **QUICK).fit({**log, "reward": log["reward"] - 10}, 300)
    assert model.predict([0.0], deterministic=True)[0] == 0


@pytest.mark.parametrize("cls", [IQL, CQL])
def test_a_broken_fit_resumes_bit_for_bit_with_its_log_files(cls, tmp_path):
    def fit(folder, callback=None, log=detour(300, 0.5)):  # noqa: B008
        model = small(cls, None, history=2, n_steps=2)
        model.set_logger(configure(tmp_path / folder, ["csv"]))
        return model.fit(
            log, 150, callback, 25, checkpoint_path=tmp_path / folder / "saves", checkpoint_freq=50
        )

    whole = fit("whole", At())
    with pytest.raises(RuntimeError, match="on fire"):
        fit("broken", At(80, fail))
    with pytest.raises(UsageError, match=r"prefill\.log"):
        fit("broken", At(), detour(300, 0.5, seed=1))
    assert_same(fit("broken", watcher := At()).get_parameters(), whole.get_parameters())
    assert watcher.seen[0] > 50 and watcher.seen[-1] == 150
    assert len(logged := rows(tmp_path / "whole/progress.csv")) == 6 and logged == rows(
        tmp_path / "broken/progress.csv"
    )
    assert_same(cls.load(saved(whole)).get_parameters(), whole.get_parameters())


def test_a_callback_stops_it():
    assert small(IQL, None).fit(detour(100, 0.5), 100, At(7)).n_updates == 7


def test_what_is_held_out_is_never_drawn():
    log = {**detour(4000, 0.5), "reward": np.arange(4000.0)}
    replay = small(IQL, None).fit(log, 1).trainer.run.replay
    replay.only_log = True
    episodes = np.unique(replay.draw(1, 20_000, 1.0)[0].reward // 20)
    assert len(episodes) == pytest.approx(160, abs=2)


def test_an_online_algorithm_needs_to_be_asked_twice():
    log, model = detour(100, 0.5), small(DQN, Cue(discrete=True), learning_starts=0)
    with pytest.raises(UsageError, match=r"Use IQL.*allow_offline=True"):
        model.fit(log, 10)
    model.prefill(log)
    with pytest.raises(UsageError, match="cannot learn from logs alone"):
        model.update()
    model.allow_offline = True
    assert "loss" in model.update() and model.fit(log, 10).num_timesteps == 10


def test_an_export_carries_the_estimate_of_its_own_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(_fitted_q, "UPDATES", 300)
    monkeypatch.setattr(_support, "UPDATES", 300)
    log = detour(4000, 0.5)
    model = IQL("MlpPolicy", None, gamma=0.5, **QUICK).fit(log, 300)
    with pytest.warns(UserWarning, match="has not judged it"):
        ActWrapper.load(saved(model)).export(tmp_path)
    manifest = json.loads((model.export(tmp_path) / "assets.extra/manifest.json").read_text())
    assert manifest["offline"] and manifest["estimate"]["verdict"] == "better"
    assert manifest["estimate"]["value"] == pytest.approx(4, abs=0.3)
    assert ExportedPolicy.load(tmp_path).predict([0.0], deterministic=True)[0] == 1
    assert ActWrapper.load(saved(model)).origin.about()["estimate"] == manifest["estimate"]
    assert model.fit(log, 1).trainer.about()["estimate"] is None


def test_a_later_log_must_mean_the_same():
    def log(modes, observation=("a", "b")):
        table = {"a": [1.0, 2, 3], "b": [4.0, 5, 6], "mode": modes}
        return read_log(table, observation=observation, action="mode", reward="a", verbose=0)

    model = small(IQL, None).fit(log(["cool", "heat", "heat"]), 1)
    with pytest.raises(UsageError, match=r"Read it with categories=\{'mode': \['cool', 'heat'\]\}"):
        model.fit(log(["heat", "idle", "idle"]), 1)
    with pytest.raises(UsageError, match=r"has the columns \['a', 'b'\]"):
        model.fit(log(["cool", "heat", "heat"], ["b", "a"]), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: CQL("MlpPolicy", Cue()), "CQL needs discrete actions.*Use IQL"),
        (lambda log: SAC("MlpPolicy", None), "needs an env"),
        (lambda log: small(IQL, None).fit(None), "fit needs a log"),
        (lambda log: small(IQL, None).fit(log, -1), "n_updates must be"),
        (lambda log: small(IQL, None).fit(log, holdout=0.9), "holdout must be"),
        (lambda log: small(IQL, None, prioritized_replay=True).fit(log), "priorities and hindsight"),
        (
            lambda log: small(IQL, Cue(discrete=True)).fit({key: each[:0] for key, each in log.items()}),
            "empty",
        ),
        (lambda log: small(IQL, Cue(discrete=True)).fit({**log, "action": log["action"] + 5}), "outside"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(UsageError, match=message):
        call(detour(100, 0.5))
