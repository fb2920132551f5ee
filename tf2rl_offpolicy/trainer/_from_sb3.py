"""Turning a model's file of Stable-Baselines3 into one of ours, which then loads like any other."""

from __future__ import annotations

import io
import warnings
from typing import Any

import numpy as np

from tf2rl_offpolicy import _presets, _registry
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Space, with_channels_last
from tf2rl_offpolicy.algorithms._base import Algorithm
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.envs._normalize import find_normalizer
from tf2rl_offpolicy.sb3_files._model import SavedModel
from tf2rl_offpolicy.sb3_files._networks import Networks, optimizer_options, within
from tf2rl_offpolicy.sb3_files._pickles import as_plain, as_space
from tf2rl_offpolicy.sb3_files._settings import settings_of
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.trainer import _model_file
from tf2rl_offpolicy.trainer._trainer import Trainer

_COUNTERS = {"steps": "num_timesteps", "episodes": "_episode_num", "updates": "_n_updates"}


def as_our_file(file: _archive.File, algorithm: str | None = None, env: Any = None) -> _archive.File:
    """``file`` itself, or if Stable-Baselines3 saved it, its conversion in memory.

    ``algorithm`` tells TD3 from DDPG, whose files are alike. ``env`` tells in which order pictures come.
    """
    with _archive.reading(file) as reader:
        if _archive.SB3_MARK not in reader.names:
            return file
        saved = SavedModel(reader)
        if algorithm and {saved.algorithm, algorithm} == {"TD3", "DDPG"}:
            saved.algorithm = algorithm
        state = _as_our_state(saved, env, reader.name)
    converted = io.BytesIO()
    converted.name = _archive.name_of(file)  # For messages.
    _archive.write(converted, "model", state)
    return converted


def _as_our_state(saved: SavedModel, env: Any, file_name: str) -> State:
    space, action_space = as_space(saved["observation_space"]), as_space(saved["action_space"])
    networks = Networks(saved, space, action_space)
    # Converting comes before building, since it checks the sizes that the file claims against its weights.
    weights = {}
    for name in ("q_net",) if saved.algorithm == "DQN" else ("actor", "critic"):
        for each in (name, f"{name}_target"):
            if tensors := within(saved.tensors["policy"], f"{networks.their_name(each)}."):
                weights[each] = networks.weights(tensors)

    settings, missing = settings_of(saved)
    settings |= networks.settings()
    settings["replay_buffer_class"] = _presets.as_object(
        "replay_buffer_class", settings.get("replay_buffer_class")
    )
    options = optimizer_options(saved)
    if options is None:
        warnings.warn(
            f"{file_name} was trained by another optimiser. Training goes on with Adam.", stacklevel=4
        )
    elif options:
        settings["policy_kwargs"]["optimizer_kwargs"] = options
    config_class = _registry.algorithm_class(saved.algorithm).config_class
    settings = {name: value for name, value in settings.items() if name in config_class.fields()}
    trainer = Trainer(
        saved.algorithm,
        config_class.without_idle(settings, {}),
        observation_space=_observation_space(space, env),
        action_space=action_space,
        is_loaded=True,
    )
    trainer.missing = missing
    trainer.saved_about = {"imported_from": f"Stable-Baselines3 {saved.version}"}

    run = trainer.run
    _set_weights(run.algorithm, weights, saved)
    if options is not None:
        _set_moments(run.algorithm, networks, saved)
    if saved.algorithm == "DQN":
        run.algorithm.policy.exploration = float(as_plain(saved["exploration_rate"]))
    learner = run.get_state()
    learner["clock"] |= {ours: int(as_plain(saved.get(theirs, 0))) for ours, theirs in _COUNTERS.items()}
    learner["clock"]["horizon"] = int(as_plain(saved.get("_total_timesteps", 0))) or run.clock.horizon
    run.schedule.set_state(learner)
    state, _ = _model_file.describe(trainer)
    state["saved"]["learner"] = run.get_state()
    return state


def _observation_space(saved: Space, env: Any) -> Space:
    """The env's, if that is the saved one but for the order of pictures' axes, or for what ``VecNormalize`` does.

    The file has every picture with its channels first, whichever way the env gave it. Nearly all envs give them last.
    """
    usual = with_channels_last(saved)
    space: Space | None = getattr(env, "single_observation_space", getattr(env, "observation_space", None))
    normalizer = find_normalizer(env) if isinstance(env, VecEnv) else None
    raw = normalizer.raw_observations.space if normalizer else space
    if space is None or raw is None or usual not in (with_channels_last(space), with_channels_last(raw)):
        return usual
    if list(getattr(space, "spaces", ())) != list(getattr(saved, "spaces", ())):
        raise UsageError(f"its observations are {saved}, but the env has those keys in another order.")
    return space


def _names(algorithm: Algorithm, network: str) -> list[str]:
    return [name for name in algorithm.get_parameters() if name.startswith(f"{network}/")]


def _set_weights(algorithm: Algorithm, weights: dict[str, list[Array]], saved: SavedModel) -> None:
    parameters = {
        name: array
        for network, arrays in weights.items()
        for name, array in zip(_names(algorithm, network), arrays, strict=True)
    }
    if "log_ent_coef" in algorithm.variables:
        parameters["log_ent_coef"] = saved.tensors["pytorch_variables"]["log_ent_coef"].reshape(())
    if broken := [name for name, array in parameters.items() if not np.isfinite(array).all()]:
        raise UsageError(f"the weights {broken[0]} hold a NaN or an infinity.")
    algorithm.set_parameters(parameters)


def _set_moments(algorithm: Algorithm, networks: Networks, saved: SavedModel) -> None:
    """Give each optimiser the running means of its gradients, so that training goes on as smoothly as it ran."""
    files = {"q_net": "policy.optimizer", "ent_coef": "ent_coef_optimizer"}
    for name, optimizer in algorithm.optimizers.items():
        theirs = saved.tensors.get(files.get(name, f"{name}.optimizer"))
        if not theirs or not theirs["state"]:  # It was left out, or has taken no step.
            continue
        state, by_position = optimizer.get_state(), theirs["state"]
        for ours, slot in (("mean", "exp_avg"), ("square", "exp_avg_sq")):
            if name == "ent_coef":
                state[ours] = [by_position[0][slot].reshape(())]
                continue
            tensors = within(saved.tensors["policy"], f"{networks.their_name(name)}.")
            # The optimiser numbers its weights, and leaves out the first ones if they are a shared trunk's.
            shared = len(tensors) - len(theirs["param_groups"][0]["params"])
            moments = {
                key: by_position[i][slot] if i in by_position else np.zeros_like(weight)
                for i, (key, weight) in enumerate(tensors.items(), -max(shared, 0))
            }
            arrays = networks.weights(moments)
            state[ours] = [arrays[position] for position in state["positions"]]
        steps = max(float(each["step"]) for each in by_position.values())
        state["corrections"] = 1 - np.array(theirs["param_groups"][0]["betas"]) ** steps
        optimizer.set_state(state)
