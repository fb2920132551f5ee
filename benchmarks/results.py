"""Finished runs, kept in a file so that a benchmark can be stopped and started again."""

import json
from pathlib import Path

OUT = Path(__file__).parent / "out"

# Every run is scored from the same 100 start states. No training env has these seeds.
EPISODES, FIRST_EVALUATION_SEED = 100, 10_000


class Results:
    """One line of JSON for each run, which has a ``name`` and a ``seed``."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()

    def get(self, name, seed, run):
        """The kept row, or else the one that ``run(name, seed)`` makes now."""
        for row in map(json.loads, self.path.read_text().splitlines()):
            if (row["name"], row["seed"]) == (name, seed):
                return row
        row = {"name": name, "seed": seed, **run(name, seed)}
        with self.path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        return row
