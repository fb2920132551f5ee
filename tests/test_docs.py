"""The docs match the code."""

import inspect
import re
import runpy
import tomllib
from pathlib import Path

import pytest
from command_line import succeeds
from gymnasium import spaces
from hand_made import linear, put

import tf2rl_offpolicy
from tf2rl_offpolicy import _registry, algorithms
from tf2rl_offpolicy.training._run import Run

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").glob("*.md"))
NOT_GUIDES = ("index", "settings", "commands", "formats", "benchmarks", "architecture")


def test_the_generated_pages_are_current():
    for name, page in runpy.run_path(str(ROOT / "docs" / "generate.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text("utf-8") == page(), "Run python docs/generate.py"


def test_the_readmes_links_lead_to_files():
    """Building the site checks those of the other pages."""
    text = "".join((ROOT / name).read_text("utf-8") for name in ("README.md", "CHANGELOG.md"))
    links = re.findall(r"\]\(([^)#:]+)[)#]", re.sub(r"(?s)```.*?```", "", text))
    assert len(links) > 10 and [link for link in links if not (ROOT / link).exists()] == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem not in NOT_GUIDES], ids=lambda page: page.stem
)
def test_a_guide_opens_with_its_purpose_and_an_example(page):
    purpose, fence, _ = page.read_text("utf-8").split("\n## ")[0].partition("```")
    assert fence and len(purpose.split()) > 10


def test_the_architecture_page_lists_the_layers_that_the_linter_enforces():
    table = (ROOT / "docs" / "architecture.md").read_text("utf-8").split("| Package |")[1].split("\n\n")[0]
    listed = [set(re.findall(r"`(\w+)/?`", row.split("|")[1])) for row in table.splitlines()[2:]]
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"][
        "contracts"
    ][0]
    assert listed == [set(layer.split(" | ")) for layer in contract["layers"]]


def test_the_code_of_the_goals_page_runs(capsys):
    for block in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "goals.md").read_text("utf-8"), re.DOTALL
    ):
        exec(re.sub(r"\d+_000\b", "60", block), {})
    assert capsys.readouterr().out.startswith("-3.0 [")


@pytest.fixture
def expected_sarsa(tmp_path, monkeypatch):
    """The model class that the architecture page's one file and one line give."""
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    (tmp_path / "_expected_sarsa.py").write_text(*re.findall(r"(?s)```python\n(.*?)```", page), "utf-8")
    monkeypatch.setattr(algorithms, "__path__", [*algorithms.__path__, str(tmp_path)])
    (line,) = re.findall(r'(?m)^"\w+": Entry.*', page)
    monkeypatch.setitem(_registry.ALGORITHMS, *eval(f"{{{line}}}", vars(_registry)).popitem())
    return tf2rl_offpolicy.ExpectedSarsa


def test_the_architecture_page_shows_the_step_as_it_is():
    shown = re.search(r"(?s)```text\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text("utf-8"))[1]
    source = inspect.getsource(Run.step)
    assert re.search("(?s)" + ".*".join(map(re.escape, shown.splitlines())), source)
    assert len(source.splitlines()) <= 40


def test_a_new_algorithm_works_from_the_command_line_and_loads(expected_sarsa, tmp_path):
    settings = ["target_eps=0.3", "learning_starts=10", "eval_episodes=1", "jit_compile=false"]
    line = ["train", "expectedsarsa", "CartPole-v1", "--steps=30", "--run-dir", tmp_path / "run"]
    succeeds(*line, *(f"--set={each}" for each in settings))
    model = expected_sarsa.load(tmp_path / "run" / "model.zip", "CartPole-v1")
    assert (type(model).__name__, model.target_eps, model.n_updates) == ("ExpectedSarsa", 0.3, 5)
    assert model.learn(8, reset_num_timesteps=False).n_updates == 7


def test_the_algorithm_of_the_architecture_page_computes_its_target(expected_sarsa):
    model = linear(expected_sarsa, spaces.Discrete(2), target_eps=0.5, learning_rate=0.0, gamma=1.0)
    put(model, q_net_target__1__bias=[4, 0])
    model.observe([0.0], 0, 1, [0.0], False, False)
    assert model.train(1) == {"loss": 1 + 0.5 * 4 + 0.5 * 2 - 0.5, "td_error": 4}
