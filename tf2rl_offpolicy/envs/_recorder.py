"""Saving and restoring one env without pickling it, which would silently give a fresh MuJoCo or Box2D env.

The saved state is an *anchor*, a moment at which the env can be restored, plus a journal of the calls since.

- An env with ``get_state`` and ``set_state`` is anchored at each checkpoint.
- A simulator that is known to be deterministic is anchored just before each reset, where its generator is all
  the state it has. Restoring replays the open episode.
- An Atari game is anchored likewise, along with its emulator, but only where a new game starts. In mid-game the
  emulator's state lacks the screen and the action that would stick.
- Any other env may be hardware, so nothing is ever replayed on it.

A restore is checked: a replayed episode must end on the saved observation, and an env that is given its state
must repeat a few of its earlier calls.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy.envs._attributes import Attributes, equal, reports_state
from tf2rl_offpolicy.envs._fingerprint import Fingerprint
from tf2rl_offpolicy.envs._protocol import SampleCalls, global_generators, set_global_generators
from tf2rl_offpolicy.state._tree import State

_DETERMINISTIC = (
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.toy_text.",
    "gymnasium.envs.box2d.",
    "gymnasium.envs.mujoco.",
    "gymnasium_robotics.envs.",
    "ale_py.env",
)
_REUSED_WORLDS = ("gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing")
_LONGEST_JOURNAL = 200_000


def chain(env: Any) -> Iterator[Any]:
    """``env``, and what it wraps, from the outside in."""
    yield env
    if isinstance(env, (gym.Wrapper, gym.vector.VectorWrapper)):
        yield from chain(env.env)


def abandon_episode(env: Any) -> None:
    """Let ``env`` be reset now, even through a monitor that forbids early resets."""
    for layer in chain(env):
        if hasattr(layer, "_abandon_episode"):
            layer._abandon_episode()


def is_deterministic(env: Any) -> bool:
    """Whether an episode follows from the env's generator and the actions. A user's env says so by ``replayable``."""
    return bool(getattr(env, "replayable", type(env).__module__.startswith(_DETERMINISTIC)))


def _is_sampled(count: int) -> bool:
    """Whether to take a closer look at the env's step or reset of this number: 1, 2, 4, 8 and so on."""
    return count & (count - 1) == 0


def _inner_envs(core: Any) -> list[Any]:
    """The envs that an env holds, as Gymnasium-Robotics' do. Each has a generator of its own."""
    return [value for _, value in sorted(vars(core).items()) if isinstance(value, gym.Env)]


def separate_episodes(env: Any) -> None:
    """Give each episode of a Box2D env a new world, as LunarLander does by itself.

    A world that is emptied and reused solves its contacts in an order that depends on all earlier episodes.
    This is done whether or not the env is recorded, so that checkpoints do not change a run.
    """
    core = env.unwrapped
    if type(core).__module__ in _REUSED_WORLDS:
        core._destroy = functools.partial(_replace_world, core)  # Which its reset calls first.


def _replace_world(core: Any) -> None:
    type(core)._destroy(core)
    core.world = type(core.world)(gravity=tuple(core.world.gravity))


def _emulator_state(ale: Any) -> Any:
    return np.frombuffer(ale.cloneState(include_rng=True).serialize(), np.uint8)


class Recorder(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        *wrappers, self._core = chain(env)
        self._names = [type(each).__name__ for each in (*wrappers, self._core)]
        self._wrappers = [Attributes(wrapper) for wrapper in wrappers]
        self._reports = reports_state(self._core)
        self._replays = not self._reports and is_deterministic(self._core)
        self._ale: Any = getattr(self._core, "ale", None) if self._replays else None
        self._anchor: State | None = None
        self._journal: list[Any] = []  # Actions, and a dict of arguments for each reset.
        self._observation: Any = None
        self._before: tuple[State | None, list[Any], int, Any] = (None, [], 0, None)
        self._failed = False
        self._used = self._core._np_random is not None  # It may be in an episode that was not recorded.
        self.fingerprint = Fingerprint([*wrappers, self._core])
        self._samples = SampleCalls(self._core)
        self._steps = self._resets = 0
        self._first_globals: State = {}
        self._moved_globals: set[str] = set()  # The global generators that somebody draws from.

    def start(self) -> list[str]:
        """Get ready for a run. Returns the reasons why this env cannot be restored exactly."""
        for wrapper in self._wrappers:
            wrapper.start()
        self._first_globals = global_generators()
        return self._problems()

    def _problems(self) -> list[str]:
        problems = [wrapper.problem for wrapper in self._wrappers if wrapper.problem]
        if not self._reports and not self._replays:
            problems.append(
                f"{self._names[-1]} has no get_state and set_state methods of our kind, and is not a simulator "
                "that is known to be deterministic (if it is one, give it the attribute replayable = True)"
            )
        return problems

    def _capture(self) -> State:
        return {
            "wrappers": [wrapper.get_state() for wrapper in self._wrappers],
            "generator": self._core.np_random.bit_generator.state,
            "inner_generators": [each.np_random.bit_generator.state for each in _inner_envs(self._core)],
            "globals": global_generators(),
            "env": copy.deepcopy(self._core.get_state()) if self._reports else None,
            "emulator": self._ale and _emulator_state(self._ale),
        }

    def _game_start(self) -> int | None:
        """The frame at which the present Atari game began."""
        return self._ale.getFrameNumber() - self._ale.getEpisodeFrameNumber() if self._ale else None

    def _note(self, entry: Any, observation: Any) -> None:
        self._observation = observation
        if self._anchor is not None:
            self._journal.append(entry)
            if len(self._journal) > _LONGEST_JOURNAL:
                self._anchor, self._journal = None, []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        earlier = (None, []) if self._failed else (self._anchor, self._journal)
        self._failed, game = False, self._game_start()
        if self._replays:
            self._anchor, self._journal = self._capture(), []
        self._resets += 1
        with self._looking("reset") if _is_sampled(self._resets) else contextlib.nullcontext():
            observation, info = self.env.reset(seed=seed, options=options)
        if earlier[0] and game is not None and game == self._game_start():  # Only a life has ended.
            self._anchor, self._journal = earlier
        self._note({"seed": seed, "options": copy.deepcopy(options)}, observation)
        if self._reports and self._anchor is None:  # Or a step that fails could not be taken back.
            self._anchor, self._journal = self._capture(), []
        return observation, info

    def step(self, action: Any) -> Any:
        if self._failed:  # The env goes on from a step that the journal no longer has.
            self._anchor, self._journal, self._failed = None, [], False
        self._before = (self._anchor, self._journal, len(self._journal), self._observation)
        entry = action.copy() if isinstance(action, np.ndarray) else action
        self._steps += 1
        if _is_sampled(self._steps):
            with self._looking("step"):
                result = self.env.step(action)
        else:
            result = self.env.step(action)
        self._note(entry, result[0])
        return result

    @contextlib.contextmanager
    def _looking(self, method: str) -> Iterator[None]:
        """Around a call: note which attributes it changes, and the call itself if the env reports its state."""
        has_state = self._reports and (method == "step" or self._observation is not None)
        self.fingerprint.look()
        with self._samples.noting(method) if has_state else contextlib.nullcontext():
            yield
        self.fingerprint.look()

    def _moved(self, generators: State) -> State:
        return {name: state for name, state in generators.items() if name in self._moved_globals}

    def take_back(self) -> None:
        """Have ``get_state`` describe the env before the latest step, which failed here or in another env."""
        self._anchor, journal, length, _ = self._before
        self._journal = journal[:length]
        self._observation = None  # The env may have written into the array since.
        self._failed = True

    def get_state(self) -> State:
        problems = self._problems()
        if self._reports and not self._failed:
            self._anchor, self._journal = self._capture(), []
            self.fingerprint.reports(self._anchor["env"] if isinstance(self._anchor["env"], dict) else ())
        present = global_generators()
        self._moved_globals |= {
            name for name, first in self._first_globals.items() if not equal(first, present[name])
        }
        anchor = self._anchor or self._capture()
        used = self._used or self._failed or self._observation is not None
        if self._anchor is None and used and not problems:
            problems.append(f"the actions since {self._names[-1]} was last reset were not recorded")
        calls: list[Any] = []  # Runs of actions become one array each.
        for entry in self._journal:
            if isinstance(entry, dict):
                calls.append(entry)
            elif calls and isinstance(calls[-1], list):
                calls[-1].append(entry)
            else:
                calls.append([entry])
        return {
            "names": self._names,
            "problems": problems,
            "anchor": {**anchor, "globals": self._moved(anchor.get("globals", {}))},
            "globals": {} if self._failed else self._moved(present),
            "samples": {
                method: [{**call, "globals": self._moved(call["globals"])} for call in noted]
                for method, noted in self._samples.calls.items()
            },
            "calls": [np.array(call) if isinstance(call, list) else call for call in calls],
            "observation": copy.deepcopy(self._observation) if calls else None,
        }

    def set_state(self, state: State) -> list[str]:
        """Returns the reasons why the env is not as it was. If there are any, the caller must reset it."""
        anchor, problems = state["anchor"], list(dict.fromkeys(state["problems"] + self._problems()))
        # Wrappers are matched by name, so that logs are still restored if one was added or taken away.
        saved = list(zip(state["names"][:-1], anchor["wrappers"], strict=True))
        for name, wrapper in zip(self._names, self._wrappers, strict=False):
            index = next((i for i, (other, _) in enumerate(saved) if other == name), None)
            if index is not None:
                wrapper.set_state(saved.pop(index)[1])
        if state["names"][-1] != self._names[-1]:
            problems.append(f"the env was {state['names'][-1]}, and is now {self._names[-1]}")
        self._anchor, self._journal, self._failed, self._used = None, [], False, True
        self._moved_globals |= state.get("globals", {}).keys()
        if self._reports and not problems:
            self._samples.calls.update(state.get("samples", {}))
            if method := self._samples.repeat():
                self._samples = SampleCalls(self._core)
                problems.append(
                    f"after set_state, {self._names[-1]}.{method} gave another result than it first did, so "
                    "get_state leaves out some of the env's state"
                )
        if problems:
            set_global_generators(state.get("globals", {}))
            return problems

        if self._reports:
            self._core.set_state(copy.deepcopy(anchor["env"]))
        if self._ale:
            self._ale.restoreState(type(self._ale.cloneState())(anchor["emulator"].tobytes()))
        self._core.np_random.bit_generator.state = anchor["generator"]
        for inner, generator in zip(
            _inner_envs(self._core), anchor.get("inner_generators", ()), strict=False
        ):
            inner.np_random.bit_generator.state = generator
        set_global_generators(anchor.get("globals", {}))
        self._anchor = anchor
        ends_alike = self._replay(state["calls"])
        set_global_generators(state.get("globals", {}))
        if not ends_alike or (
            state["observation"] is not None and not equal(self._observation, state["observation"])
        ):
            return [f"replaying its episode led {self._names[-1]} to another observation"]
        return []

    def _replay(self, calls: list[Any]) -> bool:
        """Make the journal's calls. Returns False, and stops, if an episode ends earlier than it did."""
        for call in calls:
            if isinstance(call, dict):
                self.reset(**call)
                continue
            for number, action in enumerate(call, 1):
                if any(self.step(action)[2:4]) and number < len(call):
                    return False
        return True
