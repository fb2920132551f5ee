"""An agent's state as one tree, which the core's checkpoint folders keep."""

from __future__ import annotations

import contextlib
import json
import math
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tf2rl_offpolicy._errors import InexactResumeWarning, MissingFileError, NonFiniteError, UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.models import _defaults
from tf2rl_offpolicy.models._portable import describe
from tf2rl_offpolicy.modular._config import COUNTERS
from tf2rl_offpolicy.modular._module import Module, overrides
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._checkpoints import Checkpoints
from tf2rl_offpolicy.state._files import atomic_write
from tf2rl_offpolicy.state._tree import State

if TYPE_CHECKING:
    from tf2rl_offpolicy.modular._agent import Agent

_VERSION = 1
_CONFIG_FILE = "config.json"
_COSMETIC = ("parent_folder", "agent_name", "save_replay_buf", "log_every")


def _plain(value: Any) -> Any:
    """For JSON, and for comparing two configs. Code goes by its name."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, (np.ndarray, np.generic)):
        return _plain(value.tolist())
    if isinstance(value, (list, tuple)):
        return [_plain(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else describe("", value, {})


def _read_files(folder: Path, paths: Iterable[Path]) -> dict[str, Array]:
    return {
        path.relative_to(folder).as_posix(): np.fromfile(path, np.uint8) for path in paths if path.is_file()
    }


def _write_files(folder: Path, files: Mapping[str, Array]) -> None:
    for name, data in files.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"it has a file outside its folder, {name!r}")
        with atomic_write(folder / name) as file:
            file.write(data.tobytes())


class Saves:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        # A folder that remembers its latest state writes only the part of replay that has changed since.
        self._known: dict[Path, tuple[Checkpoints, Path]] = {}

    def write_config(self) -> None:
        agent = self._agent
        modules = {
            name: {
                "class": type(module).__name__,
                "arguments": module._arguments if isinstance(module, Module) else module.get_config(),
            }
            for name, module in agent.module_dict.items()
        }
        with atomic_write(Path(agent.agent_folder, _CONFIG_FILE)) as file:
            file.write(json.dumps(_plain({"config": agent.config, "modules": modules}), indent=2).encode())

    def start(self, folder: Path) -> None:
        """Resume from ``folder``, or else write the first save there."""
        with self._opened(folder) as checkpoints:
            found = checkpoints.load()
            if found and not found[0].get("untouched"):
                self._restore(checkpoints, *found)
                return
            # Nothing of an untouched agent is worth keeping, and its seed or networks may be others by now.
            if found and "logger" in found[0]["modules"].keys() & self._agent.module_dict.keys():
                self._agent.logger.set_state(found[0]["modules"]["logger"]["state"])
            self._write(checkpoints, {**self._state(replay=False), "untouched": True})

    def save(self, folder: Path, *, whole: bool) -> None:
        """A ``whole`` save has replay and the files at the top of the agent's folder."""
        home = Path(self._agent.agent_folder)
        state = self._state(replay=whole or self._agent.config.save_replay_buf)
        if whole:
            files = (path for path in home.glob("[!.]*") if path.name != _CONFIG_FILE)
            state["files"] = _read_files(home, sorted(files))
        with self._opened(folder) as checkpoints:
            newest = [path for _, path in checkpoints._files()[-1:]]
            if newest and newest != [self._known.get(checkpoints.folder, (None, None))[1]]:
                checkpoints.load()
            self._write(checkpoints, state)
        self.write_config()

    def load(self, folder: Path) -> None:
        if folder.is_dir():
            with self._opened(folder) as checkpoints:
                if found := checkpoints.load():
                    self._restore(checkpoints, *found)
                    return
        raise MissingFileError(f"There is no complete checkpoint in {folder}.")

    @contextlib.contextmanager
    def _opened(self, folder: Path) -> Iterator[Checkpoints]:
        folder = folder.resolve()
        if folder == Path(self._agent.agent_folder).resolve():
            raise UsageError(f"{folder} is the agent's own folder. Name one inside it, or elsewhere.")
        with self._known[folder][0] if folder in self._known else Checkpoints(folder) as checkpoints:
            yield checkpoints

    def _write(self, checkpoints: Checkpoints, state: State) -> None:
        self._known[checkpoints.folder] = checkpoints, checkpoints.save(state, self._agent.config.env_steps)

    def _modules(self) -> dict[str, Module]:
        """The core keeps the state of the parts of a curiosity."""
        return {name: each for name, each in self._agent.module_dict.items() if isinstance(each, Module)}

    def _state(self, *, replay: bool) -> State:
        agent = self._agent
        return {
            "agent": _VERSION,
            "config": _plain(agent.config),
            "counters": {key: agent.config[key] for key in COUNTERS},
            "moved": {key: agent.config[key] for key in agent._moved_keys},
            "training": agent.training,
            "core": None if agent._model is None else self._core_state(replay),
            "modules": {name: _module_state(module) for name, module in self._modules().items()},
        }

    def _core_state(self, replay: bool) -> State:
        model, learner = self._agent.model, self._agent._learner
        described, _ = model._file_state()
        runner, state = model._runner, learner.get_state()
        assert runner
        for name, value in state["algorithm"]["parameters"].items():
            if not np.isfinite(value).all():
                raise NonFiniteError(f"Training has diverged: {name} is not finite. No save was replaced.")
        return {
            "learner": state,
            "model": described,
            "defaults": _defaults.to_store(self._changeable_settings(), self._agent._described),
            "replay": learner.experience.buffer.get_state()
            if replay or not len(learner.experience)
            else None,
            "runner": runner.get_state(),
            # Whether the envs were stepped by hand since, so that the runner's observations are old.
            "stale": not runner.running and runner.env.unwrapped.call_count != model._env_moves,
        }

    def _changeable_settings(self) -> dict[str, Any]:
        config = self._agent._learner.config
        return {
            name: getattr(config, name)
            for name, each in config.fields().items()
            if not each.metadata["fixed"]
        }

    def _restore(self, checkpoints: Checkpoints, state: State, file: Path) -> None:
        agent, modules = self._agent, self._modules()
        if state.get("agent") != _VERSION:
            whose = "a later release's" if "agent" in state else "a model's own, not an agent's"
            raise UsageError(f"The checkpoint {file} is {whose}.")
        self._known[checkpoints.folder] = checkpoints, file
        notes = [f"the module {name!r} is new" for name in modules.keys() - state["modules"].keys()]
        notes += [f"the module {name!r} is gone" for name in state["modules"].keys() - modules.keys()]
        with _archive.blaming(file):
            moved = {key: value for key, value in state["moved"].items() if key in agent.config}
            # A key that a hook first set after the save goes back to what it was then.
            moved = {**agent._moved_keys, **moved}
            agent._move(moved)
            if state["core"] and agent._model is not None:
                notes += self._restore_core(state["core"])
            agent.config.update(state["counters"])
            for name, module in modules.items():
                if name in state["modules"]:
                    _restore_module(module, state["modules"][name])
            _write_files(Path(agent.agent_folder), state.get("files", {}))
            agent._set_mode(state["training"])
            notes += [
                f"{key} was {state['config'][key]!r}, and is now {value!r}"
                for key, value in _plain(agent.config).items()
                if key not in _COSMETIC and state["config"].get(key, value) != value
            ]
        if notes:
            warnings.warn(
                f"The agent is loaded from {file}, but will not carry on exactly as the saved one would: "
                f"{'; '.join(notes)}.",
                InexactResumeWarning,
                stacklevel=4,
            )

    def _restore_core(self, state: State) -> list[str]:
        agent, learner, runner = self._agent, self._agent._learner, self._agent.model._runner
        assert runner
        learner.set_state(state["learner"])
        if changes := _defaults.changes(state["defaults"], self._changeable_settings(), agent._described):
            learner.reconfigure(learner.config.effective(changes))
        notes = []
        if state["replay"]:
            learner.experience.buffer.set_state(state["replay"])
        else:
            learner.experience.buffer.cut_episodes()
            learner.owed = 0
            notes.append("replay was not saved (set save_replay_buf=True, or use save_checkpoint)")
        problems = runner.set_state(state["runner"])
        if state["stale"] and not problems:
            runner.reset()
            problems = ["the envs had been stepped outside train"]
        agent._note_envs()
        return notes + [f"episodes start anew, because {each}" for each in dict.fromkeys(problems)]


def _module_state(module: Module) -> State:
    files = None
    if overrides(module, Module, "save"):
        with tempfile.TemporaryDirectory() as folder:
            module.save(folder)
            files = _read_files(Path(folder), sorted(Path(folder).rglob("*")))
    return {"state": module.get_state(), "files": files}


def _restore_module(module: Module, saved: State) -> None:
    module.set_state(saved["state"])
    if saved["files"] is not None:
        with tempfile.TemporaryDirectory() as folder:
            _write_files(Path(folder), saved["files"])
            module.load(folder)
