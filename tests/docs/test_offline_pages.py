"""The code and the command lines of offline.md, estimates.md and offline-tutorial.md."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import typer

from tf2rl_offpolicy.cli._app import app
from tf2rl_offpolicy.estimation import _fitted_q, _support

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "historian"


def text(page):
    return (ROOT / "docs" / f"{page}.md").read_text("utf-8")


def test_the_tutorial_shows_the_examples_file_and_lines_that_the_commands_take():
    page, commands = text("offline-tutorial"), typer.main.get_command(app).commands
    assert (EXAMPLE / "heater.yaml").read_text() in page
    lines = [shlex.split(line) for line in re.findall(r"(?m)^(?:\$ )?tf2rl-offpolicy (.*)", page)]
    assert len([commands[name].make_context(name, arguments) for name, *arguments in lines]) == 5


def test_the_code_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "example"))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(_fitted_q, "UPDATES", 100)
    monkeypatch.setattr(_support, "UPDATES", 100)
    runpy.run_path("plant.py")["write_export"]("historian.csv", 5)
    names = {}
    for block in re.findall(r"(?s)```python\n(.*?)```", text("offline") + text("estimates")):
        exec(re.sub(r"\d+_000\b", "20", block).replace("=50", "=2"), names)
    for module in ("plant", "costs"):
        del sys.modules[module]
    assert capsys.readouterr().out.count("Verdict: ") == 2 and names["second"].num_timesteps == 20
    assert Path("estimate.png").is_file() and Path("models/heater/1").is_dir()
