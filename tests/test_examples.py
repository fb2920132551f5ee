"""Every example, and the README's code, runs as it stands, with fewer steps."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXPECTED = {
    "demo.py": (
        1200,
        r"export in models/cartpole/1 scores \d+\.\d of 500[\s\S]*tensorboard[\s\S]*tensorflow/serving",
    ),
    "hindsight.py": (150, r"Solved \d+ of 100"),
    "modular_agent.py": (10, r"10 steps, exported to models/pendulum/1"),
    "own_loop.py": (110, r"10 updates in 110 steps"),
    "own_network.py": (300, r"Actions: \[([01]) \1 \1\]"),
    "sac_pendulum.py": (110, r"Return -\d+ \+/- \d+, exported to models/pendulum/1"),
    "several_envs.py": (160, r"Torque when upright: \[ ?-?[01]\.\d+"),
}


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_an_example_runs(name, tmp_path, monkeypatch, capsys):
    steps, output = EXPECTED[name]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, str(steps)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert re.search(output, capsys.readouterr().out)


def test_the_readmes_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL):
        exec(re.sub(r"\d+_000\b", "120", block), {})
    assert {path.parts[-3] for path in tmp_path.glob("models/*/1/saved_model.pb")} == {"cartpole", "pendulum"}
