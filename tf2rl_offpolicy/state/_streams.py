"""Random numbers: one seed, and an independent named stream for each use."""

from __future__ import annotations

import zlib

import numpy as np

from tf2rl_offpolicy.state._tree import State


class Streams:
    """Generators by name. Drawing from one never moves another, so evaluating does not change training."""

    def __init__(self, seed: int | None) -> None:
        self._generators: dict[str, np.random.Generator] = {}
        self.reseed(seed)

    def reseed(self, seed: int | None) -> None:
        """Restart every stream. The generators are changed in place, so references to them stay valid."""
        self.seed = int(np.random.default_rng().integers(2**31)) if seed is None else seed
        for name, generator in self._generators.items():
            generator.bit_generator.state = self.fresh(name).bit_generator.state

    def fresh(self, name: str, counter: int = 0) -> np.random.Generator:
        """A new generator that depends on (seed, name, counter) alone, and so has no state to save."""
        entropy = np.random.SeedSequence(self.seed, spawn_key=(zlib.crc32(name.encode()), counter))
        return np.random.Generator(np.random.PCG64(entropy))

    def fresh_seed(self, name: str, counter: int = 0) -> int:
        """A seed for an env, which depends on (seed, name, counter) alone."""
        return int(self.fresh(name, counter).integers(2**31))

    def __getitem__(self, name: str) -> np.random.Generator:
        if name not in self._generators:
            self._generators[name] = self.fresh(name)
        return self._generators[name]

    def get_state(self) -> State:
        states = {name: dict(each.bit_generator.state) for name, each in sorted(self._generators.items())}
        return {"seed": self.seed, "generators": states}

    def set_state(self, state: State) -> None:
        self.reseed(state["seed"])
        for name, saved in state["generators"].items():
            self[name].bit_generator.state = saved
