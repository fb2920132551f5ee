"""An agent's modules and config, kept in step with the model that they add up to. ``Agent`` is its public face."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.goals._part import Part
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.modular import _building
from tf2rl_offpolicy.modular._blueprint import PART_KEYS, Blueprint, own_keys
from tf2rl_offpolicy.modular._config import COUNTERS, STANDARD_DEFAULTS, Config, StandardKeys, check_entry
from tf2rl_offpolicy.modular._logger import Logger
from tf2rl_offpolicy.modular._module import Experience, Module
from tf2rl_offpolicy.modular._source import AgentEnvs
from tf2rl_offpolicy.replay._steps import Steps
from tf2rl_offpolicy.trainer._portable import describe
from tf2rl_offpolicy.training._run import Run


class Assembly:
    def __init__(self) -> None:
        self.modules: dict[str, Any] = {}
        self.config, self.is_training = Config({**STANDARD_DEFAULTS, **dict.fromkeys(COUNTERS, 0)}), True
        self.given: set[str] = set()  # The config keys that the user has set.
        self.keys_set_by_hooks: dict[str, Any] = {}  # With the value that each had before.
        self.model: OffPolicyAlgorithm | None = None
        self.model_settings: dict[str, Any] = {}  # As the latest blueprint had them, in their short form.
        self.is_in_train = False
        self.after_step: list[Callable[[], None]] = []  # What hooks have asked for in the middle of a step.
        self.optimize_hooks: list[Callable[[], None]] = []
        self._is_in_hook = False
        # What the replay module hands back, within a step of `train`.
        self._to_store: list[Steps] | None = None

    def required_model(self) -> OffPolicyAlgorithm:
        if self.model is None:
            raise UsageError(
                "The agent has no model, since it has no standard algorithm module, such as TD3()."
            )
        return self.model

    @property
    def run(self) -> Run:
        return self.required_model().trainer.run

    @property
    def source(self) -> AgentEnvs:
        source = self.run.source
        assert isinstance(source, AgentEnvs)
        return source

    @property
    def _logger(self) -> Logger | None:
        logger = self.modules.get("logger")
        return logger if isinstance(logger, Logger) else None

    # Modules.

    def take_in(self, modules: Iterable[Any]) -> None:
        """Add the config keys of these modules, which are among ``self.modules``, and collect the hooks of all."""
        for module in modules:
            defaults = own_keys(module)
            # A part's keys are its attributes, so they replace those of a part that had its place.
            known = self.config.keys() & self.given if isinstance(module, Part) else self.config.keys()
            self.config.put_unchecked({key: value for key, value in defaults.items() if key not in known})
        own = {name: each for name, each in self.modules.items() if isinstance(each, Module)}
        self.optimize_hooks = _hooks(own.values(), "_optimize")
        # A step goes through the modules up to replay, is stored, and then goes through the rest.
        ordered = list(own.values())
        split = list(own).index("replay_buffer") + 1 if "replay_buffer" in own else len(own)
        self._hooks_to_replay = _hooks(ordered[:split], "_process_experience")
        self._hooks_after_replay = _hooks(ordered[split:], "_process_experience")

    def replace(self, name: str, module: Any) -> None:
        """Put ``module`` in under this name. If that fails, all is as it was."""
        old = self.modules.get(name)
        module_name, modules, config = module.module_name, dict(self.modules), dict(self.config)
        module.module_name, self.modules[name] = name, module
        try:
            self.take_in([module])
            if any(_building.shapes_model(each) for each in (module, old) if each is not None):
                if self.model is not None:
                    self.model.trainer.require_idle(f"Replacing {name!r}")
                self.build(name)
            else:
                self._reconfigure()
        except BaseException:
            module.module_name, self.modules = module_name, modules
            dict.clear(self.config)
            self.config.put_unchecked(config)
            self.take_in([])
            raise

    def _blueprint(self) -> Blueprint:
        for name, module in self.modules.items():
            for required in ["algorithm"] if isinstance(module, Part) else module.required_agent_modules:
                if required not in self.modules:
                    raise UsageError(
                        f"The module {name!r} needs one named {required!r}, but the agent has only: "
                        f"{', '.join(self.modules)}."
                    )
        blueprint = Blueprint(self.modules, self.config, self.given)
        for module in self.modules.values():
            if isinstance(module, Module):
                module.add_to_blueprint(blueprint)
        blueprint.complete()
        return blueprint

    def build(self, replaced: str | None = None) -> None:
        """Make the model. It inherits from the one before, but for what belonged to the module named ``replaced``."""
        blueprint = self._blueprint()
        blueprint.set_attributes()
        if blueprint.model_class:
            settings = blueprint.all_settings()
            self.model = _building.build(blueprint, settings, self.model, replaced)
            self.model_settings = {name: describe(name, value, {}) for name, value in settings.items()}
            self.modules.update(_building.joined_parts(self.model, self.modules))
            if logger := self._logger:
                self.model.set_logger(logger.core_logger)
            self.set_mode(self.is_training)
            _building.start_envs(self.run, self.modules["env"].seed)
            self.show_observations()
        self.config.put_unchecked(blueprint.derived)

    def show_observations(self) -> None:
        """Give the env module the observations of the run's source, which has reset or restored the envs."""
        self.modules["env"].state = self.run.observations.join(self.source.raw)

    def set_mode(self, is_training: bool) -> None:
        self.is_training = is_training
        if "state_normalizer" in self.modules and self.model is not None:
            self.modules["state_normalizer"].follow_mode()

    # The config.

    def change(self, entries: Mapping[str, Any]) -> None:
        """Take up changes to the config: all of them, or none."""
        config, fixed = self.config, StandardKeys.names_of("fixed")
        entries = {key: check_entry(key, value, config) for key, value in entries.items()}
        for key, value in entries.items():
            if key in fixed and value != config[key]:
                raise UsageError(
                    f"{key} cannot change once an agent is made. Put it in the config beforehand."
                )
        before, given = dict(config), self.given
        config.put_unchecked(entries)
        self.given = given | entries.keys()
        try:
            if entries.keys() & {*STANDARD_DEFAULTS, *PART_KEYS}:
                self._reconfigure()
        except BaseException:
            config.put_unchecked(before)
            self.given = given
            raise
        if self._is_in_hook:
            for key in entries.keys() - set(COUNTERS):
                self.keys_set_by_hooks.setdefault(key, before[key])

    def _reconfigure(self) -> None:
        blueprint = self._blueprint()
        if self.model is not None:
            settings = blueprint.all_settings()
            described = {name: describe(name, value, {}) for name, value in settings.items()}
            changed = {name for name in described if described[name] != self.model_settings.get(name)}
            self.run.reconfigure({name: settings[name] for name in changed - {"goal_curiosity"}})
            self.model_settings = described
        blueprint.set_attributes()
        self.config.put_unchecked(blueprint.derived)

    # Hooks.

    def call_as_hooks(self, hooks: Iterable[Callable[..., None]], *arguments: Any) -> None:
        """Saves keep the config keys that these calls set."""
        outer, self._is_in_hook = self._is_in_hook, True
        try:
            for hook in hooks:
                hook(*arguments)
        finally:
            self._is_in_hook = outer

    def optimize(self) -> None:
        self.config.put_unchecked({"opt_steps": self.config.opt_steps + 1})
        self.call_as_hooks(self.optimize_hooks)

    def begin_experience(self, experience: Experience) -> None:
        """Count a step, and show it to the modules up to replay."""
        env, steps_before = self.modules.get("env"), self.config.env_steps
        if logger := self._logger:
            logger.before_step()
        self.config.put_unchecked({"env_steps": steps_before + (1 if env is None else env.num_envs)})
        self.call_as_hooks(self._hooks_to_replay, experience)
        self._experience, self._steps_before = experience, steps_before

    def finish_experience(self) -> None:
        """Show that step to the other modules."""
        steps_before = self._steps_before  # A hook may process an experience of its own.
        self.call_as_hooks(self._hooks_after_replay, self._experience)
        if logger := self._logger:
            logger.after_step(steps_before)

    # Steps into the run.

    @contextlib.contextmanager
    def in_train(self) -> Iterator[None]:
        """In this context the run's steps go through the modules, and only ``optimize`` makes updates due."""
        source, self.is_in_train = self.source, True
        source.through_modules = self._through_modules
        try:
            with self.run.schedule.manual():
                yield
        finally:
            self.is_in_train, self.after_step, source.through_modules, source.policy = False, [], None, None

    def _through_modules(self, experience: Experience) -> Steps:
        self.modules["env"].state = experience.reset_state
        self._to_store = []
        try:
            self.begin_experience(experience)
        finally:
            all_steps, self._to_store = self._to_store, None
        if not all_steps:
            raise UsageError("The replay buffer's _process_experience must call super()._process_experience.")
        for steps in all_steps[:-1]:  # A subclass of the replay module has added steps of its own.
            self.run.observe(steps, self.source.is_monitored)
        return all_steps[-1]

    def store(self, experience: Experience) -> None:
        """For the replay module. In ``train``, the step is handed back to the run, which is waiting for it."""
        run, steps = self.run, self.source.steps_of(experience)
        if self._to_store is not None:
            self._to_store.append(steps)
            return
        if not self.is_in_train and run.explorer.guide and run.explorer.guide.cuts_episodes:
            raise UsageError("go_reset_percent cuts episodes short, which only train can do. Leave it out.")
        with run.schedule.manual():
            run.observe(steps, run.source.is_monitored)


def _hooks(modules: Iterable[Module], name: str) -> list[Any]:
    return [getattr(module, name) for module in modules if hasattr(module, name)]


def assembly_of(module: Module) -> Assembly:
    return module.agent.assembly
