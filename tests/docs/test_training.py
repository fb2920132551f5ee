"""The code of untuned.md, algorithms.md and training.md runs."""

import ast
import re
from pathlib import Path

import tf2rl_offpolicy as rl

DOCS = Path(__file__).parents[2] / "docs"


def ran(page, steps):
    names = {}
    for block in re.findall(r"(?s)```python\n(.*?)```", (DOCS / f"{page}.md").read_text("utf-8")):
        exec(re.sub(r"\d+_000\b", str(steps), block), names)
    return names


def test_the_first_examples_give_policies():
    names = ran("untuned", 20)
    assert names["act"]([0, 0, 0, 0]) in (0, 1) and names["model"].num_timesteps == 20
    assert isinstance(ran("algorithms", 5)["model"], rl.TQC)


def test_callbacks_saving_and_the_own_loop(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = ran("training", 108)
    mean, std = ast.literal_eval(capsys.readouterr().out.splitlines()[-1])
    assert -2000 < mean < 0 < std and Path("best/best_model.zip").is_file()
    assert (names["model"].num_timesteps, names["model"].n_updates) == (108, 2)
