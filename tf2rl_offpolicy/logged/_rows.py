"""Which rows of a table follow each other: episodes, the order of time, and gaps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.logged import _times
from tf2rl_offpolicy.logged._cells import distinct_texts
from tf2rl_offpolicy.logged._tables import Table


class Sequence(NamedTuple):
    """The arrays have an entry for each row, in ``order``."""

    order: Array  # The table's rows, episode by episode.
    begins: Array  # Whether a row is the first of its episode, or the first after a gap.
    bad: dict[str, Array]  # By column: whether a row's time or episode is a bad cell.
    gaps: int
    step: float | None  # The usual one, in seconds or in the time column's own unit.
    short_steps: int  # Those of less than half of that.
    has_dates: bool  # Whether the times are dates or times of day, and not plain numbers.


def sequence_of(table: Table, episode: str | None, time: str | None) -> Sequence:
    order, episodes, bad = np.arange(table.rows), np.zeros(table.rows, np.int32), {}
    if episode:
        order, episodes, bad[episode] = _by_episode(table, episode, may_mix=bool(time))
    begins = np.append(True, episodes[1:] != episodes[:-1])
    if not time:
        return Sequence(order, begins, bad, 0, None, 0, False)

    def pairs(seconds: Array) -> tuple[Array, Array]:
        """The positions in ``order`` of the rows with a time that follow each other in an episode."""
        known = np.flatnonzero(~np.isnan(seconds[order]))
        together = episodes[known[1:]] == episodes[known[:-1]]
        return known[:-1][together], known[1:][together]

    def steps(seconds: Array) -> Array:
        earlier, later = pairs(seconds)
        return seconds[order[later]] - seconds[order[earlier]]

    column = table.columns[time]
    seconds = _times.seconds_of(time, column, steps)
    bad[time] = np.isnan(seconds[order])
    if bad[time].all():
        raise UsageError(
            f"The column {time!r} holds no times: its first cell is {column.shown(0)}. Write times as "
            "2024-12-31 23:59:00, or as numbers."
        )
    (earlier, later), between = pairs(seconds), steps(seconds)
    if (wrong := between <= 0).any():
        first = int(wrong.argmax())
        raise _out_of_order(table, time, order[earlier[first]], order[later[first]], between, between[first])
    step = _times.usual_step(between)
    after_gaps = later[(between > _times.LONGEST_STEP * step * (later - earlier))]
    begins[after_gaps] = True
    has_dates = column.is_time or not np.array_equal(
        seconds[~np.isnan(seconds)], column.numbers[~np.isnan(seconds)]
    )
    return Sequence(order, begins, bad, len(after_gaps), step, int((between < step / 2).sum()), has_dates)


def _by_episode(table: Table, name: str, may_mix: bool) -> tuple[Array, Array, Array]:
    """The order of the rows; and in that order the number of each one's episode, and whether its cell is bad."""
    texts, codes = distinct_texts(table.columns[name])
    is_bad = (codes < 0) | (codes == (texts.index("") if "" in texts else -1))
    # A bad row stays in its place, with the episode of the last good one.
    codes = codes[np.maximum.accumulate(np.where(is_bad, 0, np.arange(table.rows)))]
    if not may_mix and (back := codes[1:] < codes[:-1]).any():  # Codes count up in order of first appearance.
        row = int(back.argmax()) + 1
        raise UsageError(
            f"The episode {texts[codes[row]]!r} comes back in {table.place(row)}, after another. Keep the rows of "
            "an episode together, or name the time column too."
        )
    order = np.argsort(codes, kind="stable")
    return order, codes[order], is_bad[order]


def _out_of_order(
    table: Table, time: str, earlier: int, later: int, between: Array, step: float
) -> UsageError:
    before, now = (table.columns[time].shown(row) for row in (earlier, later))
    problem = f"repeats the time {now}" if step == 0 else f"goes back in time, from {before} to {now}"
    if (between < 0).mean() > 0.5:
        advice = "The newest row seems to come first. Sort the rows from old to new."
    elif step == 0:
        advice = (
            "Delete repeated rows, or save finer times. For several units, name their column in episode=."
        )
    else:
        advice = "Sort the rows by time. If the clocks went back, save the times in UTC or with their offset."
    count = int((between <= 0).sum())
    return UsageError(
        f"The column {time!r} {problem} in {table.place(later)}; {count:,} of its steps do not go forwards. {advice}"
    )
