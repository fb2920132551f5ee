"""Making the core's model from a plan, and passing on what an earlier one had learned."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from tf2rl_offpolicy._spaces import same_layout
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.modular._learner import AgentLearner
from tf2rl_offpolicy.modular._module import Module, overrides
from tf2rl_offpolicy.modular._networks import KerasModel, role_of
from tf2rl_offpolicy.modular._plan import Plan, guides_goals
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._learner import Learner


def shapes_model(module: Any) -> bool:
    """Whether the core's model has to be built anew if ``module`` comes or goes."""
    name = module.module_name
    if guides_goals(module) or name == "goal_reward":
        return True
    if isinstance(module, KerasModel):
        return role_of(name) is not None
    return overrides(module, Module, "_translate") and name not in ("policy", "train", "eval", "eval_env")


def build(
    plan: Plan, settings: Mapping[str, Any], old: OffPolicyAlgorithm | None, replaced: str | None
) -> OffPolicyAlgorithm:
    """``old`` is the model from before the module named ``replaced`` was set."""
    assert plan.model_class
    model = plan.model_class("MlpPolicy", plan.env(), _init_setup_model=False, **settings)
    model._learner_class = AgentLearner  # type: ignore[misc]
    model.setup_model()
    learner = model._learner
    assert isinstance(learner, AgentLearner)
    if plan.modules["replay_buffer"].whole_episodes:
        learner.hold_episodes_back()
    if old is not None and replaced:
        _inherit(learner, old._learner, replaced)
    return model


def _inherit(new: Learner, old: Learner, replaced: str) -> None:
    """Everything but what belonged to the module that was replaced."""
    old.settle()
    old.begin_episodes(old.envs)
    if not same_layout(new.observations.space, old.observations.space):
        new.clock.steps = old.clock.steps
        return
    state, fresh = old.get_state(), new.get_state()
    state["algorithm"] = _algorithm_state(state["algorithm"], fresh["algorithm"], replaced)
    if state["guide"]:
        state["guide"]["parts"].pop(replaced, None)
    new.set_state(state)
    if replaced != "replay_buffer":
        new.experience.buffer.set_state(copy.deepcopy(old.experience.buffer.get_state()))
    if new.normalizer and old.normalizer and replaced != "state_normalizer":
        new.normalizer.take_statistics(old.normalizer.describe())


def _algorithm_state(old: State, fresh: State, replaced: str) -> State:
    """The networks are the modules' own, so only targets and optimisers have to start anew."""
    role = role_of(replaced)
    if replaced == "algorithm" or (role and "q_net" in old["optimizers"]):
        return fresh
    if role is None:
        return old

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
    guide = model._learner.guide
    return {name: part for name, part in guide.parts.items() if name in modules} if guide else {}


def start_envs(model: OffPolicyAlgorithm, seed: int | None) -> None:
    """Reset the envs, with all that a save needs of them recorded from here on."""
    runner, steps = model._runner, model.num_timesteps
    assert runner
    if steps:  # Carry on reproducibly, but not with the first episodes again.
        runner.env.seed(int(model._learner.streams.fresh("envs", steps).integers(2**31)))
    elif seed is not None:
        runner.env.seed(seed)
    runner.start_recording()
    runner.reset()
