"""docs/tutorial.md in short: from an env and its log to three exports that agree, with a kill on the way."""

import os
import shutil
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
from command_line import as_json, run, succeeds
from resumable_runs import rows

from tf2rl_offpolicy import ActWrapper
from tf2rl_offpolicy.serving import ExportedPolicy

TRAIN = "train sac tank:Tank --config tank.yaml --prefill log.csv --run-dir run --steps 2000".split()  # noqa: SIM905
TRAIN += ["--set", "eval_freq=1000", "--set", "eval_episodes=2"]
# The process is killed in step 1200, or thereabouts: evaluations take steps too.
DYING = """
import itertools, os, signal, tank
from tf2rl_offpolicy.cli import main
step, calls = tank.Tank.step, itertools.count()
tank.Tank.step = lambda *a: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 1320 else step(*a)
main()
"""


def test_the_tutorial(tmp_path, monkeypatch):
    root = Path(__file__).parents[2]
    monkeypatch.chdir(shutil.copytree(root / "examples" / "tutorial", tmp_path / "ma cuve é"))
    subprocess.run([sys.executable, "write_log.py", "30"], check=True, capture_output=True)
    report = as_json("check", "tank:Tank")
    assert report["exact_resume"] and report["random_return"] < -80

    variables = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    killed = subprocess.run(
        [sys.executable, "-c", DYING, *TRAIN], capture_output=True, text=True, env=variables
    )
    assert (killed.returncode, killed.stdout) == (-signal.SIGKILL, "")
    lines = [line for line in killed.stderr.splitlines() if "steps" not in line]
    is_quiet = tuple(map(int, version("tensorflow").split(".")[:2])) >= (
        2,
        21,
    )  # Before, XLA announces itself.
    assert (lines if is_quiet else lines[:2]) == [
        "Read 1,800 transitions from log.csv",
        "Training SAC on tank:Tank in run (preset: sac-default)",
    ]
    Path("log.csv").unlink()  # Its transitions are in the checkpoint.
    assert "Resuming from step 1,000 of 2,000" in succeeds(*TRAIN).err
    assert len(rows(Path("run/monitor.csv"))) == 2000 // 60

    assert run("eval", "run", "--min-return", -15).status == 0  # The log's controller gets about -31.
    space, act = sys.modules.pop("tank").Tank.observation_space, ActWrapper.load("run/model.zip")
    space.seed(0)
    observations = [space.sample() for _ in range(20)]
    expected = act(observations, stochastic=False)
    assert (expected.std(0) > [1, 100]).all()
    for format in ("saved_model", "tflite", "onnx"):
        exported = ExportedPolicy.load(as_json("export", "run", "models", "--format", format)["path"])
        actions = exported.predict(observations, deterministic=True)[0]
        assert exported.format == format
        np.testing.assert_allclose(actions / [10, 900], expected / [10, 900], atol=1e-5)

    (curve,) = as_json("plot", "run", "--out", "curve.png")["curves"]
    assert (curve["steps"], curve["iqm"] > -15) == (2000, True)
