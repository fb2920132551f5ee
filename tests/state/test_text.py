import csv
import io
from pathlib import Path

import numpy as np
import pytest

from tf2rl_offpolicy.state._text import csv_lines, open_text


def cells(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.mark.parametrize("value", ["=1+1", "  @A1", "\n-2", "\tx", "＝1", "-1", Path("=a"), np.str_("+b")])
def test_text_that_could_be_a_formula_stays_text(value):
    assert cells(csv_lines([[value, 1]])) == [[f"'{value}", "1"]]


def test_numbers_and_harmless_text_are_written_as_they_are():
    row = [-1, -0.5, np.float32(-2), np.array(-3), None, "a-b", "a\r=1", 'a,"=1']
    assert cells(csv_lines([row])) == [["-1", "-0.5", "-2.0", "-3", "", "a-b", "a\r=1", 'a,"=1']]
    assert csv_lines([["-1", "'=1"]], escape=False) == "-1,'=1\n"


def test_a_windows_character_far_into_a_file_is_read(tmp_path):
    (tmp_path / "log").write_text("0\n" * 50_000 + "20 °C – été", "cp1252")
    with open_text(tmp_path / "log") as file:
        assert file.readlines()[-1] == "20 °C – été"
