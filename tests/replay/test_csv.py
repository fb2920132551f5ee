"""CSV logs as people save them. Each must give the very transitions of the clean file, or name its fault."""

import csv
import io
import re
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

from tf2rl_offpolicy._errors import MissingFileError, UsageError
from tf2rl_offpolicy.replay import ReplayBuffer, _csv
from tf2rl_offpolicy.state import _table

PLANT = spaces.Dict(
    {"état": spaces.Box(-np.inf, np.inf, (2,), np.float64), "mode": spaces.Discrete(3, start=1)}
)
VALVE = spaces.Box(-48, 2000, (1,))
LINE = spaces.Box(-np.inf, np.inf, (1,), np.float64)

CLEAN = """\
observation.état_0,observation.état_1,observation.mode,action_0,reward,\
next_observation.état_0,next_observation.état_1,next_observation.mode,terminated,truncated
101325.5,0.00012,1,2000,-1.5,1.234,-0.5,2,false,false
1.234,-0.5,2,-48,2500,1234567.125,0.75,3,false,true
12.5,1e-07,3,976,0.25,1500,0,1,true,false
"""
EXPECTED = {
    "observation.état": [[101325.5, 0.00012], [1.234, -0.5], [12.5, 1e-7]],
    "observation.mode": [1, 2, 3],
    "action": [[2000], [-48], [976]],
    "reward": [-1.5, 2500, 0.25],
    "next_observation.état": [[1.234, -0.5], [1234567.125, 0.75], [1500, 0]],
    "next_observation.mode": [2, 3, 1],
    "terminated": [False, False, True],
    "truncated": [False, True, False],
}
HEADER, *ROWS = (line.split(",") for line in CLEAN.splitlines())
HEAD, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def load(tmp_path):
    def load(text, observations=PLANT, actions=VALVE, encoding="utf-8", newline="\n", name="my lög.CSV"):
        (tmp_path / name).write_text(text, encoding, newline=newline)
        buffer = ReplayBuffer(64, observations, actions)
        try:
            buffer.prefill(tmp_path / name)
        except UsageError as error:
            assert len(buffer) == 0 and name in str(error)
            raise
        return {field: array.tolist() for field, array in buffer.to_arrays().items()}

    return load


def table(name=str, cell=str, **dialect):
    text = io.StringIO()
    rows = [map(name, HEADER), *(map(cell, row) for row in ROWS)]
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def grouped(thousands, decimal):
    def cell(text):
        return (
            text
            if text.isalpha()
            else f"{float(text):,}".removesuffix(".0").translate({44: thousands, 46: decimal})
        )

    return cell


def columns(before=("",) * 4, after=("",) * 4):
    return "".join(f"{a}{line}{b}\n" for a, line, b in zip(before, CLEAN.splitlines(), after, strict=True))


SAME = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "savetxt": "# " + table(delimiter=" "),
    "aligned": table(delimiter=" ").replace(" ", "   ").replace("\n", " \n  "),
    "decimal commas": "sep=;\n" + table(cell=lambda text: text.replace(".", ","), delimiter=";"),
    "quoted decimal commas": table(cell=lambda text: text.replace(".", ",")),
    "English groups": table(cell=grouped(",", ".")),
    "German groups": table(cell=grouped(".", ","), delimiter=";"),
    "French groups": table(cell=grouped("\u202f", ","), delimiter=";"),
    "Swiss groups": table(cell=grouped("’", "."), delimiter=";"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "padded": CLEAN.replace(",", " , "),
    "typographic minus": CLEAN.replace(",-", ",−"),
    "capitals": CLEAN.upper(),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "no"),
    "German Excel": CLEAN.replace("true", "WAHR").replace("false", "FALSCH"),
    "flags as floats": CLEAN.replace("true", "1.0").replace("false", "0"),
    "names as words": table(lambda name: re.sub("[._]", " ", name).title()),
    "indices in brackets": table(lambda name: re.sub(r"_(\d)", r"[\1]", name)),
    "units": table(lambda name: f"{name} (m/s2)"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "bare name of one component": CLEAN.replace("action_0", "action"),
    "title": 'Reward; action "log\nExported,31.01.2024\n\n,,,\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,,,,,,,\n") + "\x1a",
    "comments": CLEAN.replace("\n", "\n# restarted, by hand\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "a delimiter after each row": HEAD + "\n" + BODY.replace("\n", ",\n"),
    "pandas index": columns(before=[",", "0,", "1,", "2,"]),
    "R's write.csv": columns(before=['"",', '"1",', '"2",', '"3",']).replace("true", "TRUE"),
    "savetxt with a footer": "# " + table(delimiter=" ") + "# 3 rows in all\n",
    "numbered": columns(before=["id,", "#1,", "#2,", "#N/A,"]),
    "remarks": columns(after=[",note", ',"a, ""b""\n\n#2,,,,,,,,,,"', "", ',5" pipe']),
    "a delimiter and a space after each cell": CLEAN.replace(",", ", ").replace("\n", ", \n"),
    "near names": columns(after=[",Reward,reward_0,reward_1", *[",7,8,9"] * 3]),
    "joined files": CLEAN.replace("true\n", f"true\n\ufeff{HEAD}\n"),
    "reversed": "\n".join(",".join(row[::-1]) for row in (HEADER, *ROWS)),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_log_gives_the_same_transitions_however_it_is_written(variant, load):
    assert load(SAME[variant]) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_encodings_and_line_ends_do_not_matter(encoding, newline, load):
    assert (
        load(table(cell=grouped("\xa0", ","), delimiter=";"), encoding=encoding, newline=newline) == EXPECTED
    )


def simple(names, *rows, delimiter=","):
    """A log whose next observations are its observations, with the action 0."""
    header = [*names, *(f"next_{name}" for name in names), "action", "reward", "terminated", "truncated"]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([header, *([*row, *row, 0, 0, 0, 0] for row in rows)])
    return text.getvalue()


MATRIX = spaces.Box(0, 9, (2, 2), np.uint8)
TWINS = spaces.Dict({"x": spaces.Discrete(5), "X": spaces.Discrete(5)})


@pytest.mark.parametrize(
    ("space", "suffixes", "expected"),
    [
        (MATRIX, ["_0", "_1", "_2", "_3"], {"": [[0, 1], [2, 3]]}),
        (MATRIX, ["_0_0", "_1_0", "[0][1]", " (1, 1)"], {"": [[0, 2], [1, 3]]}),
        (spaces.Discrete(3), [""], {"": 0}),
        (spaces.MultiDiscrete([2, 3]), ["_01", "_00"], {"": [1, 0]}),
        (spaces.Tuple([LINE, spaces.MultiBinary(1)]), [".0", ".1_0"], {".0": [0], ".1": [1]}),
        (spaces.Dict({"a": TWINS}), [".a.x", ".a.X"], {".a.x": 0, ".a.X": 1}),
    ],
)
def test_every_kind_of_observation_has_its_columns(space, suffixes, expected, load):
    text = simple([f"observation{suffix}" for suffix in suffixes], range(len(suffixes)))
    loaded = load(text, space, spaces.Discrete(2), newline="")
    assert {key: loaded[f"next_observation{key}"][0] for key in expected} == expected


@pytest.mark.parametrize("chunk", [1, 1000])
@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (",", ["1.234", "5"], [1.234, 5]),
        (";", ["1.234", "0.123"], [1.234, 0.123]),
        (";", ["1,234", "0,5"], [1.234, 0.5]),
        (";", ["1,234", "1.000.000"], [1.234, 1e6]),
        (";", ["1.234", "2.000,5", "-3,125"], [1234, 2000.5, -3.125]),
        (",", ["-1,234", "2,000.5", "3.125"], [-1234, 2000.5, 3.125]),
        (";", ["0,5", "0.25"], r"'0.25' in line 3, column 'observation' lacks the decimal mark ','"),
        (",", ["5", "1,234"], "'1,234' in line 3, column 'observation' is ambiguous"),
        (",", ["1,234", "0.5"], "ambiguous"),
        (";", ["1,234", "5"], "ambiguous"),
        (";", ["1.234", "5"], "ambiguous"),
        (";", ["1.234", "0,5"], "ambiguous"),
        (";", ["1,234", "0,5", "0.5"], "line 4.*lacks the decimal mark"),
        (";", ["0.123456", "1.234.567"], "'1.234.567' in line 3.*lacks the decimal mark '.'"),
        (";", ["1 234,567", "5"], [1234.567, 5]),
        (";", ["01.05.2024"], "not a number"),
        (";", ["50%"], "not a number"),
    ],
)
def test_a_mark_before_three_digits_is_settled_by_the_whole_file(
    delimiter, cells, expected, chunk, load, monkeypatch
):
    monkeypatch.setattr(_table, "_BLOCK_CHARACTERS", chunk)
    text = simple(["observation"], *([cell] for cell in cells), delimiter=delimiter)
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            load(text, LINE, newline="")
    else:
        assert load(text, LINE, newline="")["observation"] == [[value] for value in expected]


@pytest.mark.parametrize("chunk", [1, 1000])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1e-07", "n/a", "'n/a' in line 8, column 'Observation.état_1' is not a number"),
        ("1e-07", "", "line 8, column 'Observation.état_1' is empty"),
        ("1e-07", "NaN", "not finite in line 8, column 'Observation.état_1'"),
        (",1500,", ",1e999,", "not finite in line 8, column 'Next_Observation.état_0'"),
        (",3,976", ",0,976", "does not fit Discrete.*line 8, column 'Observation.mode'"),
        (",3,976", ",1.5,976", "does not fit Discrete.*line 8"),
        (",976", ",2001", "outside the action space.*line 8, column 'action_0': 2001"),
        ("0.25", "true", "'true' in line 8, column 'reward'"),
        ("0.25", "1e39", "too large for float32 in line 8"),
        ("true,false", "2,false", "neither true nor false in line 8, column 'terminated'"),
        ("0.25", "0,25", "Line 8 has 12 cells, but the header names 11. A decimal comma"),
        (",true,false,", "", "Line 8 ends before column 'terminated'"),
        ("true,false,", 'true,false,"open', "line 8 has a stray quote"),
    ],
)
def test_a_bad_row_is_named_by_its_line_and_column(old, new, message, chunk, load, monkeypatch):
    monkeypatch.setattr(_table, "_BLOCK_CHARACTERS", chunk)
    text = "Title\n\n" + columns(after=[",note", ',"two\nlines"', ",\n", ","])
    text = text.replace("next_", "Next_").replace("observation", "Observation")
    with pytest.raises(UsageError, match=message):
        load(text.replace(old, new))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEAD, "no rows below the header in line 1"),
        (BODY, "No header.*observation.état_0.*begins with '101325.5"),
        ("\x01\x02\x03\x04", "Save it as CSV"),
        ("Reward, by day\n" + CLEAN.replace("truncated", "done"), "line 2 lacks truncated.*'done'"),
        (CLEAN.replace("état_0", "état_2"), "lacks observation.état_0, next_.*from _0"),
        (columns(after=[",reward", *[",1"] * 3]), "reward twice, in columns 5 and 11"),
        (columns(after=[",observation.état_2", *[",1"] * 3]), "another env"),
        (columns(after=[",seconds", ",1", "", ",3"]), "Line 3 ends before column 'seconds'"),
        (columns(after=[",note", ',"open', ",", ',"open']), "line 2 has a stray quote"),
        (columns(after=[",note", ', "a, b"', ",", ","]), "Line 2 has 12 cells"),
        ("sep=~\n" + table(delimiter="~"), "No header.*begins with 'sep=~'"),
        (CLEAN.replace(",-", ",'-"), "'-0.5\" in line 2, column 'next_observation.état_1' is not a number"),
        (
            f"{HEAD}\nPa,1/s,-,N,,Pa,1/s,-,,\n{BODY}",
            "'-' in line 2, column 'observation.mode' is not a number. Correct it, or delete the row",
        ),
        (f"```csv\n{CLEAN}```\n", "Line 6 ends before column.*begins with '```'"),
        ("\0\0".join(CLEAN), "Save it as CSV in UTF-8"),
        (columns(before=["day,", "1,", "2,", "Total,"]), "Line 4 is a row of 'Total'"),
        (columns(after=[",", ",", ",5", ","]), "Line 3 has 11 cells"),
        (f"{HEAD}\n{'NaN,' * 9}NaN\n{BODY}", "not finite in line 2"),
        (SAME["numbered"].replace("false,true", "false,"), "line 3, column 'truncated' is empty"),
        (f"{HEAD},{BODY}", "line 1 has numbers among its names"),
        ("x" * (2 << 20), "Line 1 is over 1,048,576 characters"),
        ("," * 20_000, "over 16,384 columns"),
        ("\n" * 1000 + CLEAN, "first 1,000 lines"),
        (
            columns(after=[",note", ',"' + "x\n" * 1000 + '"', ",", ","]),
            "line 2 has a stray quote or a huge cell",
        ),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_a_bad_file_is_named_with_the_cause(text, message, load):
    with pytest.raises(UsageError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("space", "suffixes", "value", "message"),
    [
        (TWINS, [".X"], 1, r"lacks observation\.x"),
        (spaces.Dict({"q": MATRIX, "q_1": LINE}), [f".q_{i}" for i in range(4)], 1, "another field's"),
        (spaces.MultiBinary(1), [""], 2, "does not fit MultiBinary"),
        (spaces.Box(0, 2**62, (), np.int64), [""], 2**53 + 1, "more digits"),
        (spaces.Box(0, 255, (84, 84, 4), np.uint8), [""], 1, "Use an .npz file"),
    ],
)
def test_what_a_space_cannot_take_from_a_table_is_refused(space, suffixes, value, message, load):
    with pytest.raises(UsageError, match=message):
        load(simple([f"observation{suffix}" for suffix in suffixes], [value] * len(suffixes)), space)


def test_a_file_too_large_for_the_limit_or_for_memory_is_refused(load, monkeypatch):
    monkeypatch.setattr(_csv, "memory_limit", lambda: 600)
    with pytest.raises(UsageError, match="a third of this machine's memory"):
        load(CLEAN)
    monkeypatch.setattr(_csv, "_MOST_BYTES", 100)
    with pytest.raises(UsageError, match="the limit for a CSV log"):
        load(CLEAN)


def test_other_sources_are_refused_with_the_fix(load, tmp_path):
    with pytest.raises(UsageError, match="Save the log as CSV"):
        load(CLEAN, name="log.xlsx")
    buffer = ReplayBuffer(8, PLANT, VALVE)
    with pytest.raises(MissingFileError, match=r"absent\.csv"):
        buffer.prefill(tmp_path / "absent.csv")
    with pytest.raises(UsageError, match=r"must be a dict of arrays.*but is a list"):
        buffer.prefill([1])


def test_an_unnamed_index_column_is_named_as_the_cause(load):
    head, *lines = CLEAN.splitlines()
    with pytest.raises(UsageError, match="unnamed index column"):
        load("\n".join([head, *(f"{number},{line}" for number, line in enumerate(lines, 1))]))


def test_pyarrow_is_imported_only_for_a_csv_and_still_reads_after_a_fork(tmp_path):
    (tmp_path / "log.csv").write_text("action,reward\n1,2\n")
    code = """if True:
        import multiprocessing, pathlib, sys
        from tf2rl_offpolicy.replay._csv import read_csv
        def read():
            assert read_csv(pathlib.Path(sys.argv[1]), {"reward": ()})[0]["reward"] == 2
        assert "pyarrow" not in sys.modules
        read()
        child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
        child.start()
        child.join(30)
        assert child.exitcode == 0
    """
    subprocess.run([sys.executable, "-c", code, tmp_path / "log.csv"], check=True)
