import re
from pathlib import Path

from tf2rl_offpolicy.modular._config import STANDARD_DEFAULTS
from tf2rl_offpolicy.modular._plan import PART_KEYS

PAGE = (Path(__file__).parents[2] / "docs" / "modular.md").read_text("utf-8")


def test_the_manuals_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, algorithms = {}, []
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(block.replace("15_000", "5").replace("eval(10)", "eval(1)") + "agent.train(1)", names)
        algorithms.append(type(names["agent"].model).__name__)
    assert algorithms == ["TD3", "SAC", "DDPG"]
    assert (tmp_path / "models" / "pendulum" / "1" / "saved_model.pb").exists()


def test_the_manual_has_every_key():
    assert [key for key in (*STANDARD_DEFAULTS, *PART_KEYS) if f"`{key}`" not in PAGE] == []
