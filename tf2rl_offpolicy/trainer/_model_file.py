"""A trainer as the contents of a model's file, and back. docs/formats.md describes the file."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tf2rl_offpolicy import _registry
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Observations, space_from_json, space_to_json
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.networks._policy_options import canonical_policy_kwargs
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.trainer import _portable
from tf2rl_offpolicy.trainer._trainer import Trainer

# The first is saved as "policy_class". The second needs the env's id, which `load` may not be given.
UNSAVED_SETTINGS = ("policy", "create_eval_env")
SPACES = ("observation_space", "action_space")
# Every other key at the top of a file is a setting.
_OTHER_KEYS = (
    "format",
    "version",
    "written_by",
    "algorithm",
    "policy_class",
    "num_timesteps",
    "saved",
    "act",
    *SPACES,
)


def describe(trainer: Trainer, left_out: Collection[str] = ("device",)) -> tuple[State, dict[str, Any]]:
    """A model's file without the run's state and replay, and the user's code, which the file can only name."""
    run = trainer.run
    code: dict[str, Any] = {}
    settings = {
        name: _portable.to_json(name, value, run.algorithm.architecture.own_models, code)
        for name, value in run.config.as_dict().items()
        if name not in (*UNSAVED_SETTINGS, *left_out)
    }
    for name in trainer.missing.keys() - left_out:
        settings[name] = _portable.missing_marker(trainer.missing[name])
    try:
        act = trainer.predictor.act().get_state()
    except UsageError as problem:  # The model itself can still be loaded, given its code.
        act = {"problem": str(problem)}
    return {
        "algorithm": trainer.name,
        "policy_class": run.config.policy,
        "num_timesteps": 0 if "num_timesteps" in left_out else run.clock.steps,
        **{name: space_to_json(getattr(trainer, name)) for name in SPACES if name not in left_out},
        **settings,
        "saved": {
            "learner": None,
            "normalizer": run.normalizer.describe() if run.normalizer else None,
            "replay": None,
            "about": trainer.about(),
            "attributes": {},
            "stateful": {},
            "pickle": None,
        },
        "act": act,
    }, code


def settings_in(
    data: State, overrides: Mapping[str, Any], supplied: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings and spaces to make the model with, and the name of the code behind each setting that is missing.

    ``supplied`` is the user's code, by the name of its setting or by its own.
    """
    overrides = dict(overrides)
    if "policy_kwargs" in data and (given := overrides.pop("policy_kwargs", None)) is not None:
        supplied = {**supplied, **_own_code(given, data["policy_kwargs"])}
    settings, missing = {}, {}
    for name, value in data.items():
        if name not in _OTHER_KEYS and name not in overrides:
            try:
                settings[name] = _portable.from_json(name, value, supplied)
            except _portable.Missing as problem:
                if name == "policy_kwargs":
                    raise
                missing[name] = problem.what
    if "replay_buffer_class" in missing:
        settings.pop("replay_buffer_kwargs", None)
    config_class = _registry.algorithm_class(data["algorithm"]).config_class
    settings = config_class.without_idle({**settings, **overrides}, overrides)
    spaces = {name: supplied[name] if name in supplied else space_from_json(data[name]) for name in SPACES}
    return {"policy": data["policy_class"], "create_eval_env": False, **spaces, **settings}, missing


def _own_code(given: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """The code among ``policy_kwargs`` that were passed to ``load``. All else must be as it was saved."""
    code: dict[str, Any] = {}
    plain = _portable.to_json("policy_kwargs", canonical_policy_kwargs(given), {}, code)
    if plain.keys() != stored.keys() or any(plain[key] != stored[key] for key in plain.keys() - code.keys()):
        shown = {key: "..." if key in _portable.OWN_MODELS else value for key, value in stored.items()}
        raise UsageError(f"it was saved with policy_kwargs={shown}, and its weights do not fit {given}.")
    return code


def restore(trainer: Trainer, data: State, overrides: Mapping[str, Any]) -> None:
    """Give a trainer that was made from ``settings_in`` the file's state, but for replay."""
    run, saved = trainer.run, data["saved"]
    changed = [name for name, value in overrides.items() if value != data.get(name)]
    algorithm = run.algorithm.state_after_change(saved["learner"]["algorithm"], changed)
    run.set_state({**saved["learner"], "algorithm": algorithm, "due": 0})
    run.schedule.set_horizon(run.clock.horizon)
    run.episodes.open(0)  # Those that were open stayed behind, with the env.
    if "seed" in overrides:
        run.streams.reseed(overrides["seed"])
    if saved["normalizer"]:
        normalizer = Normalizer.from_description(saved["normalizer"])
        raw = normalizer.raw_observations if normalizer.norm_obs else Observations(trainer.observation_space)
        run.expect(raw, normalizer)


def restore_replay(trainer: Trainer, state: State, size: int | None = None) -> None:
    """Replace replay by a saved one, of the saved size by default."""
    buffer = trainer.run.replay.new_buffer(size or state["size"])
    buffer.set_state(state)
    trainer.replace_buffer(buffer)
