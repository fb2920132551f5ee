"""A CSV log of transitions as arrays."""

from __future__ import annotations

import array
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.replay._csv_header import Shapes, find_header, loose
from tf2rl_offpolicy.state._memory import memory_limit
from tf2rl_offpolicy.state._table import Columns

Place = Callable[[str, int, int], str]  # Where a field's row and flat component are, for a message.

_MOST_BYTES = 2 << 30


def read_csv(path: Path, shapes: Shapes, optional: Sequence[str] = ()) -> tuple[dict[str, Array], Place]:
    """The fields that ``shapes`` names, in float64 and of shape (rows, *shape), and the places of their cells.

    ``optional`` names fields of one number, which are read if the file has them.
    """
    if path.stat().st_size > _MOST_BYTES:
        raise UsageError(
            f"It is over {_MOST_BYTES >> 30} GiB, the limit for a CSV log. Split it, or use an .npz file."
        )
    header, indices = find_header(path, shapes)
    if present := [name for name in optional if loose(name) in map(loose, header.names)]:
        shapes = {**shapes, **dict.fromkeys(present, ())}
        header, indices = find_header(path, shapes)
    sizes = [math.prod(shape) for shape in shapes.values()]
    starts = dict(zip(shapes, itertools.accumulate([0, *sizes]), strict=False))  # Positions among `indices`.
    truth_values = [index for position, index in enumerate(indices) if position != starts.get("reward")]
    columns = Columns(path, header, indices, truth_values)
    # These grow in place. Each field has memory of its own, which is freed as soon as the field is converted.
    values, lines = {name: array.array("d") for name in shapes}, array.array("I")
    most_rows = memory_limit() / 3 / (8 * len(indices))  # Checks and replay need room for copies.
    for block, block_lines in columns.blocks():
        for name, shape in shapes.items():
            values[name].frombytes(block[:, starts[name] : starts[name] + math.prod(shape)].tobytes())
        lines.extend(block_lines)
        if len(lines) > most_rows:
            raise UsageError(
                f"By line {lines[-1]:,} its numbers fill a third of this machine's memory. Split it."
            )
    if not lines:
        raise UsageError(f"There are no rows below the header in line {header.line}.")
    fields = {name: np.frombuffer(values[name]).reshape(len(lines), *shape) for name, shape in shapes.items()}
    return fields, lambda name, row, part: columns.place(lines[row], starts[name] + part)
