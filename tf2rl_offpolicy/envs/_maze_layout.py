"""The walls of a maze: read from text or a file, or generated from a seed."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tf2rl_offpolicy._errors import MissingFileError, UsageError
from tf2rl_offpolicy.state._text import open_text

Cell = tuple[int, int]
Wall = tuple[float, float, float, float]  # The least x and y, then the greatest.

_LETTERS = ".EN+"  # Bit 0 of a letter's index opens a cell to x + 1, and bit 1 to y + 1.
_LEGEND = "Each row is one y, with E (open to x+1), N (open to y+1), + (both) or . (neither) for each x."
_SIDE = 10
_SHORTEST_PATH = 22


class Layout:
    def __init__(self, text: str, source: str = "The layout") -> None:
        rows = [row for line in text.lstrip("\ufeff").upper().splitlines() if (row := "".join(line.split()))]
        if not rows:
            raise UsageError(f"{source} is empty. {_LEGEND}")
        self.text = "\n".join(rows)
        self.width, self.height = len(rows[0]), len(rows)
        self.last = (self.width - 1, self.height - 1)
        self.east: set[Cell] = set()  # The cells that are open to x + 1.
        self.north: set[Cell] = set()  # The cells that are open to y + 1.
        for y, row in enumerate(rows):
            for x, letter in enumerate(row):
                if letter not in _LETTERS:
                    raise UsageError(f"{source} has {letter!r} at x={x}, y={y}. {_LEGEND}")
                if letter in "E+":
                    self.east.add((x, y))
                if letter in "N+":
                    self.north.add((x, y))
            if len(row) != self.width:
                raise UsageError(
                    f"{source} has {len(row)} cells at y={y}, but {self.width} at y=0. {_LEGEND}"
                )
        outward = [(x, y) for x, y in self.east if x == self.width - 1]
        outward += [(x, y) for x, y in self.north if y == self.height - 1]
        if outward:
            x, y = min(outward)
            raise UsageError(
                f"{source} opens the outer wall at x={x}, y={y}. {_LEGEND} The first row is y=0."
            )
        if self.last not in self.distances():
            raise UsageError(f"{source} has no path from (0, 0) to {self.last}. {_LEGEND}")

    def distances(self) -> dict[Cell, int]:
        """The fewest moves from (0, 0) to each cell that can be reached."""
        found, queue = {(0, 0): 0}, collections.deque([(0, 0)])
        while queue:
            x, y = cell = queue.popleft()
            for other, is_open in (
                ((x + 1, y), cell in self.east),
                ((x, y + 1), cell in self.north),
                ((x - 1, y), (x - 1, y) in self.east),
                ((x, y - 1), (x, y - 1) in self.north),
            ):
                if is_open and other not in found:
                    found[other] = found[cell] + 1
                    queue.append(other)
        return found

    def walls(self) -> Iterator[Wall]:
        for x in range(-1, self.width):
            for y in range(-1, self.height):
                if y >= 0 and (x, y) not in self.east:
                    yield x + 0.5, y - 0.5, x + 0.5, y + 0.5
                if x >= 0 and (x, y) not in self.north:
                    yield x - 0.5, y + 0.5, x + 0.5, y + 0.5


def read_layout(layout: str | os.PathLike[str]) -> Layout:
    """``layout`` is the text if it has several lines or nothing but a layout's letters, and else a path."""
    if isinstance(layout, str) and (
        len(layout.strip().splitlines()) > 1 or set(layout.strip()) <= set(_LETTERS + " ")
    ):
        return Layout(layout)
    path = Path(layout).expanduser()
    if not path.is_file():
        raise MissingFileError(
            f"There is no layout file {str(path)!r}. Pass a file's path, or the text. {_LEGEND}"
        )
    with open_text(path) as file:
        return Layout(file.read(), f"The layout {str(path)!r}")


def generate_layout(seed: int) -> Layout:
    """A random spanning tree of the grid (Kruskal's method), drawn again until its corners are far enough apart."""
    rng = np.random.default_rng(seed)
    cells = np.arange(_SIDE * _SIDE).reshape(_SIDE, _SIDE)
    doors = [(cell, cell + 1, 1) for cell in cells[:, :-1].flat] + [
        (cell, cell + _SIDE, 2) for cell in cells[:-1].flat
    ]
    while True:
        region, bits = cells.flatten(), np.zeros_like(cells)
        for index in np.argsort(rng.random(len(doors)), kind="stable"):
            one, other, bit = doors[index]
            if region[one] != region[other]:
                region[region == region[other]] = region[one]
                bits.flat[one] += bit
        layout = Layout("\n".join("".join(_LETTERS[each] for each in row) for row in bits))
        if layout.distances()[layout.last] >= _SHORTEST_PATH:
            return layout
