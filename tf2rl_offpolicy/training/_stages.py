"""What a call to train does about the checkpoint in its folder.

A script may train one run in several calls, its *stages*. A checkpoint lists the stages before its own. So when the
script is killed and run again, it passes over those, resumes the one that was under way, and then goes on.
"""

from __future__ import annotations

import dataclasses
import enum
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.state._checkpoints import Checkpoints
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._run import Run


class Course(enum.Enum):
    BEGIN = "there is no checkpoint"
    RESUME = "the model takes the checkpoint's state"
    PASS = "this stage had finished before the checkpoint"
    GO_ON = "the model has come as far as the checkpoint, and trains on as it is"


class Decision(NamedTuple):
    course: Course
    end: int  # The step to train to.
    expected: Mapping[str, Any] = {}  # The identity that this call must have, as far as both know a name.
    stage: int = 0  # With PASS: its number.
    is_new_stage: bool = False
    objection: str | None = None  # A difference from the saved run, beside those in the identity.


class Mark(NamedTuple):
    """Numbers that change if a run trains, or is given weights or transitions."""

    steps: int
    updates: int
    transitions: int
    checksums: list[int]

    @classmethod
    def of(cls, run: Run) -> Mark:
        checksums = [zlib.crc32(value.tobytes()) for value in run.algorithm.get_parameters().values()]
        return cls(run.clock.steps, run.clock.updates, run.replay.buffer.added, checksums)


@dataclasses.dataclass
class Bookmark:
    """Where one model stands with one folder."""

    folder: Checkpoints
    file: Path | None = None  # The newest checkpoint, when the model last wrote or read there.
    mark: Mark | None = None  # Of the model, as that call left it.
    # Steps by which the model is ahead of the script: in a stage that was broken off, or after passing over one.
    lead: int = 0
    passed: int = 0  # The number of stages that the script has passed over, until it comes to the last.

    def note(self, run: Run) -> None:
        self.mark = Mark.of(run)


def identity_of(stages: list[State], number: int) -> State:
    """Each stage lists only how it differs from the first."""
    return {**stages[0]["identity"], **stages[number]["identity"]}


def with_last_stage(saved: State, reached: int, settings: State) -> list[State]:
    """The stages before the one that follows ``saved``. ``settings`` are those that callbacks had changed."""
    stages, identity = saved["stages"], saved["identity"]
    if stages:
        identity = {
            name: value for name, value in identity.items() if stages[0]["identity"].get(name) != value
        }
    end = saved["notes"]["first_step"] + saved["total"]
    return [*stages, {"end": end, "reached": reached, "identity": identity, "settings": settings}]


def decide(
    found: tuple[State, Path] | None, total: int, counts_on: bool, mark: Mark, bookmark: Bookmark
) -> Decision:
    """``found`` is the newest checkpoint, and ``mark`` the model's. With ``counts_on``, ``total`` counts from there."""
    steps = mark.steps
    if found is None:
        return Decision(Course.BEGIN, total + (steps if counts_on else 0))
    saved, file = found
    first, clock = saved["notes"]["first_step"], saved["learner"]["clock"]
    saved_end = first + saved["total"]
    is_known = file == bookmark.file
    is_passing = is_known and bookmark.passed > 0
    is_own = is_known and not is_passing
    has_changed = is_own and bookmark.mark != mark
    position = steps - bookmark.lead if is_known and not has_changed else steps
    end = total + (max(position, first) if counts_on else first)

    if not is_own:
        for number in range(bookmark.passed if is_passing else 0, len(saved["stages"])):
            if saved["stages"][number]["end"] == end:
                return Decision(Course.PASS, end, identity_of(saved["stages"], number), number)
    expected = {} if is_own else saved["identity"]
    if counts_on and not is_passing:
        is_past = steps > clock["steps"] or (steps == clock["steps"] and end != saved_end)
        if (has_changed or end != saved_end) if is_own else is_past:
            return Decision(Course.GO_ON, steps + total, expected, is_new_stage=steps + total != saved_end)
    if end < saved_end:
        shorter = f"total steps: was {saved['total']}, is now {end - first} (it may only grow)"
        return Decision(Course.RESUME, end, saved["identity"], objection=shorter)
    is_longer = is_own and end > saved_end and clock["steps"] >= saved_end
    if has_changed and steps >= clock["steps"]:
        return Decision(Course.GO_ON, end, is_new_stage=is_longer)
    if has_changed or (not is_known and mark.updates > clock["updates"] + saved["learner"]["due"]):
        raise UsageError(
            f"This model has trained beyond the checkpoint in {file.parent}, so resuming would throw that work "
            "away. Choose another folder to train on, or make a new model to resume."
        )
    return Decision(Course.RESUME, end, saved["identity"], is_new_stage=is_longer)
