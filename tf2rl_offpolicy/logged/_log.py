"""The result of ``read_log``."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from tf2rl_offpolicy._spaces import Array, Space


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Log(Mapping[str, Array]):
    """Logged transitions in the plant's own units. It is a mapping of the fields that ``prefill`` takes.

    ``print(log)`` says what was read.

    Attributes:
        fields: The arrays, which fit ``observation_space`` and ``action_space``.
        columns: The table's columns behind each part of the observation and the action.
        categories: By column, the names that the numbers 0, 1, 2, ... stand for.
        counts: Of rows, transitions, episodes, gaps, bad_rows and bad_cells.
        report: What was read, as text.
    """

    fields: dict[str, Array]
    observation_space: Space
    action_space: Space
    columns: dict[str, list[str]]
    categories: dict[str, list[str]]
    counts: dict[str, int]
    report: str

    def __getitem__(self, name: str) -> Array:
        return self.fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def __len__(self) -> int:
        """The number of fields, as for a dict. ``counts["transitions"]`` is the length of each."""
        return len(self.fields)

    def __repr__(self) -> str:
        return self.report

    def about(self) -> dict[str, Any]:
        """What a client of the served policy needs to know."""
        return {"columns": self.columns, "categories": self.categories}
