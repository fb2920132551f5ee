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


@pytest.mark.parametrize(
    "text", ["é", "a: €\n", "x: ±½§\n", "t;°C;µm²\n1;2\xa0000,5\n", "# “Größe” – Maß\n", ""]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_what_notepad_and_excel_save_is_read_however_short(text, encoding, tmp_path):
    (tmp_path / "log").write_text(text, encoding, newline="\r\n")
    with open_text(tmp_path / "log") as file:
        assert file.read() == text


def test_notepads_big_endian_utf16_is_read(tmp_path):
    (tmp_path / "log").write_text("\ufeffété", "utf-16-be")
    with open_text(tmp_path / "log") as file:
        assert file.read() == "été"


@pytest.mark.parametrize("shift", range(3))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_long_file_is_read_wherever_its_sample_ends(shift, encoding, tmp_path):
    text = "x" * shift + "温度,1\n" * 200_000
    (tmp_path / "log").write_text(text, encoding)
    with open_text(tmp_path / "log") as file:
        assert file.readline() == "x" * shift + "温度,1\n"


def test_another_code_page_spoils_only_its_own_characters(tmp_path):
    (tmp_path / "log").write_text("、温度,1.5", "shift_jis")
    with open_text(tmp_path / "log") as file:
        assert file.read().endswith(",1.5")
