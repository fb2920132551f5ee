"""Each spelling of a time gives the same gaps."""

import datetime

import pytest

from tf2rl_offpolicy import UsageError, read_log

# Every six hours over the end of a month, with one row missing.
TIMES = [datetime.datetime(2024, 1, 30, 6) + datetime.timedelta(hours=6 * i) for i in range(16) if i != 10]


def ends_of(times):
    table = {"t": times, "x": [i + 0.5 for i in range(len(times))]}
    log = read_log(table, observation="x", action="x", reward="x", time="t", verbose=0)
    return [int(each) for each in log["next_observation"][log["truncated"]]]


@pytest.mark.parametrize(
    "form",
    [
        *(
            "%Y-%m-%d %H:%M:%S",
            "%Y-%m-%dT%H:%M:%S.%fZ",
            "%Y-%m-%dT%H:%M+01:00",
            "%Y/%m/%d %H:%M",
            "%Y%m%dT%H%M%S",
        ),
        *(
            "%d.%m.%Y %H:%M",
            "%d/%m/%Y %H:%M:%S",
            "%m/%d/%Y %I:%M %p",
            "%d.%m.%y %H:%M:%S,000",
            "%m/%d/%y %H:%M",
        ),
        *(
            "%d-%b-%y %H:%M:%S",
            "%b %d, %Y %I:%M:%S %p",
            "%a, %d %b %Y %H:%M:%S GMT",
            "%Y%m%d%H%M",
            "%Y%m%d%H%M%S",
        ),
    ],
)
def test_a_spelling(form):
    assert ends_of([time.strftime(form) for time in TIMES]) == [9, 14]


@pytest.mark.parametrize("unit", [1, 1000, 1 / 86_400], ids=["seconds", "milliseconds", "spreadsheet days"])
def test_plain_numbers(unit):
    assert ends_of([unit * time.replace(tzinfo=datetime.UTC).timestamp() for time in TIMES]) == [9, 14]


def test_a_change_of_the_clocks_is_no_gap_if_the_offset_shows_it():
    autumn = ["01:30+02:00", "02:00+02:00", "02:30+02:00", "02:00+01:00", "02:30+01:00"]
    assert ends_of([f"2024-10-27T{each}" for each in autumn]) == [4]
    with pytest.raises(UsageError, match="If the clocks went back"):
        ends_of([f"2024-10-27T{each[:5]}" for each in autumn])


def test_a_clock_that_jitters_makes_no_gap():
    assert ends_of([0, 61, 119, 182, 240, 360, 421]) == [4, 6]
