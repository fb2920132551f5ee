"""`read_log`: which rows make transitions, what cells stand for, and what is refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from model_tasks import small
from pyarrow import parquet

from tf2rl_offpolicy import SAC, UsageError, read_log

COLUMNS = {
    "time": [f"2024-03-01 10:{minute:02}" for minute in (0, 1, 2, 10, 11)],
    "level": [1.5, 2.5, 3.5, 4.5, 5.5],
    "valve": [10.5, 20.0, 30.0, 40.0, 50.0],
    "mode": ["heat", "cool", "Heat", "cool", "heat"],
    "profit": [1.0, 2.0, 3.0, 4.0, 5.0],
}
ROLES = {"observation": ["level"], "action": {"valve": ["valve"], "mode": "mode"}, "reward": "profit"}
RIGHT = {
    "observation": [[1.5], [2.5], [4.5]],
    "next_observation": [[2.5], [3.5], [5.5]],
    "action.valve": [[10.5], [20], [40]],
    "action.mode": [1, 0, 0],
    "reward": [1, 2, 4],
    "terminated": [False] * 3,
    "truncated": [False, True, True],
    "episode_start": [True, False, True],
}


def as_text(columns, separator=","):
    return "".join(
        separator.join(map(str, row)) + "\n" for row in (columns, *zip(*columns.values(), strict=True))
    )


def lists(log):
    return {name: array.tolist() for name, array in log.items()}


@pytest.fixture
def read(tmp_path):
    """Reads COLUMNS from a CSV file, with some of them replaced."""

    def read(changed=(), **arguments):
        (tmp_path / "log.csv").write_text(as_text({**COLUMNS, **dict(changed)}))
        return read_log(tmp_path / "log.csv", **{**ROLES, "time": "time", "verbose": 0, **arguments})

    return read


def test_a_row_leads_to_the_next_unless_there_is_a_gap(read, capsys):
    log = read(verbose=1)
    assert lists(log) == RIGHT
    assert log.action_space == spaces.Dict(valve=spaces.Box(10.5, 40, (1,)), mode=spaces.Discrete(2))
    assert log.counts == {
        "rows": 5,
        "transitions": 3,
        "episodes": 2,
        "gaps": 1,
        "bad_rows": 0,
        "bad_cells": 0,
    }
    said = capsys.readouterr().out
    assert "3 transitions in 2 episodes" in said and "0:01:00" in said and "mode: 0 = cool, 1 = heat" in said


def test_every_kind_of_table_gives_the_same(tmp_path):
    frame = pd.DataFrame(COLUMNS)
    typed = frame.assign(time=pd.to_datetime(frame["time"]), mode=frame["mode"].astype("category"))
    parquet.write_table(pa.Table.from_pandas(typed), tmp_path / "log.parquet")
    excel = "Plant 2 – export\n\n" + as_text(COLUMNS, ";").replace(".", ",").replace("level", "Level (m³)")
    (tmp_path / "excel.csv").write_text(excel, "cp1252", newline="\r\n")
    indexed = typed.set_index("time").tz_localize("Europe/Berlin")
    sources = [COLUMNS, frame, typed, indexed, frame.astype(str), pa.table(COLUMNS)]
    for source in (*sources, tmp_path / "log.parquet", tmp_path / "excel.csv"):
        assert lists(read_log(source, **ROLES, time="time")) == RIGHT


def test_a_name_gives_a_scalar_and_a_reward_function_gets_whole_arrays(read):
    log = read(
        observation={"x": "level"}, reward=lambda obs, action, after: after["x"] * action["valve"][:, 0]
    )
    assert (log["observation.x"].tolist(), log["reward"].tolist()) == ([1.5, 2.5, 4.5], [26.25, 70, 220])


def test_the_log_goes_wherever_transitions_do(read):
    log = read()
    model = small(SAC, None, observation_space=log.observation_space, action_space=log.action_space)
    assert model.prefill(log) == 3
    assert model.replay_buffer.to_arrays()["reward"].tolist() == [1, 2, 4]


def test_units_that_take_turns_are_told_apart(read):
    log = read({"unit": ["01", "1", "01", "1", "01"], "time": [0, 0, 1, 1, 2]}, episode="unit")
    assert (log["observation"].ravel().tolist(), log["next_observation"].ravel().tolist()) == (
        [1.5, 3.5, 2.5],
        [3.5, 5.5, 4.5],
    )


def test_an_episode_ends_with_its_last_action_or_with_a_last_observation(read):
    ends = {"end": ["", "yes", "", "", "TRUE"], "valve": [1.5, 2, 3, 4, ""], "mode": [*"abab", ""]}
    log = read(ends, terminated="end", time=None)
    assert log["observation"].ravel().tolist() == [1.5, 2.5, 3.5, 4.5]
    assert log["terminated"].tolist() == [False, True, False, True]
    assert log["next_observation"][-1] == 5.5 and not log["truncated"].any()


BAD = {"level": [1.5, 2.5, "Bad Input", 4.5, 5.5], "profit": [1, "#N/A", 3, 4, 5], "time": range(5)}


def test_bad_cells_are_listed_together(read):
    with pytest.raises(
        UsageError, match=r"(?s)2 bad cells.*line 3, column 'profit': '#N/A'.*line 4, column 'level'"
    ):
        read(BAD)


@pytest.mark.parametrize("cell", ["", "NaN", "inf", "I/O Timeout", "-9999", "3.4028235e38", "abc"])
def test_no_transition_crosses_a_row_that_is_cut(read, cell):
    log = read({"level": [1.5, 2.5, cell, 4.5, 5.5], "time": range(5)}, bad_rows="cut")
    assert (log["observation"].ravel().tolist(), log["next_observation"].ravel().tolist()) == (
        [1.5, 4.5],
        [2.5, 5.5],
    )
    assert log["truncated"].all() and log["episode_start"].tolist() == [True, False]
    assert (log.counts["bad_rows"], log.counts["bad_cells"]) == (1, 1) and "Cut 1 row with" in str(log)


def test_limits_give_the_action_space_and_catch_wild_readings(read):
    assert read(limits={"valve": (0, 100)}).action_space["valve"] == spaces.Box(0, 100, (1,))
    with pytest.raises(
        UsageError, match=r"(?s)1 bad cell\..*line 6, column 'level': 5.5, which is out of range"
    ):
        read(limits={"level": (0, 5)})


def test_the_spellings_of_a_name_are_one_category(read):
    log = read(
        {"mode": ["Wärme pump", "Wa\u0308rme\xa0pump", "ｇａｓ", "WÄRME  PUMP.", "gas"], "time": range(5)}
    )
    assert (log.categories["mode"], log["action.mode"].tolist()) == (["ｇａｓ", "Wärme pump"], [1, 1, 0, 1])


def test_categories_keep_the_order_that_is_given(read):
    log = read(categories={"mode": ["off", "heat", "cool"]})
    assert (log["action.mode"].tolist(), log.action_space["mode"]) == ([1, 2, 2], spaces.Discrete(3))
    assert read({"mode": ["ON", "off", "on", "on", "on"]})["action.mode"].tolist() == [1, 0, 1]
    assert read({"mode": [3, 5, 4, 4, 4]}).action_space["mode"] == spaces.Discrete(3, start=3)


@pytest.mark.parametrize(
    ("changed", "arguments", "message"),
    [
        ({"time": [0, 2, 1, 3, 4]}, {}, "goes back in time, from 2 to 1 in line 4"),
        ({"time": [0, 1, 1, 2, 3]}, {"bad_rows": "cut"}, "repeats the time 1 in line 4"),
        ({"time": [4, 3, 2, 1, 0]}, {}, "newest row seems to come first"),
        ({"time": [*"abcde"]}, {}, "holds no times"),
        ({}, {"observation": ["levle"]}, "no column 'levle'. Did you mean 'level'"),
        ({name: [] for name in COLUMNS}, {}, "The log is empty"),
        ({"level": [1, "", 3, "", 5]}, {"bad_rows": "cut"}, "has no transition"),
        ({"unit": [*"aabba"]}, {"episode": "unit", "time": None}, "'a' comes back in line 6"),
        ({"valve": ["1 %", "2 %", "3 %", "4 %", "5 %"]}, {}, "not plain numbers"),
        ({}, {"action": ["valve", "mode"]}, "mixes numbers with the categories"),
        ({}, {"categories": {"mode": ["heat"]}}, "'cool', which is not among"),
        ({}, {"categories": {"mood": ["a"]}}, "Did you mean 'mode'"),
        ({}, {"reward": lambda *_: 1.0}, "one number for each of the 3 transitions"),
        ({}, {"reward": lambda obs, *_: np.where(obs > 2, np.nan, 0)}, "gives nan for line 3"),
        ({}, {"bad_rows": "drop"}, "bad_rows must be"),
    ],
)
def test_a_mistake_is_named(read, changed, arguments, message):
    with pytest.raises(UsageError, match=message):
        read(changed, **arguments)


def test_a_file_with_nothing_in_it_is_called_empty(tmp_path):
    (tmp_path / "log.csv").touch()
    with pytest.raises(UsageError, match="empty"):
        read_log(tmp_path / "log.csv", **ROLES)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["good"] * 4 + ["bad", "late"]), max_size=20))
def test_transitions_are_exactly_the_pairs_of_good_neighbours(kinds):
    kinds = ["good"] * 25 + kinds  # So that the usual step is 1.
    table = {
        "t": np.cumsum([5 if kind == "late" else 1 for kind in kinds]),
        "x": [np.nan if kind == "bad" else float(i) for i, kind in enumerate(kinds)],
        "u": np.arange(len(kinds)) + 0.5,
    }
    log = read_log(table, observation="x", action="u", reward="u", time="t", bad_rows="cut", verbose=0)
    right = [i for i in range(len(kinds) - 1) if kinds[i] != "bad" and kinds[i + 1] == "good"]
    assert log["observation"].tolist() == right == (log["next_observation"] - 1).tolist()
    assert (log["action"] - 0.5).tolist() == right
    assert log["truncated"].tolist() == [i + 1 not in right for i in right]
