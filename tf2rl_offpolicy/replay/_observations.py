"""Stored observations, each held once. Stacked frames are held once too, however many stacks show them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tf2rl_offpolicy._spaces import Array, Leaf, Leaves
from tf2rl_offpolicy.replay._slots import Slots, lengthened
from tf2rl_offpolicy.state._tree import State

# By leaf index: the axis (0 or -1) along which frames are stacked, and how many there are.
Stacking = Mapping[int, tuple[int, int]]

_SMALLEST_SHARED_FRAME = 256  # Bytes. Below this, the bookkeeping costs more than it saves.


def _expected_observations(capacity: int) -> int:
    return capacity + capacity // 256 + 4  # An episode has one more observation than it has steps.


class _Frames:
    """The frames of one stacked leaf. A stack is a row of frame numbers."""

    def __init__(self, leaf: Leaf, axis: int, depth: int, capacity: int) -> None:
        self._leaf, self.depth = leaf, depth
        outer = 1 if axis == 0 else math.prod(leaf.shape[:-1])
        inner = math.prod(leaf.shape) // outer // depth
        self._by_frame = (outer, depth, inner)  # A shape for a stack that has its frames on axis 1.
        self._slots = Slots({"frame": ((outer, inner), leaf.dtype)}, _expected_observations(capacity))
        self._references = np.zeros(len(self._slots), np.int32)  # How many places in stacks show each frame.

    def put(self, stack: Array, previous: Array | None) -> list[int]:
        """The frame numbers of ``stack``. Frames are reused from the ``previous`` stack, and within this one."""
        frames = stack.reshape(self._by_frame)
        numbers: list[int] = []
        for i in range(self.depth):
            frame = np.ascontiguousarray(frames[:, i])
            guesses = ([] if previous is None else previous[i + 1 : i + 2].tolist()) + numbers[-1:]
            equal = (n for n in guesses if self._slots.columns["frame"][n].tobytes() == frame.tobytes())
            number = next(equal, -1)
            if number < 0:
                number = self._slots.take()
                self._slots.columns["frame"][number] = frame
                if number >= len(self._references):
                    self._references = lengthened(self._references, len(self._slots))
            self._references[number] += 1
            numbers.append(number)
        return numbers

    def release(self, numbers: Array) -> None:
        for number in numbers.tolist():
            self._references[number] -= 1
            if not self._references[number]:
                self._slots.give_back(number)

    def get(self, numbers: Array) -> Array:
        stacks = np.empty((*numbers.shape[:-1], *self._by_frame), self._leaf.dtype)
        for i in range(self.depth):
            stacks[..., i, :] = self._slots.columns["frame"].take(numbers[..., i], axis=0)
        return stacks.reshape(*numbers.shape[:-1], *self._leaf.shape)

    def get_state(self) -> State:
        return self._slots.get_state()

    def set_state(self, state: State, live_stacks: Array) -> None:
        self._slots.set_state(state)
        require_within(state["free"], 0, self._slots.used)
        require_within(live_stacks, 0, self._slots.used)
        self._references = np.bincount(live_stacks.ravel(), minlength=len(self._slots)).astype(np.int32)


def require_within(numbers: Array, start: int, stop: int) -> None:
    if numbers.size and not start <= numbers.min() <= numbers.max() < stop:
        raise ValueError("a replay row refers to something that is not there")


def _nbytes(leaf: Leaf) -> int:
    return math.prod(leaf.shape) * leaf.dtype.itemsize


def worth_sharing(leaves: Sequence[Leaf], stacking: Stacking) -> dict[int, tuple[int, int]]:
    return {
        i: (axis, depth)
        for i, (axis, depth) in stacking.items()
        if depth > 1 and _nbytes(leaves[i]) // depth >= _SMALLEST_SHARED_FRAME
    }


def bytes_per_observation(leaves: Sequence[Leaf], stacking: Stacking) -> int:
    depths = {i: depth for i, (_, depth) in stacking.items()}
    return (
        8
        + sum(  # With a slot's stamp. A stack adds its frame numbers, and its new frame's stamp and count.
            _nbytes(leaf) // depths[i] + 4 * depths[i] + 12 if i in depths else _nbytes(leaf)
            for i, leaf in enumerate(leaves)
        )
    )


class ObservationStore:
    def __init__(self, leaves: Sequence[Leaf], stacking: Stacking, capacity: int) -> None:
        self._frames = {leaves[i].field: _Frames(leaves[i], *how, capacity) for i, how in stacking.items()}
        layout = {leaf.field: (leaf.shape, leaf.dtype) for leaf in leaves}
        layout |= {name: ((frames.depth,), np.dtype(np.int32)) for name, frames in self._frames.items()}
        self._names = list(layout)
        self.slots = Slots(layout, _expected_observations(capacity))

    def put(self, observation: Leaves, previous_slot: int = -1) -> int:
        """Store one observation and return its slot. ``previous_slot`` holds the observation before it, if any."""
        slot = self.slots.take()
        columns = self.slots.columns
        for name, part in zip(self._names, observation, strict=False):
            if name in self._frames:
                previous = columns[name][previous_slot] if previous_slot >= 0 else None
                columns[name][slot] = self._frames[name].put(part, previous)
            else:
                columns[name][slot] = part
        return slot

    def release(self, slot: int) -> None:
        for name, frames in self._frames.items():
            frames.release(self.slots.columns[name][slot])
        self.slots.give_back(slot)

    def get(self, slots: Array) -> Leaves:
        """The observations in ``slots``, each leaf as ``[*slots.shape, *leaf.shape]``."""
        columns, frames = self.slots.columns, self._frames
        parts = [columns[name].take(slots, axis=0) for name in self._names]
        if frames:
            for i, name in enumerate(self._names):
                parts[i] = frames[name].get(parts[i]) if name in frames else parts[i]
        return tuple(parts)

    def get_state(self) -> State:
        frames = {name: each.get_state() for name, each in self._frames.items()}
        return {**self.slots.get_state(), "frames": frames}

    def set_state(self, state: State) -> None:
        self.slots.set_state(state)
        require_within(state["free"], 0, self.slots.used)
        for name, frames in self._frames.items():
            frames.set_state(state["frames"][name], self.slots.columns[name][self.slots.live()])
