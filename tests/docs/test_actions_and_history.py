import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_pages_example_plays_an_episode(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    (code,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "actions-and-history.md").read_text("utf-8"), re.DOTALL
    )
    exec(code.replace("100_000", "50"), names := {})
    assert names["env"].count == 200
    assert names["action"] in names["env"].action_space
