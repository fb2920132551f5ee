"""From a command line, presets and a config file to the settings of a run."""

from __future__ import annotations

import dataclasses
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf2rl_offpolicy import _presets, _registry
from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import (
    Expected,
    Settings,
    checked,
    either,
    flag,
    integer,
    mapping,
    optional,
    setting,
    text,
)
from tf2rl_offpolicy._spaces import Observations, Space
from tf2rl_offpolicy.cli import _folder, _process, _zoo
from tf2rl_offpolicy.cli._envs import EnvMaker, resolve
from tf2rl_offpolicy.state import _yaml

# The run folder decides these.
NOT_FOR_RUNS = ("tensorboard_log", "create_eval_env", "monitor_wrapper")
# A run's record of itself, beside its settings.
_RECORD = ("algo", "env", "preset", "given", "versions")
_LARGE = 10_000_000  # Weights times batch size.


def _keys(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(key, str) for key in value):
        raise Expected("a list of the observation's keys")
    return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    steps: int = setting(100_000, integer(1), "Env steps in all. A larger number extends a run.")
    n_envs: int = setting(1, integer(1), "Envs to step together.")
    actors: int = setting(0, integer(), "Dask workers that play, each with `n_envs` envs. 0: none.")
    env_kwargs: dict[str, Any] | None = setting(None, optional(mapping), "Arguments for the env.")
    normalize: bool | list[str] = setting(
        False, either(flag, _keys), "Standardise observations by running statistics: all, or a list of keys."
    )
    normalize_rewards: bool = setting(False, flag, "Divide rewards by the running spread of the return.")
    prefill: str | None = setting(None, optional(text), "Logged transitions that replay starts with.")
    pretrain_epochs: int = setting(0, integer(), "First fit the policy to that log's actions, this often.")
    log: str | None = setting(None, optional(text), "A log that is kept apart, and gives half of each batch.")
    eval_freq: int = setting(10_000, integer(), "Env steps between evaluations. 0: only at the end.")
    eval_episodes: int = setting(10, integer(), "Episodes in each evaluation. 0: none at all.")
    eval_env_kwargs: dict[str, Any] | None = setting(
        None, optional(mapping), "Laid over `env_kwargs` for evaluations, `eval` and `record`."
    )
    eval_max_steps: int = setting(
        10_000, integer(1), "An evaluation's episode is cut here, unless the env has a `TimeLimit`."
    )
    eval_video: bool = setting(False, flag, "Show an episode of each evaluation in TensorBoard.")
    checkpoint_freq: int = setting(10_000, integer(1), "Env steps between checkpoints.")
    strict_resume: bool = setting(False, flag, "Refuse an env that could not be restored exactly.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_unused("prefill", "pretrain_epochs")
        self.refuse_unused("eval_episodes", "eval_video")

    def eval_maker(self, env: str, pictures: bool = False) -> EnvMaker:
        kwargs = {**(self.env_kwargs or {}), **(self.eval_env_kwargs or {})}
        return EnvMaker(env, kwargs, self.eval_max_steps, pictures)


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that decides a run of ``train``."""

    algo: str
    env: str
    run: RunSettings
    model: dict[str, Any]  # As typed.
    presets: tuple[str, ...]
    observation_space: Space
    # What the user chose, the names of presets included. All else is a default. None: it is not known.
    given: dict[str, Any] | None
    is_complete: bool  # Whether a run's own config.yaml has given every setting.

    @property
    def maker(self) -> EnvMaker:
        return EnvMaker(self.env, self.run.env_kwargs or {})

    @property
    def model_name(self) -> str:
        return _registry.command_names()[self.algo]

    @property
    def sees_pictures(self) -> bool:
        return Observations(self.observation_space).has_pictures

    @property
    def is_large(self) -> bool:
        """Whether an update is worth several threads. That has to be guessed before TensorFlow starts."""
        layers, batch = ([64, 64], 32) if self.algo == "dqn" else ([256, 256], 256)
        try:
            options = self.model.get("policy_kwargs") or {}
            layers = options.get("net_arch", options.get("layers")) or layers
            widths = itertools.pairwise(layers["qf"] if isinstance(layers, dict) else layers)
            return bool(sum(a * b for a, b in widths) * self.model.get("batch_size", batch) >= _LARGE)
        except (AttributeError, KeyError, TypeError):  # The model will say what is wrong.
            return False

    def settings(self) -> dict[str, Any]:
        return {"algo": self.algo, "env": self.env, **self.run.as_dict(), **self.model}

    def record(self) -> dict[str, Any]:
        """The settings as JSON."""
        return json.loads(json.dumps({**self.settings(), "given": self.given}, default=str))

    def differences(self, record: Mapping[str, Any]) -> list[str]:
        """From an earlier ``record``. A run setting that its release lacked counts as being at its default."""
        before, now = {**RunSettings().as_dict(), **record}, self.record()
        keys = ["algo", "env", *_settings_in({**before, **now})]
        shown = {key: (before.get(key, "unset"), now.get(key, "unset")) for key in keys}
        return [f"{key}: was {old}, is now {new}" for key, (old, new) in shown.items() if old != new]

    def resuming(self, record: Mapping[str, Any]) -> Plan:
        """This plan with the defaults of the earlier run that left ``record``, in place of today's.

        What the user chose then and leaves out now is not taken over, so that it counts as a difference.
        """
        then, now = record.get("given"), dict(self.given or {})
        asked = now.pop("preset", [])
        if then is None:  # Format 1 did not record it.
            then, same_presets = {}, list(self.presets) == record.get("preset", list(self.presets))
        else:
            same_presets = asked == then.get("preset", [])
        if self.is_complete or not same_presets or (record["algo"], record["env"]) != (self.algo, self.env):
            return self
        today = _settings_in(self.settings())
        values = {name: today[name] for name in then.keys() & today.keys()}
        for name, value in _settings_in(record).items():
            if name not in then:
                values[name] = value
            elif all(isinstance(each, dict) for each in (value, then[name], now.get(name))):
                values[name] = {key: each for key, each in value.items() if key not in then[name]}
        run, model = _split(
            _presets.merged(values, _implied({k: v for k, v in now.items() if k not in then}), now)
        )
        return dataclasses.replace(
            self, run=run, model=model, presets=tuple(record.get("preset", self.presets))
        )

    def default_folder(self) -> Path:
        name = re.sub(r"[^\w.-]+", "_", self.env)
        variants = [each for each in self.presets if each == _presets.NONE or not _presets.find(each).envs]
        return Path("runs", "-".join([self.algo, name, *variants, f"seed{self.model['seed']}"]))

    def model_arguments(self) -> dict[str, Any]:
        return {name: _presets.as_object(name, value) for name, value in self.model.items()}


def _settings_in(record: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name not in _RECORD}


def _implied(own: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that follow from what the user has chosen.

    A log fills replay, so it needs no warm-up. A policy to start from brings its own scaling.
    """
    return {
        **({"learning_starts": 0} if own.get("prefill") else {}),
        **({"normalize": False} if own.get("start_from") else {}),
    }


def nested(key: str, value: Any) -> dict[str, Any]:
    for part in reversed(_yaml.setting_name(key).split(".")):
        value = {part: value}
    return value


def _assigned(assignment: str) -> dict[str, Any]:
    key, equals, value = assignment.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"--set takes KEY=VALUE, as in --set gamma=0.98, but got {assignment!r}.")
    return nested(key, _yaml.parse(value, f"--set {assignment}"))


def _split(values: Mapping[str, Any]) -> tuple[RunSettings, dict[str, Any]]:
    model = dict(values)
    return RunSettings(**{name: model.pop(name) for name in RunSettings.fields() if name in model}), model


def read_settings(algo: str | None, file: Path | None, default: str = "") -> tuple[str, dict[str, Any]]:
    """The algorithm's name in lower case, and what ``file`` holds."""
    written = _yaml.read(file) if file else {}
    algo = algo or str(written.get("algo", default))
    if algo.lower() not in (known := _registry.command_names()):
        raise UsageError(f"There is no algorithm {algo!r}. {suggest(algo, known)}")
    if str(written.get("algo", algo)).lower() != algo.lower():
        raise UsageError(f"{file} holds settings for {written['algo']}, not for {algo.lower()}.")
    _folder.require_known_format(written, file)
    return algo.lower(), _folder.upgraded(written)


def own_settings(
    command: str, written: Mapping[str, Any], assignments: Sequence[str], flags: Mapping[str, Any]
) -> dict[str, Any]:
    """All that the user has chosen."""
    own = _presets.merged(
        *(nested(key, value) for key, value in written.items()), *map(_assigned, assignments), flags
    )
    for name in _RECORD:
        if name in own and own.pop(name) != written.get(name):
            raise UsageError(f"{name} is not a setting for --set. See {command} --help.")
    if refused := sorted(own.keys() & set(NOT_FOR_RUNS)):
        raise UsageError(f"{refused[0]} is not a setting of {command}: the run folder decides it.")
    return own


def plan(
    algo: str,
    env: str,
    file: Path | None,
    assignments: Sequence[str],
    flags: Mapping[str, Any],
    presets: Sequence[str] = (),
) -> Plan:
    """Flags win over ``--set``, which wins over the file, which wins over presets."""
    algo, written = read_settings(algo, file)
    if file and _zoo.is_zoo_file(written):
        source = resolve(env)
        written = _zoo.settings_in(written, file, algo, source if isinstance(source, str) else "")
    if "versions" in written and "updates" in written:
        raise UsageError(f"{file} holds the settings of a run of fit. Go on from that run with --start-from.")
    is_complete, named = "versions" in written, written.get("preset") or []
    if is_complete and presets:
        raise UsageError(f"{file} gives every setting, so --preset would change nothing. Use --set.")
    names = [str(name) for name in presets or (named if isinstance(named, list) else [named])]
    own = own_settings("train", written, assignments, flags)
    if own.get("eval_video"):
        _process.without_display()
    source = resolve(env)
    chosen = [] if is_complete else _presets.choose(algo, _versioned(source), names)
    kwargs = _presets.merged(*(each.settings for each in chosen), own).get("env_kwargs")
    with EnvMaker(env, checked("env_kwargs", kwargs, optional(mapping)) or {})() as made:
        space = made.observation_space
    below = _presets.settings_of(chosen, space, own)
    run, model = _split(_presets.merged({"seed": 0}, below, _implied(own), own))
    given: dict[str, Any] | None = {**own, "preset": [name.lower() for name in names]}
    if is_complete:  # The run's first command line is to resume it as well.
        given = written.get("given") and _presets.merged(
            written["given"], *map(_assigned, assignments), flags
        )
    else:
        names = [name for name in names if name.lower() == _presets.NONE][:1] + [each.name for each in chosen]
    return Plan(algo, env, run, model, tuple(map(str.lower, names)), space, given, is_complete)


def _versioned(source: Any) -> str:
    """What presets are matched with. Gymnasium takes an id without a version for the latest one."""
    if not isinstance(source, str):
        return ""
    return source if re.search(r"-v\d+$", source) else f"{source}-v"
