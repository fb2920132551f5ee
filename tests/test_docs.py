"""The docs match the code. To write docs/settings.md anew, run this file."""

import inspect
import re
import tomllib
from pathlib import Path

import pytest
from command_line import succeeds
from gymnasium import spaces
from hand_made import linear, put

import tf2rl_offpolicy
from tf2rl_offpolicy import _registry, algorithms
from tf2rl_offpolicy._sac_learner._config import SACLearnerConfig
from tf2rl_offpolicy.algorithms._actor_critic import ActorCriticConfig
from tf2rl_offpolicy.algorithms._config import Config
from tf2rl_offpolicy.algorithms._sac_config import SoftConfig
from tf2rl_offpolicy.cli._config import RunSettings
from tf2rl_offpolicy.cli._fit_config import FitSettings
from tf2rl_offpolicy.deepq._config import DeepqConfig
from tf2rl_offpolicy.networks._policy_options import PolicyOptions
from tf2rl_offpolicy.replay._hindsight import HindsightSettings
from tf2rl_offpolicy.training._run import Run

ROOT = Path(__file__).parents[1]
INTRODUCTION = """# Settings

A misspelt or out-of-range setting is an error before any training. A model's settings are also its attributes.
Those marked † shape the model and are fixed once it is made; the others can be set at any time, in a callback too.

This page is generated from the settings' definitions by `python tests/test_docs.py`.
"""


def section(title, *columns, leave_out=(), marks=False):
    """Each column is a heading and a class of settings."""
    fields = [settings.fields() for _, settings in columns]
    lines = [f"\n## {title}\n", f"| Setting | {' | '.join(name for name, _ in columns)} | Meaning |"]
    lines.append("|---" * (len(columns) + 2) + "|")
    for name, field in fields[0].items():
        if name not in leave_out:
            defaults = " | ".join(f"`{each[name].default!r}`" for each in fields)
            mark = " †" if marks and field.metadata["fixed"] else ""
            lines.append(f"| `{name}`{mark} | {defaults} | {field.metadata['doc']} |")
    return "\n".join(lines) + "\n"


def settings_page():
    dqn, sac, tqc, crossq, td3, ddpg, iql, cql = (
        (name, _registry.algorithm_class(name).config_class) for name in _registry.ALGORITHMS
    )

    def beyond(parent):
        return {"leave_out": parent.fields(), "marks": True}

    return "".join(
        [
            INTRODUCTION,
            section(
                "Every model",
                dqn,
                ("SAC, TQC", sac[1]),
                crossq,
                ("TD3, DDPG", td3[1]),
                iql,
                cql,
                leave_out=dqn[1].fields().keys() - Config.fields(),
                marks=True,
            ),
            section("DQN and CQL", dqn, cql, **beyond(Config)),
            section("CQL", cql, **beyond(dqn[1])),
            section("Every model but DQN and CQL", ("Default", ActorCriticConfig), **beyond(Config)),
            section("SAC, TQC and CrossQ", ("SAC, TQC", SoftConfig), crossq, **beyond(ActorCriticConfig)),
            section("SAC", sac, **beyond(SoftConfig)),
            section("TQC", tqc, **beyond(SoftConfig)),
            section("TD3 and DDPG", td3, ddpg, **beyond(ActorCriticConfig)),
            section("IQL", iql, **beyond(ActorCriticConfig)),
            section("Keys of `policy_kwargs`", ("Default", PolicyOptions)),
            section("Hindsight replay", ("Default", HindsightSettings)),
            section("`DeepqLearner`'s config", ("Default", DeepqConfig)),
            section("`SACLearner`'s config", ("Default", SACLearnerConfig)),
            section("Further settings of `train`", ("Default", RunSettings)),
            section("Further settings of `fit`", ("Default", FitSettings)),
        ]
    )


def test_the_settings_page_is_current():
    assert (ROOT / "docs" / "settings.md").read_text("utf-8") == settings_page()


def test_every_link_leads_to_a_file():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    prose = {page: re.sub(r"(?s)```.*?```", "", page.read_text("utf-8")) for page in pages}
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^)#:]+)[)#]", prose[page])]
    assert len(links) > 10
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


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


if __name__ == "__main__":
    (ROOT / "docs" / "settings.md").write_text(settings_page(), "utf-8")
