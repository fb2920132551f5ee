"""The agent: named modules and a config, in front of one of the core's models."""

from __future__ import annotations

import datetime
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import checked, mapping, path
from tf2rl_offpolicy.goals._part import Part
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.models._portable import describe
from tf2rl_offpolicy.modular import _building
from tf2rl_offpolicy.modular._config import COUNTERS, STANDARD_DEFAULTS, Config, StandardKeys, check_entry
from tf2rl_offpolicy.modular._learner import AgentLearner
from tf2rl_offpolicy.modular._logger import Logger
from tf2rl_offpolicy.modular._module import Module
from tf2rl_offpolicy.modular._plan import PART_KEYS, Plan, own_keys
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
    """

    def __init__(self, module_list: Iterable[Any], config: Mapping[str, Any]) -> None:
        self.module_dict: dict[str, Any] = {}
        self.config, self.training = Config(), True
        self.agent_name = self.agent_folder = ""
        self._model: OffPolicyAlgorithm | None = None
        self._described: dict[str, Any] = {}  # The model's settings, as last planned.
        self._moved_keys: dict[str, Any] = {}  # The first value of each key that hooks have set.
        self._after_step: list[Callable[[], None]] = []
        self._in_hooks = False
        self._saves = Saves(self)
        for module in module_list:
            name = self._name_of(module)
            if name in self.module_dict:
                raise UsageError(f"Two modules are named {name!r}. Keep one, or give one another name.")
            self.module_dict[name] = module
        given = checked("config", config, mapping)
        self._given = set(given)
        self.config._put({**STANDARD_DEFAULTS, **dict.fromkeys(COUNTERS, 0)})
        self._attach(self.module_dict.values())
        self.config._put({key: check_entry(key, value, self.config) for key, value in given.items()})
        if self.config.parent_folder is None:
            raise UsageError("The config needs parent_folder: the place for the agent's logs and saves.")
        stamp = datetime.datetime.now().astimezone().strftime("%Y%m%d_%H%M%S_%f")
        self.agent_name = self.config.agent_name or f"agent_{stamp}"
        self.agent_folder = str(local(self.config.parent_folder) / self.agent_name)
        self.config._put({"agent_name": self.agent_name})
        self._build(None)
        with naming(self.agent_folder):
            Path(self.agent_folder).mkdir(parents=True, exist_ok=True)
        self.config._send_changes_to(self._change)
        self._set_up(list(self.module_dict.values()))
        self._saves.start(Path(self.agent_folder, _DEFAULT_SAVE))
        self._saves.write_config()

    # Modules.

    def __getattr__(self, name: str) -> Any:
        modules = vars(self).get("module_dict", {})
        if name in modules:
            return modules[name]
        if name.startswith("_") or hasattr(Agent, name):
            return super().__getattribute__(name)
        targets = self.algorithm.targets if self._model is not None else {}
        if name in targets:
            return targets[name]
        raise AttributeError(f"The agent has no module {name!r}. {suggest(name, [*modules, *targets])}")

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, (Module, Part)) or name in vars(self).get("module_dict", ()):
            raise UsageError(f"To add or replace a module, call agent.set_module({name!r}, module).")
        super().__setattr__(name, value)

    def _name_of(self, module: Any) -> str:
        if not isinstance(module, (Module, Part)):
            fix = f" Make one: {module.__name__}(...)." if _is_module_class(module) else ""
            raise UsageError(f"{module!r} is among the modules, but is not a Module.{fix}")
        name = getattr(module, "module_name", None)
        if name is None:
            raise UsageError(f"{type(module).__name__}.__init__ must call super().__init__(module_name).")
        if isinstance(module, Module) and module._agent not in (None, self):
            raise UsageError(
                f"The module {name!r} is in another agent already. Make new modules for each agent."
            )
        return self._free(name)

    def _free(self, name: str) -> str:
        if not name.isidentifier() or name.startswith("_") or hasattr(Agent, name) or name in vars(self):
            raise UsageError(
                f"A module cannot be named {name!r}, since it has to be an attribute of the agent."
            )
        return name

    def _attach(self, modules: Iterable[Any]) -> None:
        for module in modules:
            defaults = own_keys(module)
            self.config._put({key: value for key, value in defaults.items() if key not in self.config})
            self.config._put(
                {key: defaults[key] for key in defaults.keys() - self._given if isinstance(module, Part)}
            )
            if isinstance(module, Module):
                module._agent = self
        own = [each for each in self.module_dict.values() if isinstance(each, Module)]
        self._experience_hooks = [
            each._process_experience for each in own if hasattr(each, "_process_experience")
        ]
        self._optimize_hooks = [each._optimize for each in own if hasattr(each, "_optimize")]

    def _plan(self) -> Plan:
        for name, module in self.module_dict.items():
            for required in ["algorithm"] if isinstance(module, Part) else module.required_agent_modules:
                if required not in self.module_dict:
                    raise UsageError(
                        f"The module {name!r} needs one named {required!r}, but the agent has only: "
                        f"{', '.join(self.module_dict)}."
                    )
        return Plan(self.module_dict, self.config, self._given)

    def _build(self, replaced: str | None) -> None:
        plan = self._plan()
        plan.set_attributes()
        if plan.model_class:
            settings = plan.all_settings()
            self._model = _building.build(plan, settings, self._model, replaced)
            self._described = {name: describe(name, value, {}) for name, value in settings.items()}
            self.module_dict.update(_building.joined_parts(self._model, self.module_dict))
            if logger := self._logger:
                self._model.set_logger(logger._log)
            self._set_mode(self.training)
            _building.start_envs(self._model, self.env.seed)
            self._note_envs()
        self.config._put(plan.derived)

    def _note_envs(self) -> None:
        """The runner has reset or restored the envs."""
        model, runner = self.model, self.model._runner
        assert runner
        model._env_moves, self.env.state = (
            runner.env.unwrapped.call_count,
            self._learner.observations.join(runner._raw),
        )

    def _set_up(self, modules: Iterable[Any]) -> None:
        for module in modules:
            if isinstance(module, Module):
                module._setup()
                module.new_task()

    def set_module(self, module_name: str, module: Any) -> None:
        """Add a module under this name, or replace the one that has it, in its place in the order.

        If the core model depends on it, that is built anew and episodes start anew. All else is kept.
        """
        self._name_of(module)
        self._free(module_name)
        old = self.module_dict.get(module_name)
        if module is old:
            return
        if any(module is each for each in self.module_dict.values()):
            raise UsageError(f"This module is in the agent already, as {module.module_name!r}.")
        before = module.module_name, dict(self.module_dict), dict(self.config)
        module.module_name, self.module_dict[module_name] = module_name, module
        try:
            self._attach([module])
            if any(_building.shapes_model(each) for each in (module, old) if each is not None):
                if self._model is not None:
                    self._model._require_idle(f"Replacing {module_name!r}")
                self._build(module_name)
            else:
                self._reconfigure(self._plan())
        except BaseException:
            module.module_name, self.module_dict = before[:2]
            dict.clear(self.config)
            self.config._put(before[2])
            self._attach([])
            raise
        self._set_up([self.module_dict[module_name]])

    def new_task(self) -> None:
        for module in list(self.module_dict.values()):
            if isinstance(module, Module):
                module.new_task()

    @property
    def model(self) -> OffPolicyAlgorithm:
        if self._model is None:
            raise UsageError(
                "The agent has no model, since it has no standard algorithm module, such as TD3()."
            )
        return self._model

    @property
    def _learner(self) -> AgentLearner:
        learner = self.model._learner
        assert isinstance(learner, AgentLearner)
        return learner

    @property
    def _logger(self) -> Logger | None:
        logger = self.module_dict.get("logger")
        return logger if isinstance(logger, Logger) else None

    # The config.

    def _change(self, entries: Mapping[str, Any]) -> None:
        """Take up changes to the config: all of them, or none."""
        config, fields = self.config, StandardKeys.fields()
        entries = {key: check_entry(key, value, config) for key, value in entries.items()}
        for key, value in entries.items():
            if key in fields and fields[key].metadata["fixed"] and value != config[key]:
                raise UsageError(
                    f"{key} cannot change once an agent is made. Put it in the config beforehand."
                )
        before, given = dict(config), self._given
        config._put(entries)
        self._given = given | entries.keys()
        try:
            if any(key in fields or key in PART_KEYS for key in entries):
                self._reconfigure(self._plan())
        except BaseException:
            config._put(before)
            self._given = given
            raise
        if self._in_hooks:
            self._moved_keys = {
                **{key: before[key] for key in entries if key not in COUNTERS},
                **self._moved_keys,
            }

    def _move(self, entries: Mapping[str, Any]) -> None:
        """Change the config as a hook would."""
        self._call([self._change], entries)

    def _reconfigure(self, plan: Plan) -> None:
        if self._model is not None:
            settings = plan.all_settings()
            described = {name: describe(name, value, {}) for name, value in settings.items()}
            changed = {
                name: settings[name] for name in described if described[name] != self._described.get(name)
            }
            self._learner.reconfigure({name: changed[name] for name in changed.keys() - {"goal_curiosity"}})
            self._described = described
        plan.set_attributes()
        self.config._put(plan.derived)

    # Learning.

    def _set_mode(self, training: bool) -> None:
        self.training = training
        if "state_normalizer" in self.module_dict and self._model is not None:
            self.state_normalizer._follow_mode()

    def train_mode(self) -> None:
        self._set_mode(True)

    def eval_mode(self) -> None:
        """The policy stops exploring, and the normaliser stops learning."""
        self._set_mode(False)

    def _call(self, hooks: list[Any], *arguments: Any) -> None:
        outer, self._in_hooks = self._in_hooks, True
        try:
            for hook in hooks:
                hook(*arguments)
        finally:
            self._in_hooks = outer

    def process_experience(self, experience: Any) -> None:
        """Count a step of every env, and show it to each module's ``_process_experience`` in order."""
        before, env, logger = self.config.env_steps, self.module_dict.get("env"), self._logger
        if logger:
            logger._carry_on()
        self.config._put({"env_steps": before + (1 if env is None else env.num_envs)})
        self._call(self._experience_hooks, experience)
        if logger:
            logger._stepped(before)

    def optimize(self) -> None:
        """Count a step of optimisation, and call each module's ``_optimize`` in order."""
        self.config._put({"opt_steps": self.config.opt_steps + 1})
        self._call(self._optimize_hooks)

    # Files.

    def _subfolder(self, name: PathLike | None) -> Path:
        return self.agent_folder / local(_DEFAULT_SAVE if name is None else checked("subfolder", name, path))

    def _save(self, folder: Path, whole: bool) -> None:
        save = functools.partial(self._saves.save, folder, whole=whole)
        if self._model is not None and self._learner.agent:  # A hook asks, in the middle of a step.
            self._after_step.append(save)
        else:
            save()

    def _load(self, folder: Path) -> None:
        if self._model is not None:
            self._model._require_idle("Loading")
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
        self._learner.settle()
        return self.model.export(directory, format, force=force)
