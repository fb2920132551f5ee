"""The agent: named modules and a config, in front of one of the core's models."""

from __future__ import annotations

import datetime
import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import checked, mapping, path
from tf2rl_offpolicy.goals._part import Part
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.modular._assembly import Assembly
from tf2rl_offpolicy.modular._blueprint import own_keys
from tf2rl_offpolicy.modular._config import STANDARD_DEFAULTS, Config, check_entry
from tf2rl_offpolicy.modular._module import Module
from tf2rl_offpolicy.modular._saving import Saves
from tf2rl_offpolicy.state._files import PathLike, local, naming

_DEFAULT_SAVE = "checkpoint"


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for each in value:
            yield from _leaves(each)
    else:
        yield value


def config_to_agent(config_dict: Mapping[str, Any]) -> Agent:
    """The values that are modules, or nested lists of them, become the modules, and the rest the config."""
    modules: list[Any] = []
    config = {}
    entries = checked("config_dict", config_dict, mapping)
    for key, value in entries.items():
        items = list(_leaves(value))
        if any(isinstance(each, (Module, Part)) or _is_module_class(each) for each in items):
            modules += items
        else:
            config[key] = value
    known = {
        *STANDARD_DEFAULTS,
        *(key for each in modules if isinstance(each, (Module, Part)) for key in own_keys(each)),
    }
    # An empty list is a list of modules, unless it is under a key that a module reads.
    return Agent(
        modules, {key: value for key, value in config.items() if key in known or list(_leaves(value))}
    )


def _is_module_class(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, (Module, Part))


class Agent:
    """Each module is an attribute. ``model`` is the core's model that they add up to.

    The agent's folder is ``config.parent_folder / config.agent_name``. If it has a save, that is loaded.

    Attributes:
        module_dict (dict): The modules by name, in order.
        config (Config): The config.
        agent_folder (Path): It has the logs, the saves, and ``config.json`` with the config and each module's
            arguments.
        training (bool): ``train_mode()`` and ``eval_mode()`` set it. Without it, the policy does not explore and the
            normaliser does not learn.
    """

    def __init__(self, module_list: Iterable[Any], config: Mapping[str, Any]) -> None:
        self.assembly = assembly = Assembly()
        self.agent_name = self.agent_folder = ""
        for module in module_list:
            name = self._name_of(module)
            if name in assembly.modules:
                raise UsageError(f"Two modules are named {name!r}. Keep one, or give one another name.")
            assembly.modules[name] = module
        given = checked("config", config, mapping)
        assembly.given = set(given)
        self._attach(assembly.modules.values())
        assembly.take_in(assembly.modules.values())
        self.config.put_unchecked({key: check_entry(key, value, self.config) for key, value in given.items()})
        if self.config.parent_folder is None:
            raise UsageError("The config needs parent_folder: the place for the agent's logs and saves.")
        stamp = datetime.datetime.now().astimezone().strftime("%Y%m%d_%H%M%S_%f")
        self.agent_name = self.config.agent_name or f"agent_{stamp}"
        self.agent_folder = str(local(self.config.parent_folder) / self.agent_name)
        self.config.put_unchecked({"agent_name": self.agent_name})
        assembly.build()
        with naming(self.agent_folder):
            Path(self.agent_folder).mkdir(parents=True, exist_ok=True)
        self.config.send_changes_to(assembly.change)
        self._start(list(assembly.modules.values()))
        self._saves = Saves(assembly, Path(self.agent_folder))
        self._saves.start(Path(self.agent_folder, _DEFAULT_SAVE))
        self._saves.write_config()

    @property
    def module_dict(self) -> dict[str, Any]:
        return self.assembly.modules

    @property
    def config(self) -> Config:
        return self.assembly.config

    @property
    def model(self) -> OffPolicyAlgorithm:
        return self.assembly.required_model()

    # Modules.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(Agent, name) or "assembly" not in vars(self):
            return super().__getattribute__(name)
        if name in (modules := self.module_dict):
            return modules[name]
        targets = self.algorithm.targets if self.assembly.model is not None else {}
        if name in targets:
            return targets[name]
        raise AttributeError(f"The agent has no module {name!r}. {suggest(name, [*modules, *targets])}")

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, (Module, Part)) or ("assembly" in vars(self) and name in self.module_dict):
            raise UsageError(f"To add or replace a module, call agent.set_module({name!r}, module).")
        super().__setattr__(name, value)

    def _name_of(self, module: Any) -> str:
        if not isinstance(module, (Module, Part)):
            fix = f" Make one: {module.__name__}(...)." if _is_module_class(module) else ""
            raise UsageError(f"{module!r} is among the modules, but is not a Module.{fix}")
        name = getattr(module, "module_name", None)
        if name is None:
            raise UsageError(f"{type(module).__name__}.__init__ must call super().__init__(module_name).")
        return self._require_free(name)

    def _require_free(self, name: str) -> str:
        if not name.isidentifier() or name.startswith("_") or hasattr(Agent, name) or name in vars(self):
            raise UsageError(
                f"A module cannot be named {name!r}, since it has to be an attribute of the agent."
            )
        return name

    def _attach(self, modules: Iterable[Any]) -> None:
        for module in modules:
            if isinstance(module, Module):
                module.attach_to(self)

    def _start(self, modules: Iterable[Any]) -> None:
        for module in modules:
            if isinstance(module, Module):
                module.start_in_agent()

    def set_module(self, module_name: str, module: Any) -> None:
        """Add a module under this name, or replace the one that has it, in its place in the order.

        If the core model depends on it, that is built anew and episodes start anew. All else is kept.
        """
        self._name_of(module)
        self._require_free(module_name)
        if module is self.module_dict.get(module_name):
            return
        if any(module is each for each in self.module_dict.values()):
            raise UsageError(f"This module is in the agent already, as {module.module_name!r}.")
        self._attach([module])
        self.assembly.replace(module_name, module)
        self._start([self.module_dict[module_name]])

    def new_task(self) -> None:
        """Call that hook of every module."""
        for module in list(self.module_dict.values()):
            if isinstance(module, Module):
                module.new_task()

    # Learning.

    @property
    def training(self) -> bool:
        return self.assembly.is_training

    @training.setter
    def training(self, is_training: bool) -> None:
        self.assembly.set_mode(is_training)

    def train_mode(self) -> None:
        self.training = True

    def eval_mode(self) -> None:
        """The policy stops exploring, and the normaliser stops learning."""
        self.training = False

    def process_experience(self, experience: Any) -> None:
        """Count a step of every env, and show it to each module's ``_process_experience`` in order."""
        self.assembly.begin_experience(experience)
        self.assembly.finish_experience()

    def optimize(self) -> None:
        """Count a step of optimisation, and call each module's ``_optimize`` in order."""
        self.assembly.optimize()

    # Files.

    def _subfolder(self, name: PathLike | None) -> Path:
        return self.agent_folder / local(_DEFAULT_SAVE if name is None else checked("subfolder", name, path))

    def _save(self, folder: Path, whole: bool) -> None:
        save = functools.partial(self._saves.save, folder, whole=whole)
        if self.assembly.is_in_train:  # A hook asks, in the middle of a step.
            self.assembly.after_step.append(save)
        else:
            save()

    def _load(self, folder: Path) -> None:
        if self.assembly.model is not None:
            self.model.trainer.require_idle("Loading")
        self._saves.load(folder)

    def save(self, subfolder: PathLike | None = None) -> None:
        """Save into the agent's folder, under ``checkpoint`` by default. Replay needs ``save_replay_buf``."""
        self._save(self._subfolder(subfolder), whole=False)

    def load(self, subfolder: PathLike | None = None) -> None:
        """Take back what ``save`` wrote. The config stays as it is; a warning lists any differences."""
        self._load(self._subfolder(subfolder))

    def save_checkpoint(self, checkpoint_dir: PathLike) -> None:
        """Save everything, with replay and the logs. If this is interrupted, the checkpoint before still loads."""
        self._save(local(checked("checkpoint_dir", checkpoint_dir, path)), whole=True)

    def load_from_checkpoint(self, checkpoint_dir: PathLike) -> None:
        """Carry on from the newest complete checkpoint, bit for bit. Without one, ``FileNotFoundError``."""
        self._load(local(checked("checkpoint_dir", checkpoint_dir, path)))

    def export(self, directory: PathLike, format: str = "saved_model", *, force: bool = False) -> Path:
        """Export the policy with its normaliser, as a model's ``export`` does."""
        self.assembly.run.update()
        return self.model.export(directory, format, force=force)
