"""From a command line and a config file to the settings of a run."""

from __future__ import annotations

import dataclasses
import importlib
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from tf2rl_offpolicy._schedules import LinearDecay
from tf2rl_offpolicy._settings import (
    Settings,
    checked,
    flag,
    integer,
    mapping,
    number,
    optional,
    refuse_unknown,
    setting,
)
from tf2rl_offpolicy.cli import _yaml
from tf2rl_offpolicy.envs._make import make_env
from tf2rl_offpolicy.envs._member import require_gymnasium

ALGORITHMS = ("dqn", "sac", "td3", "ddpg")

# The run folder decides these.
NOT_FOR_RUNS = ("tensorboard_log", "create_eval_env", "monitor_wrapper")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    steps: int = setting(100_000, integer(1), "Env steps in all. A larger number extends a run.")
    n_envs: int = setting(1, integer(1), "Envs to step together.")
    env_kwargs: Any = setting(None, optional(mapping), "Arguments for the env.")
    normalize: bool = setting(False, flag, "Standardise observations by running statistics.")
    eval_freq: int = setting(10_000, integer(), "Env steps between evaluations. 0: only at the end.")
    eval_episodes: int = setting(10, integer(), "Episodes in each evaluation. 0: none at all.")
    checkpoint_freq: int = setting(10_000, integer(1), "Env steps between checkpoints.")
    strict_resume: bool = setting(False, flag, "Refuse an env that could not be restored exactly.")


@dataclasses.dataclass(frozen=True)
class Plan:
    algo: str
    env: str
    run: RunSettings
    model: dict[str, Any]  # As typed.

    def default_folder(self) -> Path:
        name = re.sub(r"[^\w.-]+", "_", self.env)
        return Path("runs", f"{self.algo}-{name}-seed{self.model['seed']}")

    def make_env(self) -> Any:
        module, _, name = self.env.partition(":")
        kwargs = self.run.env_kwargs or {}
        factory = getattr(_import(module), name, None) if name else None
        try:
            env = factory(**kwargs) if callable(factory) else make_env(self.env, **kwargs)
        except TypeError as error:
            if "argument" not in str(error):
                raise
            raise UsageError(f"env_kwargs {kwargs} do not fit {self.env}: {error}") from None
        require_gymnasium(env)
        return env

    def model_arguments(self) -> dict[str, Any]:
        return {name: _as_object(name, value) for name, value in self.model.items()}


def _import(module: str) -> Any:
    if "" not in sys.path:
        sys.path.append("")  # An installed command does not look in the working folder by itself.
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"The env's module {module!r} cannot be imported: {error}. Run from its folder."
        ) from None


def _as_object(name: str, value: Any) -> Any:
    """The few settings that are objects in Python have a form in YAML."""
    if name.endswith("learning_rate") and isinstance(value, dict):
        refuse_unknown(name, value, ("start", "end"))
        return LinearDecay(checked(f"{name}.start", value.get("start"), number(0)), value.get("end", 0.0))
    if name == "action_noise" and value is not None:
        noise = value if isinstance(value, dict) else {"sigma": value}
        refuse_unknown(name, noise, ("sigma", "theta", "dt"))
        kind = OrnsteinUhlenbeckActionNoise if noise.keys() - {"sigma"} else NormalActionNoise
        return kind(0.0, **{"sigma": 0.1, **noise})
    return value


def _assign(values: dict[str, Any], assignment: str) -> None:
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"--set takes KEY=VALUE, as in --set gamma=0.98, but got {assignment!r}.")
    *parents, last = key.strip().split(".")
    for parent in parents:
        values[parent] = dict(values[parent]) if isinstance(values.get(parent), dict) else {}
        values = values[parent]
    values[last] = _yaml.parse(text, f"--set {assignment}")


def plan(
    algo: str, env: str, file: Path | None, assignments: Sequence[str], flags: Mapping[str, Any]
) -> Plan:
    """Flags win over ``--set``, which wins over the file."""
    if algo.lower() not in ALGORITHMS:
        raise UsageError(f"There is no algorithm {algo!r}. {suggest(algo, ALGORITHMS)}")
    algo = algo.lower()
    values: dict[str, Any] = {"seed": 0, **({"action_noise": 0.1} if algo in ("td3", "ddpg") else {})}
    values.update(_yaml.read(file) if file else {})
    if str(values.get("algo", algo)).lower() != algo:
        raise UsageError(f"{file} holds settings for {values['algo']}, not for {algo}.")
    for name in ("algo", "env", "versions"):  # A run's record of itself.
        values.pop(name, None)
    for assignment in assignments:
        _assign(values, assignment)
    values.update(flags)
    for name in values.keys() & set(NOT_FOR_RUNS):
        raise UsageError(f"{name} is not a setting of train: the run folder decides it.")
    run = RunSettings(**{name: values.pop(name) for name in RunSettings.fields() if name in values})
    made = Plan(algo, env, run, values)
    made.make_env().close()
    return made
