"""The tables and command lines of goals.md and distributed.md.

Their Python runs in test_docs.py and, since it needs a cluster, in distributed/test_actors.py.
"""

import re
import shlex
from pathlib import Path

import pytest
import typer
from ruamel.yaml import YAML

from tf2rl_offpolicy.cli import _config, _search_spaces, _sweep
from tf2rl_offpolicy.cli._app import app
from tf2rl_offpolicy.goals._recipes import _KINDS

DOCS = Path(__file__).parents[2] / "docs"
GOALS, DISTRIBUTED = ((DOCS / name).read_text("utf-8") for name in ("goals.md", "distributed.md"))


def parsed(page):
    """The options of each line, which is not run."""
    commands = typer.main.get_command(app).commands
    lines = [shlex.split(line, comments=True) for line in re.findall(r"(?m)^tf2rl-offpolicy (.*)", page)]
    return [commands[name].make_context(name, arguments).params for name, *arguments in lines]


def test_the_goal_lines_get_the_presets_that_they_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("maze.txt").write_text("EE.")
    plans = [
        _config.plan(each["algo"], each["env"], None, each["assignments"] or [], {}, each["presets"] or [])
        for each in parsed(GOALS)
    ]
    assert [plan.presets[-1] for plan in plans] == ["her-fetch", "omega-maze", "mega-maze"]
    assert plans[-1].observation_space["desired_goal"].high.tolist() == [2.5, 0.5]


def test_every_kind_of_curiosity_is_on_the_page():
    assert [kind for kind in _KINDS if f"`{kind}`" not in GOALS] == []


def test_the_cluster_lines_are_ones_that_their_commands_take():
    actors, sweep, tune, tuned, remote = parsed(DISTRIBUTED)
    assert (actors["actors"], remote["actors"], tune["trials"]) == (4, 8, 20)
    assert Path(tuned["config"]).parts == ("runs", "dqn-CartPole-v1-tune", "best.yaml")
    assert [tuple(point.values()) for point in _sweep.grid_in(sweep["grid"], set())] == [
        (gamma, [width, width]) for gamma in (0.98, 0.99) for width in (64, 256)
    ]


def test_the_search_space_of_the_page_is_read(tmp_path):
    block = re.search(r"```yaml\n(.*?)```", DISTRIBUTED, re.DOTALL)[1]
    (file := tmp_path / "space.yaml").write_text(block)
    space = _search_spaces.space_for(_config.plan("dqn", "CartPole-v1", None, [], {}), file, set())
    assert space == {
        **YAML(typ="safe").load(block),
        "learning_rate": {"low": 1e-5, "high": 1e-2, "log": True},
    }


@pytest.mark.parametrize("algo", _search_spaces.DEFAULTS)
def test_the_table_of_search_spaces_has_each_algorithms_settings(algo):
    rows = re.findall(rf"(?m)^\| (?:All|[^|]*`{algo}`[^|]*) \| (.*) \|$", DISTRIBUTED)
    named = set(re.findall(r"`(\w+)`", " ".join(rows)))
    assert named >= _search_spaces.DEFAULTS[algo].keys()
