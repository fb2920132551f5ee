"""`check LOG`, `fit`, `estimate`, `compare`, and `train` with a log or a policy to start from."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import as_json, refusal, run, succeeds
from log_tasks import detour
from resumable_runs import contents

from tf2rl_offpolicy import ActWrapper, ExportedPolicy
from tf2rl_offpolicy.estimation import _fitted_q, _support

TINY = ["--set=jit_compile=false", "--set=batch_size=16", "--set=policy_kwargs.net_arch=[4]"]
RULES = """
def balance(seen):
    return (3 * seen[:, 2] + seen[:, 3] > 0).astype(int)

def left(seen):
    return [0] * len(seen)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cart_rules.py").write_text(RULES)
    Path("plant.csv").write_text("101,Pump,No,BA:COST\n1.5,on,1,5\n2.5,off,2,6\n3.5,None,3,7\n4.5,on,4,8\n")
    Path("plant.yaml").write_text(
        "source: plant.csv\nobservation: [101, No]\naction: Pump\nreward: BA:COST\n"
    )
    yield
    for name in ("cart_rules", "plant", "costs"):
        sys.modules.pop(name, None)


@pytest.fixture
def short_fits(monkeypatch):
    monkeypatch.setattr(_fitted_q, "UPDATES", 100)
    monkeypatch.setattr(_support, "UPDATES", 100)


def test_names_in_the_yaml_file_stay_as_they_are_typed():
    Path("plant.yaml").write_text(
        Path("plant.yaml").read_text() + "categories: {Pump: [off, on, None]}\ntime:\n"
    )
    found = as_json("check", "plant.yaml")
    assert found["categories"] == {"Pump": ["off", "on", "None"]} and found["columns"]["observation"] == [
        "101",
        "No",
    ]
    assert (found["transitions"], found["algorithms"]) == (3, ["iql", "cql"])
    Path("june.csv").write_text("".join(Path("plant.csv").read_text().splitlines(keepends=True)[:3]))
    assert as_json("check", "june.csv", "--columns", "plant.yaml")["transitions"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source: plant.csv\nobservation: No", "lacks action and reward"),
        ("sorce: plant.csv", "Did you mean 'source'"),
        (
            "source: plant.csv\nobservation: No\naction: Pump\nreward: cart_rules.py:lfet",
            "Did you mean 'left'",
        ),
        ("source: gone.csv\nobservation: No\naction: Pump\nreward: No", "no file gone.csv"),
    ],
)
def test_a_mistake_in_the_yaml_file_leaves_no_folder(text, message):
    Path("plant.yaml").write_text(text)
    assert message in refusal("fit", "plant.yaml") and not Path("runs").exists()


def test_a_table_needs_its_columns_named():
    assert "--columns" in refusal("check", "plant.csv")


def test_fit_resumes_extends_and_refuses_other_settings(short_fits):
    np.savez("log.npz", **detour(300, 0.5))
    line = ["fit", "log.npz", "--algo=cql", "--run-dir=run", "--set=gamma=0.5", *TINY]
    first = as_json(*line, "--updates=30")
    assert (first["updates"], first["estimate"]["gamma"], first["export"]) == (30, 0.5, "run/export/1")
    assert ExportedPolicy.load("run/export").manifest["estimate"]["value"] == first["estimate"]["value"]
    assert as_json(*line, "--updates=30") == first
    before = contents(Path("run"))
    assert "gamma: was 0.5, is now 0.9" in run(*line, "--set=gamma=0.9").err
    assert run("train", "cql", "CartPole-v1", "--run-dir=run").status == 2
    assert contents(Path("run")) == before
    again = as_json("fit", "log.npz", "--run-dir=run", "--config=run/config.yaml", "--updates=60")
    assert (again["updates"], again["export"]) == (60, "run/export/2")
    assert as_json("plot", "run", "--metric=train/loss", "--out=loss.svg")["curves"][0]["steps"] == 60
    assert "does not name its env" in refusal("eval", "run")


def test_a_fit_goes_on_from_another_whose_log_had_a_wider_range(short_fits):
    for name, highest in (("june", 90), ("july", 70)):
        np.savez(f"{name}.npz", **{**detour(200, 0.5), "action": np.linspace(0.5, highest, 200)[:, None]})
    succeeds("fit", "june.npz", "--run-dir=june", "--updates=5", *TINY)
    succeeds("fit", "july.npz", "--run-dir=july", "--updates=5", "--start-from=june", TINY[0])
    policy = ExportedPolicy.load("july/export")
    assert (policy.action_space.high, len(policy.manifest["logs"])) == (
        90,
        1,
    )  # Both have the same observations.


def test_fit_writes_over_nothing_of_anothers():
    Path("estimate.png").write_text("mine")
    assert "holds estimate.png" in run("fit", "plant.yaml", "--run-dir=.").err
    assert Path("estimate.png").read_text() == "mine"


def test_train_notices_a_change_in_the_table_behind_a_prefilled_yaml_file():
    Path("cart.yaml").write_text("source: cart.csv\nobservation: [a, b, c, d]\naction: push\nreward: a\n")
    Path("cart.csv").write_text(table := "a,b,c,d,push\n0.1,0,0,0,0\n0.2,0,0,0,1\n0.3,0,0,0,0\n")
    line = [
        "train",
        "dqn",
        "CartPole-v1",
        "--prefill=cart.yaml",
        "--steps=20",
        "--set=eval_episodes=0",
        *TINY,
    ]
    assert "Read 2 transitions" in succeeds(*line).err
    Path("cart.csv").write_text(table + "0.4,0,0,0,1\n")
    status, _, said = run(*line)
    assert status == 2 and "prefill.contents" in said
    Path("cart.csv").unlink()
    assert "Resuming" in succeeds(*line).err


def test_compare_guards_a_release():
    good, bad, where = "cart_rules:balance", "cart_rules.py:left", ["--env=CartPole-v1", "--episodes=5"]
    found = as_json("compare", good, bad, *where)
    assert (found["verdict"], found["returns"], found["passed"]) == ("better", [500] * 5, True)
    status, out, err = run("compare", bad, good, *where)
    assert status == 1 and "Verdict: worse" in out and "may be up to 49" in err
    assert run("compare", bad, good, *where, "--margin=500").status == 0
    assert "Neither policy names its env" in refusal("compare", good, bad)


def test_two_files_of_one_name_are_two_policies():
    for folder, action in (("v1", 0), ("v2", "int(3 * seen[0, 2] + seen[0, 3] > 0)")):
        Path(folder).mkdir()
        Path(folder, "random.py").write_text(f"def act(seen):\n    return [{action}]\n")
    assert (
        as_json("compare", "v2/random.py:act", "v1/random.py:act", "--env=CartPole-v1", "--episodes=2")["low"]
        > 400
    )


def test_train_starts_from_a_run_and_compare_finds_their_env():
    quiet = ["--steps=20", "--set=eval_episodes=0"]
    succeeds("train", "dqn", "CartPole-v1", "--run-dir=one", *quiet, *TINY, "--set=learning_starts=10")
    line = ["train", "dqn", "CartPole-v1", "--run-dir=two", *quiet, "--seed=1", "--start-from=one"]
    with pytest.warns(UserWarning, match="Nothing will be learned"):
        succeeds(*line)
        assert "Resuming" in succeeds(*line).err
    found = as_json("compare", "two/export", "one", "--episodes=3")
    assert (found["env"], found["difference"]) == ("CartPole-v1", 0)


def test_the_tutorial(monkeypatch):
    """docs/offline-tutorial.md, with a shorter log and fewer updates."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "examples" / "historian", "heater"))
    subprocess.run([sys.executable, "plant.py", "120"], check=True)
    report = as_json("check", "heater.yaml")
    assert (report["gaps"], report["history"], report["categories"]) == (
        1,
        1,
        {"Source": ["Gas", "Heat pump"]},
    )

    fitted = as_json("fit", "heater.yaml", "--run-dir=run", "--updates=2000", "--set=gamma=0.95")
    assert fitted["estimate"]["verdict"] == "better" and Path(fitted["report"]).is_file()
    manifest = json.loads(Path("run/export/1/assets.extra/manifest.json").read_text())
    assert manifest["logs"][0]["columns"]["observation"] == ["TT101", "FT202", "Price"]
    found = as_json(
        "compare", "run/export", "plant.py:controller", "--env=plant.py:WaterHeater", "--episodes=5"
    )
    assert found["verdict"] == "better"

    Path("idle.py").write_text(
        "def act(seen):\n    return {'valve': 0 * seen[:, :1], 'source': [0] * len(seen)}\n"
    )
    assert as_json("estimate", "idle.py:act", "heater.yaml", "--report=idle.svg")["verdict"] != "better"
    assert "has not tried" in Path("idle.svg").read_text()

    more = [
        "--start-from=run",
        "--log=heater.yaml",
        "--steps=300",
        "--set=eval_episodes=0",
        "--set=jit_compile=no",
    ]
    succeeds("train", "sac", "plant.py:WaterHeater", "--run-dir=v2", "--set=learning_starts=250", *more)
    assert (
        ActWrapper.load("v2/model.zip").origin.about()["logs"][0]["checksum"]
        == manifest["logs"][0]["checksum"]
    )
