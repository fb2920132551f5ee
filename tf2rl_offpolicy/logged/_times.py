"""A column of times as seconds. Only their differences matter, since all that they decide is where the gaps are."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from dateutil import parser
from pyarrow import compute

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.logged._tables import Column

LONGEST_STEP = 1.5  # Times the usual step. A longer one is a gap.

_DAY = 86_400
_BLOCK = 1 << 18  # Rows that are taken apart at a time.
_MOST_DATES = 100_000
# The date is left as one piece for dateutil, which so has to read each day only once.
_DATE_AND_TIME = (
    r"(?i)^(?P<date>.*?)(?:(?:^|[ T_,]+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" *(?:(?P<half>[ap])\.?m\.?)? *(?:[a-z]{1,5} *)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?)?$"
)
_WITHOUT_SEPARATORS = r"^(\d{4})(\d\d)(\d\d)[T _]?(\d\d)(\d\d)(\d\d)"
# The orders that a date may have, as dateutil's arguments.
_ORDERS: tuple[dict[str, bool], ...] = ({}, {"dayfirst": True}, {"yearfirst": True})


def seconds_of(name: str, column: Column, steps: Callable[[Array], Array]) -> Array:
    """NaN for a cell that is no time. ``steps`` gives the differences between the rows that follow each other."""
    texts = column.texts
    if column.is_time or texts.null_count * 2 >= len(texts):
        numbers = np.where(np.isfinite(column.numbers), column.numbers, np.nan)
        if column.is_time or (texts := _as_dates(numbers)) is None:
            return numbers
    dates, codes, clock = _taken_apart(texts)
    if len(dates) > _MOST_DATES:
        raise UsageError(
            f"The column {name!r} has cells such as {dates[0]!r}. Write times as 2024-12-31 23:59:00."
        )
    readings: dict[bytes, Array] = {}
    for order in _ORDERS:
        days = np.array([*(_day(date, order) for date in dates), np.nan])
        readings.setdefault(days.tobytes(), days)
    if "" in dates and len(dates) > 1:  # Among dates, a time alone is a bad cell.
        clock[codes == dates.index("")] = np.nan
    return _likeliest(name, dates, [days[codes] * _DAY + clock for days in readings.values()], steps)


def _as_dates(numbers: Array) -> Any:
    """Numbers such as 20241231 or 202412312359 as text. None if they are no such dates."""
    known = numbers[~np.isnan(numbers)]
    for scale in (1, 10**4, 10**6):
        days = known // scale
        if len(known) and ((days >= 19700101) & (days < 21000101) & (known % 1 == 0)).all():
            if not ((days // 100 % 100 <= 12) & (days % 100 >= 1) & (days % 100 <= 31)).all():
                return None
            return pa.array(numbers * (10**6 // scale), from_pandas=True).cast(pa.int64()).cast(pa.string())
    return None


def _taken_apart(texts: Any) -> tuple[list[str], Array, Array]:
    """The different dates, each row's index among them or −1, and its seconds since that date's midnight."""
    dates: dict[str, int] = {}
    codes, clock = np.empty(len(texts), np.int32), np.empty(len(texts))
    for start in range(0, len(texts), _BLOCK):
        block = texts[start : start + _BLOCK]
        block = block.combine_chunks() if isinstance(block, pa.ChunkedArray) else block
        block = compute.replace_substring_regex(block, _WITHOUT_SEPARATORS, r"\1-\2-\3 \4:\5:\6")
        found = compute.extract_regex(compute.if_else(compute.equal(block, ""), None, block), _DATE_AND_TIME)
        parts = dict(zip((field.name for field in found.type), found.flatten(), strict=True))
        encoded = parts["date"].dictionary_encode()
        known = np.array(
            [*(dates.setdefault(each, len(dates)) for each in encoded.dictionary.to_pylist()), -1]
        )
        codes[start : start + _BLOCK] = known[np.asarray(encoded.indices.fill_null(-1))]
        clock[start : start + _BLOCK] = _clock(parts)
    return list(dates), codes, clock


def _clock(parts: dict[str, Any]) -> Array:
    def number(name: str) -> Array:
        text = compute.replace_substring(parts[name].fill_null(""), ",", ".")
        return np.asarray(compute.if_else(compute.equal(text, ""), "0", text).cast(pa.float64()))

    def equals(name: str, text: str) -> Array:
        return np.asarray(compute.equal(compute.ascii_lower(parts[name].fill_null("")), text))

    hour, minute, second = number("hour"), number("minute"), number("second")
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "p"))
    zone = np.where(equals("sign", "-"), -1, 1) * (60 * number("zone_hour") + number("zone_minute"))
    return np.where((minute < 60) & (second < 61), 60 * (60 * hour + minute - zone) + second, np.nan)


def _day(date: str, order: dict[str, bool]) -> float:
    """The number of the day, or NaN."""
    if not date:
        return 0
    if ":" in date or not re.search(r"\d\D+\d|\d{8}|[a-z]{3}\W*\d", date, re.IGNORECASE):
        return np.nan
    try:
        # A date that begins with a whole year has only one order. The default year has a 29th of February.
        options: Any = {} if re.match(r"\d{4}", date) else order
        found = parser.parse(date, default=datetime.datetime(2000, 1, 1), ignoretz=True, **options)
    except (ValueError, OverflowError):
        return np.nan
    return float(found.toordinal()) if found.time() == datetime.time() else np.nan


def _likeliest(name: str, dates: list[str], readings: list[Array], steps: Callable[[Array], Array]) -> Array:
    """The reading in which time runs most evenly. In the wrong one, each midnight is a leap of a month or a year."""
    outcomes = []
    for seconds in readings:
        between = steps(seconds)
        is_gap = between > LONGEST_STEP * usual_step(between)
        outcomes.append(((np.isnan(seconds).sum(), (between <= 0).sum(), is_gap.sum()), is_gap))
    best = min(range(len(readings)), key=lambda i: outcomes[i][0])
    faults, gaps = outcomes[best]
    if not faults[1] and any(each == faults and not np.array_equal(other, gaps) for each, other in outcomes):
        raise UsageError(
            f"The dates in the column {name!r}, such as {dates[0]!r}, may have the day or the month first, and the "
            "gaps depend on which. Write them as 2024-12-31."
        )
    return readings[best]


def usual_step(between: Array) -> float:
    """The median of the steps forwards, or the shorter of the two in the middle."""
    forwards = between[between > 0]
    return float(np.quantile(forwards, 0.5, method="lower")) if len(forwards) else np.inf
