"""Bringing what earlier format versions stored up to today's. docs/formats.md lists the versions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tf2rl_offpolicy.state._env_migrations import upgrade_envs_1
from tf2rl_offpolicy.state._tree import State

# The settings that version 2 added to models, with the values that version 1 worked by.
SETTINGS_OF_VERSION_1 = {
    "scale_observations": False,
    "scale_rewards": False,
    "prioritized_replay_weights": "buffer_max",
    "convolve_float_images": False,
}
# A record of what that release did. It resembles BASELINES_CONFIG, but must not follow changes to that.
_DEEPQ_DEFAULTS_OF_VERSION_1 = {
    **SETTINGS_OF_VERSION_1,
    "lr": 5e-4,
    "lr_decay": False,
    "buffer_size": 50_000,
    "exploration_fraction": 0.1,
    "exploration_final_eps": 0.02,
    "train_freq": 1,
    "gradient_steps": 1,
    "batch_size": 32,
    "learning_starts": 1000,
    "gamma": 0.99,
    "target_network_update_freq": 500,
    "n_steps": 1,
    "prioritized_replay_alpha": 0.6,
    "prioritized_replay_beta0": 0.4,
    "keep_best": False,
}
# Version 1 stored the state of each hook under the name of its class.
_HOOKS_OF_VERSION_1 = {
    "_Changes/0": "settings",
    "CallbackHook/0": "callbacks",
    "Reporter/0": "reporter",
    "Record/0": "deepq_returns",
    "Output/0": "sac_learner",
}


def _act_1(state: State) -> None:
    state.update(scaling=None, wrapper_normalizer=None, state_size=0)


def _learner_1(state: State) -> None:
    state.update(scale_tracker=None, wrapper_normalizer=None, recent_steps=None)
    state.update(due=state.pop("owed"), metrics=state.pop("updater")["metrics"])
    state.setdefault("whole_episodes", None)
    algorithm = state["algorithm"]
    noise = algorithm.keys() & {"action_noise", "sde_noise", "param_noise"}
    state["explorer"] = {name: algorithm.pop(name) for name in noise}
    algorithm.update(frozen=None, shared={})


def _model_1(state: State) -> None:
    state.update(SETTINGS_OF_VERSION_1)
    _learner_1(state["saved"]["learner"])
    _act_1(state["act"])


def _checkpoint_1(state: State) -> None:
    if "agent" in state:  # A modular Agent's, which has a layout of its own.
        if state["core"]:
            _learner_1(state["core"]["learner"])
            state["core"].update(defaults=dict(SETTINGS_OF_VERSION_1), replay_wrapper=None)
            upgrade_envs_1(state["core"]["runner"]["env"])
        if "eval" in state["modules"]:
            state["modules"]["eval"]["state"]["best"] = []
        return
    _learner_1(state["learner"])
    upgrade_envs_1(state["runner"]["env"])
    state.update(stages=[], env_state=[], env_failed=False, model=None)
    state["identity"].update(SETTINGS_OF_VERSION_1)
    state["notes"].update(defaults=dict(SETTINGS_OF_VERSION_1), interface_defaults={})
    # A hook that had state and is not in the table keeps its name, so that resuming refuses it as unclaimed.
    hooks = state["hooks"] = {
        _HOOKS_OF_VERSION_1.get(name, name): own for name, own in state["hooks"].items() if own
    }
    if "sac_learner" in hooks:
        hooks["sac_learner"]["best"] = []
    if "_Evaluation/0" in hooks.get("callbacks", ()):
        hooks["evaluations"] = _evaluations_1(hooks.pop("callbacks")["_Evaluation/0"])
    if "deepq_returns" in hooks:
        _deepq_checkpoint_1(state)


def _evaluations_1(callback: State) -> State:
    """The command line evaluated by a callback."""
    own = callback["own"]
    return {
        "ticks": callback["n_calls"],
        "best": [own["best_mean_reward"]],
        "last_step": own["evaluations_timesteps"][-1] if own["evaluations_timesteps"] else 0,
        "last_mean": own["last_mean_reward"],
    }


def _deepq_checkpoint_1(state: State) -> None:
    """Version 1 chose its best model by the mean of 100 training episodes. A finished run still returns that."""
    record, steps = state["hooks"]["deepq_returns"], state["learner"]["clock"]["steps"]
    best, defaults = record.pop("best"), dict(_DEEPQ_DEFAULTS_OF_VERSION_1)
    state["notes"]["interface_defaults"] = defaults
    if best and steps >= state["total"] and round(np.mean(record["returns"][-101:-1]), 1) <= best["mean"]:
        defaults["keep_best"] = True
        weights = {"parameters": best["parameters"], "statistics": None}
        kept = {"mean": best["mean"], "step": steps, "episode": best["episode"], "weights": weights}
        state["hooks"]["trials"] = {
            "leader": [],
            "kept": kept,
            "due": steps,
            "last_for": steps,
            "trial": None,
        }


# By kind of file: the step from version 1 to 2, from 2 to 3, and so on.
_STEPS: dict[str, list[Callable[[State], None]]] = {
    "act": [_act_1],
    "model": [_model_1],
    "checkpoint": [_checkpoint_1],
}


def upgrade(state: State) -> State:
    """``state`` as this release would have written it. Its ``format`` and ``version`` say what it is."""
    for step in _STEPS.get(state["format"], [])[state["version"] - 1 :]:
        step(state)
    return state
