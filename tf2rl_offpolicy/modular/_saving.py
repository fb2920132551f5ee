"""An agent's state as one tree, which the core's checkpoint folders keep."""

from __future__ import annotations

import contextlib
import json
import math
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import InexactResumeWarning, MissingFileError, UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.modular._assembly import Assembly
from tf2rl_offpolicy.modular._config import COUNTERS
from tf2rl_offpolicy.modular._module import Module, overrides
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._checkpoints import Checkpoints
from tf2rl_offpolicy.state._files import atomic_write
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.trainer import _defaults, _model_file
from tf2rl_offpolicy.trainer._portable import describe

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
    def __init__(self, assembly: Assembly, agent_folder: Path) -> None:
        self._assembly, self._home = assembly, agent_folder
        # A folder that remembers its latest state writes only the part of replay that has changed since.
        self._known: dict[Path, tuple[Checkpoints, Path]] = {}

    def write_config(self) -> None:
        assembly = self._assembly
        modules = {
            name: {
                "class": type(module).__name__,
                "arguments": module.recorded_arguments if isinstance(module, Module) else module.get_config(),
            }
            for name, module in assembly.modules.items()
        }
        with atomic_write(self._home / _CONFIG_FILE) as file:
            file.write(json.dumps(_plain({"config": assembly.config, "modules": modules}), indent=2).encode())

    def start(self, folder: Path) -> None:
        """Resume from ``folder``, or else write the first save there."""
        with self._opened(folder) as checkpoints:
            found = checkpoints.load()
            if found and not found[0].get("untouched"):
                self._restore(checkpoints, *found)
                return
            # Nothing of an untouched agent is worth keeping, and its seed or networks may be others by now.
            if found and "logger" in found[0]["modules"].keys() & self._assembly.modules.keys():
                self._assembly.modules["logger"].set_state(found[0]["modules"]["logger"]["state"])
            self._write(checkpoints, {**self._state(replay=False), "untouched": True})

    def save(self, folder: Path, *, whole: bool) -> None:
        """A ``whole`` save has replay and the files at the top of the agent's folder."""
        state = self._state(replay=whole or self._assembly.config.save_replay_buf)
        if whole:
            files = (path for path in self._home.glob("[!.]*") if path.name != _CONFIG_FILE)
            state["files"] = _read_files(self._home, sorted(files))
        with self._opened(folder) as checkpoints:
            known = self._known.get(checkpoints.folder)
            if not (known and checkpoints.is_newest(known[1])):
                checkpoints.load()  # The folder then knows which segments its newest state needs.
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
        if folder == self._home.resolve():
            raise UsageError(f"{folder} is the agent's own folder. Name one inside it, or elsewhere.")
        with self._known[folder][0] if folder in self._known else Checkpoints(folder) as checkpoints:
            yield checkpoints

    def _write(self, checkpoints: Checkpoints, state: State) -> None:
        self._known[checkpoints.folder] = (
            checkpoints,
            checkpoints.save(state, self._assembly.config.env_steps),
        )

    def _modules(self) -> dict[str, Module]:
        """The core keeps the state of the parts of a curiosity."""
        return {name: each for name, each in self._assembly.modules.items() if isinstance(each, Module)}

    def _state(self, *, replay: bool) -> State:
        assembly = self._assembly
        return {
            "agent": _VERSION,
            "config": _plain(assembly.config),
            "counters": {key: assembly.config[key] for key in COUNTERS},
            "moved": {key: assembly.config[key] for key in assembly.keys_set_by_hooks},
            "training": assembly.is_training,
            "core": None if assembly.model is None else self._core_state(replay),
            "modules": {name: _module_state(module) for name, module in self._modules().items()},
        }

    def _core_state(self, with_replay: bool) -> State:
        assembly, run = self._assembly, self._assembly.run
        model, _ = _model_file.describe(assembly.required_model().trainer)
        return {
            **run.checkpoint(with_replay or not len(run.replay)),
            "model": model,
            "defaults": _defaults.to_store(self._changeable_settings(), assembly.model_settings),
            # Whether the user has stepped the envs since `train` did, so that the source's observations are old.
            "stale": not run.is_running and assembly.source.was_moved,
        }

    def _changeable_settings(self) -> dict[str, Any]:
        config = self._assembly.run.config
        return {
            name: value for name, value in config.as_dict().items() if name not in config.names_of("fixed")
        }

    def _restore(self, checkpoints: Checkpoints, state: State, file: Path) -> None:
        assembly, modules = self._assembly, self._modules()
        if state.get("agent") != _VERSION:
            whose = "a later release's" if "agent" in state else "a model's own, not an agent's"
            raise UsageError(f"The checkpoint {file} is {whose}.")
        self._known[checkpoints.folder] = checkpoints, file
        notes = [f"the module {name!r} is new" for name in modules.keys() - state["modules"].keys()]
        notes += [f"the module {name!r} is gone" for name in state["modules"].keys() - modules.keys()]
        with _archive.blaming(file):
            moved = {key: value for key, value in state["moved"].items() if key in assembly.config}
            # A key that a hook first set after the save goes back to what it was then.
            assembly.call_as_hooks([assembly.change], {**assembly.keys_set_by_hooks, **moved})
            if state["core"] and assembly.model is not None:
                notes += self._restore_core(state["core"])
            assembly.config.update(state["counters"])
            for name, module in modules.items():
                if name in state["modules"]:
                    _restore_module(module, state["modules"][name])
            _write_files(self._home, state.get("files", {}))
            assembly.set_mode(state["training"])
            notes += [
                f"{key} was {state['config'][key]!r}, and is now {value!r}"
                for key, value in _plain(assembly.config).items()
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
        """Returns the ways in which the run is not as it was."""
        assembly, run = self._assembly, self._assembly.run
        notes = (
            []
            if state["replay"]
            else ["replay was not saved (set save_replay_buf=True, or use save_checkpoint)"]
        )
        run.restore(state)
        if changes := _defaults.changes(
            state["defaults"], self._changeable_settings(), assembly.model_settings
        ):
            run.reconfigure(run.config.effective(changes))
        problems = run.restore_source(state)
        if state["stale"] and not problems:
            run.reset_source()
            problems = ["the envs had been stepped outside train"]
        assembly.show_observations()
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
