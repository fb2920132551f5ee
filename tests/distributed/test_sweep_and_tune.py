import csv
import json
import random
import shutil
from pathlib import Path

import optuna
import pytest
from command_line import as_json
from model_tasks import assert_same, differ
from typer.testing import CliRunner

from tf2rl_offpolicy import DQN, UsageError, mlp
from tf2rl_offpolicy._registry import algorithm_class, command_names
from tf2rl_offpolicy.cli import _config, _jobs, _search_spaces, _sweep, _train, _tune
from tf2rl_offpolicy.cli._app import app
from tf2rl_offpolicy.cli._options import show

TINY = ["jit_compile=false", "policy_kwargs.net_arch=[8]", "eval_episodes=2", "learning_starts=10"]
ARGUMENTS = ["dqn", "CartPole-v1", "--preset=none", "--steps=60", *(f"--set={each}" for each in TINY)]


def base(*more, algo="dqn", env="CartPole-v1"):
    return _jobs.Base(algo, env, None, [*TINY, *more], {"steps": 60}, ["none"])


def weights(folder):
    return DQN.load(folder / "model.zip").get_parameters()


def test_a_sweep_gives_the_runs_of_train_and_goes_on_past_a_failure(client, tmp_path):
    def sweep(gammas):
        options = ["--seeds=2", f"--grid=gamma={gammas}", f"--run-dir={tmp_path}", "--json"]
        done = CliRunner().invoke(
            app, ["sweep", *ARGUMENTS, *options, "--scheduler", client.scheduler.address]
        )
        return done.exit_code, json.loads(done.stdout), done.stderr

    # One run has been cut off.
    plan, runs = base("gamma=0.9").plan(), tmp_path / "gamma=0.9"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_train.Evaluations, "before_step", stop_at_30)
        _train.train(plan, runs / "seed0", quiet=True)
    first_row = (runs / "seed0" / "monitor.csv").read_text().splitlines()[0]

    code, found, said = sweep("7,0.9")
    assert code == 1 and "gamma=7/seed1 failed: gamma must be" in said
    assert [(each["finished"], each["failed"]) for each in found["points"]] == [(0, 2), (2, 0)]
    assert (runs / "seed0" / "monitor.csv").read_text().splitlines()[0] == first_row  # With its start time.
    alone = _train.train(plan, tmp_path / ".alone", quiet=True)
    assert_same(weights(runs / "seed0"), weights(tmp_path / ".alone"))
    assert differ(weights(runs / "seed0"), weights(runs / "seed1"))
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines()))
    assert [(row["gamma"], row["seed"], row["steps"]) for row in rows[:2]] == [
        ("7", "0", ""),
        ("0.9", "0", "60"),
    ]
    assert float(rows[1]["mean_return"]) == alone.mean_return
    assert found["points"][1]["iqm"] == (float(rows[1]["mean_return"]) + float(rows[3]["mean_return"])) / 2
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")

    written = (runs / "seed1" / "model.zip").stat().st_mtime_ns
    code, again, said = sweep("0.90")
    assert code == 0 and "of which 2 are finished" in said and again["points"] == found["points"][1:]
    assert (runs / "seed1" / "model.zip").stat().st_mtime_ns == written
    assert _sweep.describe(found).splitlines()[1].split()[:3] == ["gamma=0.9", "2", "0"]


def test_a_seed_fixes_the_weights_though_a_workers_threads_draw_random_numbers():
    def built(draws):
        def q_func(shape, actions):
            for _ in range(draws):
                random.random()
            return mlp([4])(shape, actions)

        return DQN("MlpPolicy", "CartPole-v1", buffer_size=1, seed=0, policy_kwargs={"q_func": q_func})

    assert_same(built(0).get_parameters(), built(1).get_parameters())


def stop_at_30(self, run):
    if run.clock.steps == 30:
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("typed", "seeds"),
    [("3", [0, 1, 2]), ("5, 2,5", [5, 2]), ("[7]", [7]), ("7,", [7]), ("10 - 12 20", [10, 11, 12, 20])],
)
def test_seeds_are_counted_or_named(typed, seeds):
    assert _sweep.seeds_in(typed) == seeds


@pytest.mark.parametrize("typed", ["", "0", "-1", "3-1", "1.5", "two", "0-99999999999999999999"])
def test_other_seeds_are_refused(typed):
    with pytest.raises(UsageError, match="--seeds takes"):
        _sweep.seeds_in(typed)


def test_a_grid_is_every_combination_and_each_has_its_own_folder():
    points = _sweep.grid_in(["policy_kwargs.net_arch=[8,8], [88]", "Learning-Rate=[1e-3, 0.001, 1]"], set())
    assert [tuple(point.values()) for point in points] == [
        (1e-3, [8, 8]),
        (1e-3, [88]),
        (1, [8, 8]),
        (1, [88]),
    ]
    names = [_sweep._name({"a": value}, 0) for value in ("../x", ".._x", "x" * 300, "x" * 301)]
    assert len(set(names)) == 4 and all(name.count("/") == 1 and len(name) < 140 for name in names)


def test_a_value_of_a_grid_reaches_the_run_as_it_is_and_infinity_is_null_in_json(capsys):
    (point,) = _sweep.grid_in(["env_kwargs.max_episode_steps=5", "max_grad_norm=.inf"], set())
    plan = base().plan(point)
    assert (plan.model["max_grad_norm"], plan.run.env_kwargs) == (float("inf"), {"max_episode_steps": 5})
    show(True, point, "")
    assert json.loads(capsys.readouterr().out) == {**point, "max_grad_norm": None}


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (["gamma"], "--grid takes"),
        (["tau=1", "tau=0.5"], "twice"),
        (["steps=1,2"], "twice"),
        (["seed=1,2"], "--seeds"),
    ],
)
def test_a_bad_grid_is_refused(axes, message):
    with pytest.raises(UsageError, match=message):
        _sweep.grid_in(axes, {"steps"})


def test_a_worker_that_does_not_see_the_folder_says_so(tmp_path):
    with pytest.raises(UsageError, match="that all machines share"):
        _sweep._train(base().plan(), tmp_path / "run", tmp_path / "sign")


def test_a_study_is_searched_pruned_and_resumed(client, tmp_path):
    (space := tmp_path / "space.yaml").write_text("gamma: {low: 0.5, high: 0.6}\ndueling: [true]")

    def tune(trials, *more):
        return _tune.tune(base(*more), trials, space, tmp_path, None, client)

    given, searched = tune(2)["trials"]
    assert given["settings"] == {} and 0.5 <= searched["settings"]["gamma"] <= 0.6
    study = optuna.load_study(study_name="tune", storage=f"sqlite:///{tmp_path}/study.db")
    reported = study.trials[1].intermediate_values
    assert list(reported) == list(range(6, 61, 6))
    assert searched["score"] == pytest.approx(sum(list(reported.values())[-4:]) / 4)

    for score in (400, 500, 450):  # Trials that no real one can match.
        attributes = {"settings": {"gamma": score / 1000, "policy_kwargs.activation_fn": "tanh"}}
        curve = dict.fromkeys(reported, score)
        study.add_trial(
            optuna.trial.create_trial(value=score, intermediate_values=curve, user_attrs=attributes)
        )
    study.ask()  # As a process that was killed leaves it.
    found = tune(6)
    assert [(each["trial"], each["state"]) for each in found["trials"][4:]] == [
        (4, "complete"),
        (6, "pruned"),
    ]
    assert max(study.trials[6].intermediate_values) == 24
    assert _tune.describe(found).splitlines()[1].split()[:3] == ["3", "500", "gamma=0.5"]

    best = _config.plan("dqn", "CartPole-v1", found["best"], [], {})
    assert best.settings() == base("gamma=0.5", "policy_kwargs.activation_fn=tanh").plan().settings()
    with pytest.raises(UsageError, match=r"tau: was unset, is now 0\.5"):
        tune(7, "tau=0.5")


@pytest.mark.parametrize(
    "release", sorted(Path(__file__).parents[1].glob("formats/v[0-9]*")), ids=lambda path: path.name
)
def test_the_sweep_and_the_study_of_a_released_version_are_extended(client, release, tmp_path):
    before = json.loads((release / "expected.json").read_text())["commands"]

    def extended(name, more):
        copy = shutil.copytree(release / name, tmp_path / name)
        return as_json(
            *before[name]["line"], more, "--run-dir", copy, "--scheduler", client.scheduler.address
        )

    (run,), (earlier,) = extended("sweep", "--steps=50")["runs"], before["sweep"]["runs"]
    assert (run["run"], run["steps"]) == (earlier["run"], 50)
    assert sorted(path.name for path in (tmp_path / "sweep" / run["run"] / "export").iterdir()) == ["1", "2"]
    *kept, new = extended("tune", "--trials=3")["trials"]
    assert kept == before["tune"]["trials"] and (new["trial"], new["state"]) == (2, "complete")


def test_a_search_in_which_everything_fails_ends_early(client, tmp_path):
    with pytest.raises(UsageError, match=r"The first 4 trials have failed.*no setting 'gama'"):
        _tune.tune(base("gama=0.9"), 50, None, tmp_path, None, client)


@pytest.mark.parametrize("algo", command_names())
def test_each_default_space_gives_valid_settings_and_leaves_out_what_is_set(algo):
    given = base("gamma=0.9", algo=algo, env="CartPole-v1" if algo in ("dqn", "cql") else "Pendulum-v1")
    space = _search_spaces.space_for(given.plan(), None, given.held)
    assert "learning_rate" in space and "gamma" not in space
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    plan = given.plan(drawn := _search_spaces.draw(study.ask(), space))
    config = algorithm_class(plan.model_name).config_class.create(algo, plan.model_arguments())
    assert (config.learning_rate, config.gamma) == (drawn["learning_rate"], 0.9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nothing to search"),
        ("gamma: 0.9", "must be a list of choices"),
        ("gamma: {low: 0.9, high: 0.5}", "gamma.high must be"),
        ("tau: {low: 0, high: 1, log: true}", "tau.low must be a number that is above 0"),
        ("tau: {low: 0, high: 1, lg: true}", "Did you mean 'log'"),
        ("policy_kwargs: {net_arch: [[8], [16]]}", "searches policy_kwargs.net_arch, which is fixed"),
    ],
)
def test_a_bad_space_is_refused(tmp_path, text, message):
    (file := tmp_path / "space.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        _tune.tune(base(), 2, file, tmp_path / "study", None, None)
    assert not (tmp_path / "study").exists()
