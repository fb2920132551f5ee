"""Episode returns and lengths, in the step's info and in ``monitor.csv``."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, as_reward
from tf2rl_offpolicy.envs._attributes import saved_as
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.envs._gymnasium_private import statistics_key
from tf2rl_offpolicy.envs._member import require_gymnasium
from tf2rl_offpolicy.envs._recorder import chain
from tf2rl_offpolicy.envs._wrapper_statistics import REWARD_SCALERS, reward_unit
from tf2rl_offpolicy.state._files import (
    PathLike,
    atomic_write,
    cut,
    keep_beside,
    local,
    naming,
    set_aside,
    unless_locked,
)
from tf2rl_offpolicy.state._text import csv_lines
from tf2rl_offpolicy.state._tree import State

_SUFFIX = "monitor.csv"


def _path_of(name: str) -> Path:
    if name.endswith(_SUFFIX):
        return local(name)
    is_folder = name.endswith(("/", os.sep)) or local(name).is_dir()
    return local(name) / _SUFFIX if is_folder else local(f"{name}.{_SUFFIX}")


def _has_episodes(path: Path) -> bool:
    """Whether the file has more than its two lines of heading."""
    return path.is_file() and len(path.read_bytes().splitlines()) > 2


class EpisodeLog:
    """A monitor's finished episodes, in memory and, given a ``filename``, in a file with ``extra_keys`` too.

    With ``override``, an existing file is set aside, but only when the first episode ends, so that a resumed run
    finds the file whole. Without it, the file is extended.
    """

    def __init__(
        self, filename: PathLike | None, env_id: str | None, extra_keys: Sequence[str], override: bool
    ) -> None:
        self._started, self._extra_keys = time.time(), tuple(extra_keys)
        self._heading = "#" + json.dumps({"t_start": self._started, "env_id": env_id}) + "\n"
        self._unwritten = ""  # Rows that are held back because another program has locked the file.
        self._rows = np.zeros((64, 3))
        self._count, self._override = 0, override
        self._size = 0  # Bytes of the file that are this log's.
        self.path = None
        if filename is not None:
            self.path = _path_of(os.fspath(filename))
            if not self.path.exists():
                self._rewrite(self.path, 0)
            elif not override:
                self._size = self.path.stat().st_size

    @property
    def episodes(self) -> Array:
        """(episodes, 3): return, length and time. Rows are only ever appended, so this view needs no copy."""
        return self._rows[: self._count]

    def _rewrite(self, path: Path, episodes: int) -> None:
        """Write the file anew, with the first ``episodes`` rows. Their extra columns are not kept in memory."""
        rows = (
            [r, int(length), t, *[""] * len(self._extra_keys)]
            for r, length, t in self._rows[:episodes].tolist()
        )
        with atomic_write(path) as file:
            self._size = file.write(
                (self._heading + csv_lines([("r", "l", "t", *self._extra_keys), *rows])).encode()
            )

    def add(self, total: float, length: int, extra: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [key for key in self._extra_keys if key not in extra]:
            raise UsageError(f"The monitor is to log {missing[0]!r}, but the episode's last info lacks it.")
        episode = {"r": round(total, 6), "l": length, "t": round(time.time() - self._started, 6)}
        episode.update((key, extra[key]) for key in self._extra_keys)
        if self.path:
            self._unwritten += csv_lines([episode.values()])
            self._flush(self.path)
        if self._count == len(self._rows):
            self._rows = np.concatenate([self._rows, np.zeros_like(self._rows)])
        self._rows[self._count] = episode["r"], length, episode["t"]
        self._count += 1
        return episode

    def _flush(self, path: Path) -> None:
        with unless_locked(path):
            if not self._size:
                if _has_episodes(path):
                    set_aside(path)
                self._rewrite(path, 0)
            with naming(path), path.open("ab") as file:
                self._size += file.write(self._unwritten.encode())
            self._unwritten = ""

    def close(self) -> None:
        if self.path and self._unwritten:
            self._flush(self.path)
        if self.path and self._unwritten:
            keep_beside(self.path, self._unwritten)

    def get_state(self) -> State:
        return {
            "episodes": self.episodes,
            "size": self._size if self._count or not self._override else 0,
            "elapsed": time.time() - self._started,
            "heading": self._heading,
            "waiting": self._unwritten,
        }

    def set_state(self, state: State) -> None:
        self._count, self._size, self._unwritten = len(state["episodes"]), state["size"], state["waiting"]
        self._rows = np.concatenate([state["episodes"], np.zeros((64, 3))])
        self._started, self._heading = time.time() - state["elapsed"], state["heading"] or self._heading
        if not self.path:
            return
        if self._size and self.path.exists() and self.path.stat().st_size >= self._size:
            cut(self.path, self._size)
            return
        # The heading tells this run's file from another run's. Format version 1 stored none.
        if (
            state["heading"]
            and _has_episodes(self.path)
            and not self.path.read_bytes().startswith(self._heading.encode())
        ):
            set_aside(self.path)
        self._unwritten = ""
        self._rewrite(self.path, self._count)


def _records_episodes(layer: object) -> bool:
    return isinstance(layer, gym.wrappers.RecordEpisodeStatistics) and statistics_key(layer) == "episode"


@saved_as(
    "Monitor",
    {
        "log": "_log",
        "return": "_return",
        "length": "_length",
        "in_episode": "_in_episode",
        "reset_values": "_reset_values",
        "total_steps": "total_steps",
    },
)
class Monitor(gym.Wrapper[Any, Any, Any, Any]):
    """Sets ``info["episode"]`` to ``{"r": return, "l": length, "t": seconds}`` when an episode ends.

    With a ``filename`` (a folder, or the start of a name) each episode is also a row of ``monitor.csv``,
    along with the ``reset_keywords`` of the reset's options and the ``info_keywords`` of the last info.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        filename: PathLike | None = None,
        allow_early_resets: bool = True,
        reset_keywords: Sequence[str] = (),
        info_keywords: Sequence[str] = (),
        override_existing: bool = True,
    ) -> None:
        require_gymnasium(env)
        super().__init__(env)
        self.allow_early_resets = allow_early_resets
        self.reset_keywords, self.info_keywords = tuple(reset_keywords), tuple(info_keywords)
        spec = env.unwrapped.spec
        self._log = EpisodeLog(
            filename, spec.id if spec else None, (*reset_keywords, *info_keywords), override_existing
        )
        self._reset_values: dict[str, Any] = {}
        self._return, self._length, self._in_episode = 0.0, 0, False
        self.total_steps = 0
        # Returns are logged in the env's own units, even if a wrapper further in changes the rewards.
        self._has_inner_recorder = any(map(_records_episodes, chain(env)))
        self._scalers = [layer for layer in chain(env) if isinstance(layer, REWARD_SCALERS)]

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        if self._in_episode and not self.allow_early_resets:
            raise RuntimeError("The env was reset in mid-episode. Pass allow_early_resets=True to Monitor.")
        given = {**(kwargs.get("options") or {}), **kwargs}
        if missing := [key for key in self.reset_keywords if key not in given]:
            raise UsageError(f"The monitor is to log {missing[0]!r}, so pass it to reset, in options.")
        self._reset_values = {key: given[key] for key in self.reset_keywords}
        self._return, self._length, self._in_episode = 0.0, 0, True
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if not self._in_episode:
            raise RuntimeError("The env must be reset before it is stepped.")
        observation, reward, terminated, truncated, info = self.env.step(action)
        unit = math.prod(map(reward_unit, self._scalers)) if self._scalers else 1
        self._return += as_reward(reward) * unit
        self._length += 1
        self.total_steps += 1
        if terminated or truncated:
            self._in_episode = False
            episode = (
                info.get("episode") if self._has_inner_recorder else {"r": self._return, "l": self._length}
            )
            if episode:
                extra = {**info, **self._reset_values}
                info = {**info, "episode": self._log.add(float(episode["r"]), int(episode["l"]), extra)}
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        self._log.close()
        super().close()

    def log_episode(self, total: float, length: int, extra: Mapping[str, Any]) -> None:
        """Log an episode that was played elsewhere."""
        self._log.add(total, length, extra)

    def leave_file(self) -> None:
        """Write no more to the monitor's file."""
        self._log.path = None

    def allow_next_reset(self) -> None:
        """Give up the open episode, so that the next reset is not an early one."""
        self._in_episode = False

    def get_total_steps(self) -> int:
        """``total_steps``, the count of all steps."""
        return self.total_steps

    def get_episode_rewards(self) -> list[float]:
        """Each finished episode's return."""
        return self._log.episodes[:, 0].tolist()

    def get_episode_lengths(self) -> list[int]:
        """Each finished episode's length."""
        return self._log.episodes[:, 1].astype(int).tolist()

    def get_episode_times(self) -> list[float]:
        """The seconds after which each episode ended."""
        return self._log.episodes[:, 2].tolist()


def reports_episodes(env: VecEnv) -> bool:
    """Whether a ``Monitor`` or a ``RecordEpisodeStatistics`` sets ``info["episode"]`` for each env."""
    return all(env.env_is_wrapped(Monitor)) or env.records_episodes()
