"""The scores of benchmarks.md are the ones that ``presets`` lists."""

import statistics
from pathlib import Path

from tf2rl_offpolicy import _presets

PAGE = (Path(__file__).parents[2] / "docs" / "benchmarks.md").read_text("utf-8")


def number(text):
    return float(text.replace("−", "-").replace(",", "").replace("k", "e3").replace("M", "e6"))


def scores():
    table = "| Run |" + PAGE.split("| Run |")[1].split("\n\n")[0]
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")] for line in table.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_each_presets_row_is_what_it_lists():
    presets = _presets.shipped()
    rows = [row for row in scores() if row["Run"] in presets]
    assert len(rows) >= 8
    for row in rows:
        preset, by_seed = presets[row["Run"]], list(map(number, row["By seed"].split(", ")))
        assert number(row["Median"]) == statistics.median(by_seed)
        assert preset.scores[0] == {
            "algo": row["Run"].split("-")[0],
            "env": row["Env"],
            "steps": number(row["Steps"]),
            "seeds": len(by_seed),
            "mean_return": number(row["Median"]),
        }
        assert preset.settings.get("steps") in (None, number(row["Steps"]))
