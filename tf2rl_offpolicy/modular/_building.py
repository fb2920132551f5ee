"""Making the core's model from a blueprint, and passing on what an earlier one had learned."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from tf2rl_offpolicy._spaces import same_layout
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.modular._blueprint import Blueprint, guides_goals
from tf2rl_offpolicy.modular._module import Module, overrides
from tf2rl_offpolicy.modular._networks import KerasModel, role_of
from tf2rl_offpolicy.modular._source import AgentEnvs
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._run import Run


def shapes_model(module: Any) -> bool:
    """Whether the core's model has to be built anew if ``module`` comes or goes."""
    name = module.module_name
    if guides_goals(module) or name == "goal_reward":
        return True
    if isinstance(module, KerasModel):
        return role_of(name) is not None
    return overrides(module, Module, "add_to_blueprint") and name not in (
        "policy",
        "train",
        "eval",
        "eval_env",
    )


def build(
    blueprint: Blueprint, settings: Mapping[str, Any], old: OffPolicyAlgorithm | None, replaced: str | None
) -> OffPolicyAlgorithm:
    """``old`` is the model from before the module named ``replaced`` was set."""
    assert blueprint.model_class
    env = blueprint.env()
    model = blueprint.model_class("MlpPolicy", env, **settings)
    run = model.trainer.run
    run.source = AgentEnvs(model.trainer.env or env, run.actions, run.clock)
    if blueprint.modules["replay_buffer"].whole_episodes:
        run.replay.hold_episodes_back()
    if old is not None and replaced:
        _inherit(run, old.trainer.run, replaced)
    return model


def _inherit(new: Run, old: Run, replaced: str) -> None:
    """Give the new run everything but what belonged to the module that was replaced."""
    old.update()
    old.begin_episodes(old.source.envs)
    if not same_layout(new.observations.space, old.observations.space):
        new.schedule.set_steps(old.clock.steps)
        return
    state, fresh = old.get_state(), new.get_state()
    role = role_of(replaced)
    if replaced == "algorithm" or (role and "q_net" in old.algorithm.networks):
        state.update(algorithm=fresh["algorithm"], explorer=fresh["explorer"])
    elif role:
        state["algorithm"] = _with_fresh(role, state["algorithm"], fresh["algorithm"])
    if state["guide"]:
        state["guide"]["parts"].pop(replaced, None)
    new.set_state(state)
    if replaced != "replay_buffer":
        new.replay.buffer.set_state(copy.deepcopy(old.replay.buffer.get_state()))
    if new.normalizer and old.normalizer and replaced != "state_normalizer":
        new.normalizer.take_statistics(old.normalizer.describe())


def _with_fresh(role: str, old: State, fresh: State) -> State:
    """An algorithm's ``old`` state, with the ``fresh`` weights, targets and optimiser of the actor or the critics."""

    def mixed(key: str) -> State:
        return {name: (fresh if name.startswith(role) else old)[key][name] for name in fresh[key]}

    return {
        **old,
        "parameters": mixed("parameters"),
        "optimizers": mixed("optimizers"),
        "seeds": fresh["seeds"],
    }


def joined_parts(model: OffPolicyAlgorithm, modules: Mapping[str, Any]) -> dict[str, Any]:
    """The parts of the curiosity as the model has them: it copies those that another model had first."""
    guide = model.trainer.run.explorer.guide
    return {name: part for name, part in guide.parts.items() if name in modules} if guide else {}


def start_envs(run: Run, seed: int | None) -> None:
    """Reset the envs, with all that a save needs of them recorded from here on."""
    if run.clock.steps:  # Carry on reproducibly, but not with the first episodes again.
        seed = run.streams.fresh_seed("envs", run.clock.steps)
    run.source.start_recording()
    run.reset_source(seed)
