"""Reading what ``Monitor`` has written."""

from __future__ import annotations

import json
from typing import Any

from tf2rl_offpolicy._errors import UsageError, import_extra
from tf2rl_offpolicy.state._files import PathLike, local
from tf2rl_offpolicy.state._text import open_text


class LoadMonitorResultsError(UsageError):
    """A folder has no monitor file, or one that cannot be read."""


def get_monitor_files(path: PathLike) -> list[str]:
    """The monitor files in a folder."""
    return sorted(map(str, local(path).glob("*monitor.csv")))


def load_results(path: PathLike) -> Any:
    """The episodes of all monitor files in a folder as one pandas table, in the order in which they ended.

    ``r`` is the return, ``l`` the length, and ``t`` the seconds since the first monitor started.
    """
    pandas = import_extra("pandas", "plot", "load_results")
    tables, starts = [], []
    for name in get_monitor_files(path):
        with open_text(local(name)) as file:
            try:
                starts.append(float(json.loads(file.readline().removeprefix("#"))["t_start"]))
                tables.append(pandas.read_csv(file).astype({"r": float, "l": int, "t": float}))
            except (ValueError, KeyError, TypeError) as error:
                raise LoadMonitorResultsError(f"{name} is not as a Monitor wrote it: {error}") from error
    if not tables:
        raise LoadMonitorResultsError(f"There is no file that ends in monitor.csv in {path}.")
    for table, start in zip(tables, starts, strict=True):
        table["t"] += start - min(starts)
    joined = pandas.concat([table for table in tables if len(table)] or tables[:1])
    return joined.sort_values("t", kind="stable").reset_index()
