"""The hyperparameter files of the RL Baselines3 Zoo, as settings of ``train``.

Such a file has an entry for each env. The Zoo passes some of their values to ``eval``. Here they are only parsed.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf2rl_offpolicy import _presets
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.envs._make import is_atari
from tf2rl_offpolicy.state._yaml import setting_name

_STEPS = "n_timesteps"  # Every entry has it.
# By the name of a file: the algorithm here.
_FILES = {"qrdqn": "dqn", **{name: name for name in ("dqn", "sac", "td3", "ddpg", "tqc", "crossq")}}
_OTHER_FILES = ("a2c", "ars", "ppo", "ppo_lstm", "trpo")
_ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
_OWN_ENV = "Wrap the env in a function of your own, and name that as ENV, as in my_envs:make."
_CODE = {  # The keys that name code, and what to do instead.
    "env_wrapper": _OWN_ENV,
    "vec_env_wrapper": _OWN_ENV,
    "frame_stack": "Outside Atari, use --set history=N.",
    "callback": "Use a callback from Python.",
    "monitor_kwargs": "Use a Monitor from Python.",
}


def is_zoo_file(written: Mapping[str, Any]) -> bool:
    return _STEPS in written or any(
        isinstance(entry, dict) and _STEPS in entry and not name.endswith("_kwargs")
        for name, entry in written.items()
    )


def settings_in(written: Mapping[str, Any], file: Path, algo: str, env_id: str) -> dict[str, Any]:
    """The entry for ``env_id``, which is empty if the env has no id. It goes with no preset, as in the Zoo."""
    stem = file.stem.lower()
    if stem in _OTHER_FILES or _FILES.get(stem, algo) != algo:
        raise UsageError(f"{file} holds the Zoo's settings for {stem}, not for {algo}.")
    atari = bool(env_id) and is_atari(env_id)
    entry = dict(written if _STEPS in written else written[_entry_name(written, file, env_id, atari)])
    try:
        if atari:
            entry = _without_atari_wrappers(entry)
        return {"preset": [_presets.NONE], **_translated(entry, stem == "qrdqn")}
    except UsageError as error:
        raise UsageError(f"The entry of {file} for {env_id or 'this env'} cannot be used: {error}") from None


def _entry_name(written: Mapping[str, Any], file: Path, env_id: str, atari: bool) -> str:
    """The env's own entry, or else that of another version of the env, of all Atari games, or the default."""
    if (name := setting_name(env_id)) in written:
        return name
    game = re.sub(r"_v\d+$", "", name)
    versions = sorted(each for each in written if game and re.fullmatch(rf"{re.escape(game)}_v\d+", each))
    found = next(
        (each for each in (*versions[-1:], "atari" if atari else "default") if each in written), None
    )
    if found is None:
        raise UsageError(
            f"{file} has no entry for {env_id or 'this env'}, and no default. It has {', '.join(written)}."
        )
    if found != "atari":
        warnings.warn(
            f"{file} has no entry for {env_id or 'this env'}, so its entry {found} is used.", stacklevel=1
        )
    return found


def _without_atari_wrappers(entry: dict[str, Any]) -> dict[str, Any]:
    """``train`` prepares every Atari game in the usual way by itself. The wrapper's arguments go to it."""
    wrappers = entry.get("env_wrapper")
    wrapper = wrappers[0] if isinstance(wrappers, list) and len(wrappers) == 1 else wrappers
    if isinstance(wrapper, dict) and wrapper.keys() == {_ATARI_WRAPPER}:
        entry["env_kwargs"] = {**entry.get("env_kwargs", {}), **wrapper[_ATARI_WRAPPER]}
        wrapper = _ATARI_WRAPPER
    usual = {"env_wrapper": wrapper == _ATARI_WRAPPER, "frame_stack": entry.get("frame_stack") == 4}
    return {name: value for name, value in entry.items() if not usual.get(name)}


def _translated(entry: dict[str, Any], is_qrdqn: bool) -> dict[str, Any]:
    for name, advice in _CODE.items():
        if name in entry:
            raise UsageError(f"it has {name}: {entry[name]}. {advice}")
    for name in ("policy_kwargs", "replay_buffer_kwargs", "normalize"):
        if isinstance(entry.get(name), str):
            entry[name] = _parsed(name, entry[name])
    entry["steps"] = entry.pop(_STEPS)
    if isinstance(rate := entry.get("learning_rate"), str) and rate.startswith("lin_"):
        entry["learning_rate"] = {"start": _parsed("learning_rate", rate.removeprefix("lin_")), "end": 0.0}
    if (kind := entry.pop("noise_type", None)) is not None:
        entry["action_noise"] = _noise(str(kind).strip(), entry.pop("noise_std", None))
    entry |= _normalization(entry.pop("normalize", False))
    return _presets.with_qrdqn_defaults(entry) if is_qrdqn else entry


def _noise(kind: str, sigma: Any) -> dict[str, Any]:
    if kind not in ("normal", "ornstein-uhlenbeck") or sigma is None:
        raise UsageError("noise_type must be normal or ornstein-uhlenbeck, with a noise_std.")
    return {"sigma": sigma} if kind == "normal" else {"sigma": sigma, "theta": 0.15}


def _normalization(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        return {"normalize": given, "normalize_rewards": given}
    if others := sorted(given.keys() - {"norm_obs", "norm_reward", "norm_obs_keys"}):
        raise UsageError(f"normalize has {others[0]}, which only VecNormalize in Python takes.")
    observations = given.get("norm_obs", True) and (given.get("norm_obs_keys") or True)
    return {"normalize": observations, "normalize_rewards": given.get("norm_reward", True)}


def _parsed(name: str, text: str) -> Any:
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise UsageError(
            f"{name} is {text!r}. It may hold plain values, dict(...) and classes such as nn.Tanh, but no other code."
        ) from None


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        if any(each.arg is None for each in node.keywords):
            raise ValueError("it unpacks a dict")
        return {each.arg: _value(each.value) for each in node.keywords}
    if isinstance(node, ast.Dict):
        return {
            ast.literal_eval(key or node): _value(each)
            for key, each in zip(node.keys, node.values, strict=True)
        }
    if isinstance(node, (ast.List, ast.Tuple)):
        return [_value(each) for each in node.elts]
    if isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("nn", "th.nn", "torch.nn"):
        return node.attr
    return ast.literal_eval(node)
