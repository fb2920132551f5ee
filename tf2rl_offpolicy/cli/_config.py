"""From a command line, presets and a config file to the settings of a run."""

from __future__ import annotations

import dataclasses
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tf2rl_offpolicy
from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from tf2rl_offpolicy._schedules import LinearDecay
from tf2rl_offpolicy._settings import (
    Expected,
    Settings,
    checked,
    either,
    flag,
    integer,
    mapping,
    number,
    optional,
    refuse_unknown,
    setting,
    text,
)
from tf2rl_offpolicy._spaces import Observations, Space
from tf2rl_offpolicy.cli import _folder, _presets, _process, _yaml
from tf2rl_offpolicy.cli._envs import EnvMaker, resolve

ALGORITHMS = {"dqn": "DQN", "sac": "SAC", "tqc": "TQC", "crossq": "CrossQ", "td3": "TD3", "ddpg": "DDPG"}

# The run folder decides these.
NOT_FOR_RUNS = ("tensorboard_log", "create_eval_env", "monitor_wrapper")
_BUFFERS = ("ReplayBuffer", "PrioritizedReplayBuffer", "HerReplayBuffer")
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
    env_kwargs: Any = setting(None, optional(mapping), "Arguments for the env.")
    normalize: Any = setting(
        False, either(flag, _keys), "Standardise observations by running statistics: all, or a list of keys."
    )
    prefill: str | None = setting(None, optional(text), "Logged transitions that replay starts with.")
    pretrain_epochs: int = setting(0, integer(), "First fit the policy to that log's actions, this often.")
    eval_freq: int = setting(10_000, integer(), "Env steps between evaluations. 0: only at the end.")
    eval_episodes: int = setting(10, integer(), "Episodes in each evaluation. 0: none at all.")
    eval_env_kwargs: Any = setting(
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
    algo: str
    env: str
    run: RunSettings
    model: dict[str, Any]  # As typed.
    presets: tuple[str, ...]
    observation_space: Space

    @property
    def maker(self) -> EnvMaker:
        return EnvMaker(self.env, self.run.env_kwargs or {})

    @property
    def model_class(self) -> Any:
        return getattr(tf2rl_offpolicy, ALGORITHMS[self.algo])

    @property
    def sees_pictures(self) -> bool:
        return any(len(leaf.shape) >= 3 for leaf in Observations(self.observation_space).leaves)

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
        return json.loads(json.dumps(self.settings(), default=str))

    def differences(self, record: Mapping[str, Any]) -> list[str]:
        """From an earlier ``record``. A run setting that its release lacked counts as being at its default."""
        before, now = {**RunSettings().as_dict(), **record}, self.record()
        shown = {key: (before.get(key, "unset"), now.get(key, "unset")) for key in {**before, **now}}
        return [f"{key}: was {old}, is now {new}" for key, (old, new) in shown.items() if old != new]

    def default_folder(self) -> Path:
        name = re.sub(r"[^\w.-]+", "_", self.env)
        variants = [each for each in self.presets if each == _presets.NONE or not _presets.find(each).envs]
        return Path("runs", "-".join([self.algo, name, *variants, f"seed{self.model['seed']}"]))

    def model_arguments(self) -> dict[str, Any]:
        return {name: _as_object(name, value) for name, value in self.model.items()}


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
    if name == "replay_buffer_class" and value is not None:
        if value not in _BUFFERS:
            raise UsageError(f"There is no replay_buffer_class {value!r}. {suggest(value, _BUFFERS)}")
        return getattr(tf2rl_offpolicy, value)
    return value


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


def plan(
    algo: str,
    env: str,
    file: Path | None,
    assignments: Sequence[str],
    flags: Mapping[str, Any],
    presets: Sequence[str] = (),
) -> Plan:
    """Flags win over ``--set``, which wins over the file, which wins over presets."""
    if algo.lower() not in ALGORITHMS:
        raise UsageError(f"There is no algorithm {algo!r}. {suggest(algo, ALGORITHMS)}")
    algo, written = algo.lower(), _yaml.read(file) if file else {}
    if str(written.get("algo", algo)).lower() != algo:
        raise UsageError(f"{file} holds settings for {written['algo']}, not for {algo}.")
    _folder.require_known_format(written, file)
    is_complete, named = "versions" in written, written.get("preset") or []
    if is_complete and presets:
        raise UsageError(f"{file} gives every setting, so --preset would change nothing. Use --set.")
    names = [str(name) for name in presets or (named if isinstance(named, list) else [named])]
    own = _presets.merged(
        *(nested(key, value) for key, value in written.items()), *map(_assigned, assignments), flags
    )
    for name in ("algo", "env", "preset", "versions"):  # A run's record of itself.
        if name in own and own.pop(name) != written.get(name):
            raise UsageError(f"{name} is not a setting for --set. See train --help.")
    for name in own.keys() & set(NOT_FOR_RUNS):
        raise UsageError(f"{name} is not a setting of train: the run folder decides it.")

    if own.get("eval_video"):
        _process.without_display()
    source = resolve(env)
    chosen = [] if is_complete else _presets.choose(algo, _versioned(source), names)
    kwargs = _presets.merged(*(each.settings for each in chosen), own).get("env_kwargs")
    with EnvMaker(env, checked("env_kwargs", kwargs, optional(mapping)) or {})() as made:
        space = made.observation_space
    below = _presets.settings_of(chosen, space)
    if own.get("prefill"):
        below["learning_starts"] = 0  # A warm-up fills replay, which the log has done.
    run, model = _split(_presets.merged({"seed": 0}, below, own))
    if not is_complete:
        names = [name for name in names if name.lower() == _presets.NONE][:1] + [each.name for each in chosen]
    return Plan(algo, env, run, model, tuple(map(str.lower, names)), space)


def _versioned(source: Any) -> str:
    """What presets are matched with. Gymnasium takes an id without a version for the latest one."""
    if not isinstance(source, str):
        return ""
    return source if re.search(r"-v\d+$", source) else f"{source}-v"
