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
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._spaces import Array, Observations
from tf2rl_offpolicy.envs._attributes import WrapperState, equal, holds_state, reports_state, saved_name
from tf2rl_offpolicy.envs._fingerprint import COSMETIC_WRAPPERS, Fingerprint
from tf2rl_offpolicy.envs._gymnasium_private import may_have_been_reset
from tf2rl_offpolicy.envs._sample_calls import SampleCalls, global_generators, set_global_generators
from tf2rl_offpolicy.state._tree import State

_DETERMINISTIC = (
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.toy_text.",
    "gymnasium.envs.box2d.",
    "gymnasium.envs.mujoco.",
    "gymnasium_robotics.envs.",
    "ale_py.env",
)
_LONGEST_JOURNAL = 200_000


def chain(env: Any) -> Iterator[Any]:
    """``env``, and what it wraps, from the outside in."""
    yield env
    if isinstance(env, (gym.Wrapper, gym.vector.VectorWrapper)):
        yield from chain(env.env)


def abandon_episode(env: gym.Env[Any, Any]) -> None:
    """Let ``env`` be reset now, even through a monitor that forbids early resets."""
    for layer in chain(env):
        if hasattr(layer, "allow_next_reset"):
            layer.allow_next_reset()


def is_deterministic(env: object) -> bool:
    """Whether an episode follows from the env's generator and the actions. A user's env says so by ``replayable``."""
    return bool(getattr(env, "replayable", type(env).__module__.startswith(_DETERMINISTIC)))


def _is_inspected(count: int) -> bool:
    """Whether the step or reset of this number is inspected. That is slow, so only 1, 2, 4, 8 and so on are."""
    return count & (count - 1) == 0


def _inner_envs(core: object) -> list[gym.Env[Any, Any]]:
    """The envs that an env holds, as Gymnasium-Robotics' do. Each has a generator of its own."""
    return [value for _, value in sorted(vars(core).items()) if isinstance(value, gym.Env)]


def _emulator_state(ale: Any) -> Array:
    return np.frombuffer(ale.cloneState(include_rng=True).serialize(), np.uint8)


class Recorder(gym.Wrapper[Any, Any, Any, Any]):
    """The outermost wrapper of an env that is checkpointed. It keeps the anchor and the journal."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        *wrappers, self._core = chain(env)
        self._names = [saved_name(each) for each in (*wrappers, self._core)]
        self._wrappers = [WrapperState(wrapper) for wrapper in wrappers]
        self._reports_state = reports_state(self._core)
        self._replayable = not self._reports_state and is_deterministic(self._core)
        self._ale: Any = getattr(self._core, "ale", None) if self._replayable else None
        self._anchor: State | None = None
        self._journal: list[Any] = []  # Actions, and a dict of arguments for each reset.
        self._has_action_parts = isinstance(self.env.action_space, (gym.spaces.Dict, gym.spaces.Tuple))
        self._observation: Any = None
        # For `take_back`: the anchor, the journal and the journal's length before the latest step.
        self._before_step: tuple[State | None, list[Any], int] = (None, [], 0)
        self._taken_back = False
        self._played_unrecorded = may_have_been_reset(self._core)
        self.fingerprint = Fingerprint([*wrappers, self._core])
        self._samples = SampleCalls(self._core)
        self._steps = self._resets = 0
        self._initial_globals: State = {}
        self._globals_in_use: set[str] = set()  # The global generators that the run has drawn from.

    def start(self) -> list[str]:
        """Get ready for a run. Returns the reasons why this env cannot be restored exactly."""
        for wrapper in self._wrappers:
            wrapper.start()
        self._initial_globals = global_generators()
        return self._problems()

    def _problems(self) -> list[str]:
        problems = [wrapper.problem for wrapper in self._wrappers if wrapper.problem]
        if not self._reports_state and not self._replayable:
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
            "env": copy.deepcopy(self._core.get_state()) if self._reports_state else None,
            "emulator": self._ale and _emulator_state(self._ale),
        }

    def _game_start(self) -> int | None:
        """The frame at which the present Atari game began."""
        return self._ale.getFrameNumber() - self._ale.getEpisodeFrameNumber() if self._ale else None

    def _add_to_journal(self, entry: Any, observation: Any) -> None:
        self._observation = observation
        if self._anchor is not None:
            self._journal.append(entry)
            if len(self._journal) > _LONGEST_JOURNAL:
                self._anchor, self._journal = None, []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        earlier = (None, []) if self._taken_back else (self._anchor, self._journal)
        self._taken_back, game = False, self._game_start()
        if self._replayable:
            self._anchor, self._journal = self._capture(), []
        self._resets += 1
        with self._inspecting("reset") if _is_inspected(self._resets) else contextlib.nullcontext():
            observation, info = self.env.reset(seed=seed, options=options)
        if earlier[0] and game is not None and game == self._game_start():  # Only a life has ended.
            self._anchor, self._journal = earlier
        self._add_to_journal({"seed": seed, "options": copy.deepcopy(options)}, observation)
        if self._reports_state and self._anchor is None:  # Taking back a failed step needs an anchor.
            self._anchor, self._journal = self._capture(), []
        return observation, info

    def step(self, action: Any) -> Any:
        if self._taken_back:  # The env goes on from a step that the journal no longer has.
            self._anchor, self._journal, self._taken_back = None, [], False
        self._before_step = (self._anchor, self._journal, len(self._journal))
        entry = action.copy() if isinstance(action, np.ndarray) else action
        if self._has_action_parts:
            entry = (copy.deepcopy(action),)  # In a tuple, since a dict in the journal is a reset.
        self._steps += 1
        if _is_inspected(self._steps):
            with self._inspecting("step"):
                result = self.env.step(action)
        else:
            result = self.env.step(action)
        self._add_to_journal(entry, result[0])
        return result

    @contextlib.contextmanager
    def _inspecting(self, method: str) -> Iterator[None]:
        """Note which attributes a call of ``method`` changes. If the env reports its state, record the call too."""
        has_state = self._reports_state and (method == "step" or self._observation is not None)
        self.fingerprint.note_changes()
        with self._samples.recording(method) if has_state else contextlib.nullcontext():
            yield
        self.fingerprint.note_changes()

    def _in_use(self, generators: State) -> State:
        return {name: state for name, state in generators.items() if name in self._globals_in_use}

    def take_back(self) -> None:
        """Have ``get_state`` describe the env before the latest step, which failed here or in another env."""
        self._anchor, journal, length = self._before_step
        self._journal = journal[:length]
        self._observation = None  # The env may have written into the array since.
        self._taken_back = True

    def get_state(self) -> State:
        problems = self._problems()
        if self._reports_state and not self._taken_back:
            self._anchor, self._journal = self._capture(), []
            if isinstance(self._anchor["env"], dict):
                self.fingerprint.note_reported(self._anchor["env"])
        present = global_generators()
        self._globals_in_use |= {
            name for name, initial in self._initial_globals.items() if not equal(initial, present[name])
        }
        anchor = self._anchor or self._capture()
        used = self._played_unrecorded or self._taken_back or self._observation is not None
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
            "anchor": {**anchor, "globals": self._in_use(anchor["globals"])},
            "globals": {} if self._taken_back else self._in_use(present),
            "samples": {
                method: [{**call, "globals": self._in_use(call["globals"])} for call in samples]
                for method, samples in self._samples.calls.items()
            },
            "calls": [self._packed(call) if isinstance(call, list) else call for call in calls],
            "observation": copy.deepcopy(self._observation) if calls else None,
        }

    def _packed(self, entries: list[Any]) -> Any:
        """A run of the journal's actions as one array, or for an action with parts as a list with one for each."""
        if not self._has_action_parts:
            return np.array(entries)
        parts = (Observations(self.env.action_space).split(action) for (action,) in entries)
        return [np.array(column) for column in zip(*parts, strict=True)]

    def set_state(self, state: State) -> list[str]:
        """Returns the reasons why the env is not as it was. If there are any, the caller must reset it."""
        anchor, problems = state["anchor"], list(dict.fromkeys(state["problems"] + self._problems()))
        problems += self._restore_wrappers(state["names"][:-1], anchor["wrappers"])
        if state["names"][-1] != self._names[-1]:
            problems.append(f"the env was {state['names'][-1]}, and is now {self._names[-1]}")
        self._anchor, self._journal, self._taken_back, self._played_unrecorded = None, [], False, True
        self._globals_in_use |= state["globals"].keys()
        if self._reports_state and not problems:
            self._samples.calls.update(state["samples"])
            if method := self._samples.repeat():
                self._samples = SampleCalls(self._core)
                problems.append(
                    f"after set_state, {self._names[-1]}.{method} gave another result than it first did, so "
                    "get_state leaves out some of the env's state"
                )
        if problems:
            set_global_generators(state["globals"])
            return problems

        if self._reports_state:
            self._core.set_state(copy.deepcopy(anchor["env"]))
        if self._ale:
            self._ale.restoreState(type(self._ale.cloneState())(anchor["emulator"].tobytes()))
        self._core.np_random.bit_generator.state = anchor["generator"]
        for inner, generator in zip(_inner_envs(self._core), anchor["inner_generators"], strict=False):
            inner.np_random.bit_generator.state = generator
        set_global_generators(anchor["globals"])
        self._anchor = anchor
        ends_alike = self._replay(state["calls"])
        set_global_generators(state["globals"])
        if not ends_alike or (
            state["observation"] is not None and not equal(self._observation, state["observation"])
        ):
            return [f"replaying its episode led {self._names[-1]} to another observation"]
        return []

    def _restore_wrappers(self, names: list[str], states: list[State]) -> list[str]:
        """Match wrappers by name, so that one may be added or taken away. Returns a reason for each state left over."""
        unclaimed = list(zip(names, states, strict=True))
        for name, wrapper in zip(self._names[:-1], self._wrappers, strict=True):
            index = next((i for i, (other, _) in enumerate(unclaimed) if other == name), None)
            if index is not None:
                wrapper.set_state(unclaimed.pop(index)[1])
        return [
            f"the env has no {name} any more to take that wrapper's saved state"
            for name, saved in unclaimed
            if name not in COSMETIC_WRAPPERS and holds_state(saved)
        ]

    def _replay(self, calls: list[Any]) -> bool:
        """Make the journal's calls. Returns False, and stops, if an episode ends earlier than it did."""
        for call in calls:
            if isinstance(call, dict):
                self.reset(**call)
                continue
            if isinstance(call, list):
                call = list(map(Observations(self.env.action_space).join, zip(*call, strict=True)))
            for number, action in enumerate(call, 1):
                if any(self.step(action)[2:4]) and number < len(call):
                    return False
        return True
