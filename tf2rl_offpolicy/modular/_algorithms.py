"""The algorithm modules. Each names a model of the core, and says what the config means for it."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.algorithms._dqn import DeepQ
from tf2rl_offpolicy.models import _algorithms as core
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.modular._envs import EnvModule
from tf2rl_offpolicy.modular._module import Module, overrides
from tf2rl_offpolicy.modular._networks import KerasModel, TargetModel, joined, role_of
from tf2rl_offpolicy.modular._plan import Plan
from tf2rl_offpolicy.modular._replay import OnlineHERBuffer
from tf2rl_offpolicy.networks._adam import Adam
from tf2rl_offpolicy.replay._views import Batch

_SCHEDULE_STEPS = 100_000  # As in a model's own loop, since `train` is called for a part of the run.


class Algorithm(Module):
    """Keywords go to the core's model, as in ``TD3(precision="bfloat16", prioritized_replay=True)``."""

    _model_class: ClassVar[type[OffPolicyAlgorithm]]
    _networks: ClassVar[tuple[str, ...]] = ("actor", "critic")

    def __init__(self, **settings: Any) -> None:
        super().__init__("algorithm", [*self._networks, "replay_buffer", "env"], settings)
        self.settings = settings

    def _defaults(self, plan: Plan) -> dict[str, Any]:
        """Settings that the module's own keywords may replace."""
        return {"schedule_timesteps": _SCHEDULE_STEPS}

    def _models(self, role: str) -> list[KerasModel]:
        modules = self.agent.module_dict
        found = [
            each for name, each in modules.items() if role_of(name) == role and isinstance(each, KerasModel)
        ]
        return sorted(found, key=lambda each: each.module_name)

    def _network(self, role: str, shape: Any, outputs: int, action: int = 0) -> Any:
        env = self.agent.env
        return joined(self._models(role), [*env.modalities, *env.goal_modalities], shape, outputs, action)

    def _refuse_extra(self, role: str, most: int) -> None:
        for extra in self._models(role)[most:]:
            raise UsageError(
                f"{type(self).__name__} would not train the model {extra.module_name!r}. Leave it out, or give "
                f"it a name that does not begin with {role!r} and train it yourself."
            )

    def _translate(self, plan: Plan) -> None:
        for name in self._networks:
            plan.require("algorithm", name, KerasModel)
        env = plan.require("algorithm", "env", EnvModule)
        replay = plan.require("algorithm", "replay_buffer", OnlineHERBuffer)
        every, limits = plan["optimize_every"], plan["clip_target_range"]
        if "clip_target_range" not in plan.given:
            limits = replay._return_range(plan) or (-math.inf, math.inf)
        plan.derived["clip_target_range"] = limits
        if plan["warm_up"] >= plan["replay_size"]:
            raise UsageError(
                f"Updates would never start: warm_up is {plan['warm_up']:,}, but replay_size is only "
                f"{plan['replay_size']:,}."
            )
        plan.model_class, common = self._model_class, math.gcd(every, env.num_envs)
        plan.settings.update(
            gamma=plan["gamma"],
            batch_size=plan["batch_size"],
            n_steps=plan["n_step_returns"],
            tau=plan["target_network_update_frac"],
            train_freq=every // common,
            gradient_steps=env.num_envs // common,
            target_clip=None if np.isinf(limits).all() else limits,
            max_grad_norm=_limit(plan["grad_norm_clipping"]),
            gradient_clip_value=_limit(plan["grad_value_clipping"]),
        )
        if self._goes_by_batches() and self.settings.get("prioritized_replay"):
            raise UsageError(
                "Your own sample or optimize_from_batch has no place for prioritized_replay's weights."
            )

    @property
    def optimizers(self) -> dict[str, Adam]:
        """One for the actor, if there is one, and one for all critics."""
        return dict(self.agent._learner.algorithm.optimizers)

    @property
    def targets(self) -> dict[str, TargetModel]:
        """By their names on the agent, such as ``critic2_target``."""
        return {
            f"{module.module_name}_target": TargetModel(module, target)
            for name, target in self.agent._learner.algorithm.targets.items()
            for module in self._models(role_of(name) or "critic")
        }

    def _goes_by_batches(self) -> bool:
        return overrides(self, Algorithm, "optimize_from_batch") or overrides(
            self.agent.replay_buffer, OnlineHERBuffer, "sample"
        )

    def _optimize(self) -> None:
        agent, learner = self.agent, self.agent._learner
        if len(agent.replay_buffer) <= agent.config.warm_up:
            return
        if self._goes_by_batches():
            before = learner.clock.updates
            self.optimize_from_batch(*agent.replay_buffer.sample(agent.config.batch_size))
            if learner.clock.updates == before:  # The subclass has taken a step of its own.
                learner.clock.updates += 1
                self._move_targets()
        else:
            learner.owed += 1
            # The core is fastest if it runs these with the next action. But other hooks must see new weights.
            if not learner.agent or len(agent._optimize_hooks) > 1:
                learner.settle()

    def _move_targets(self) -> None:
        learner = self.agent._learner
        if learner.clock.updates % self.config.target_network_update_freq == 0:
            for target in learner.algorithm.targets.values():
                target.follow(self.config.target_network_update_frac)

    def optimize_from_batch(
        self, states: Array, actions: Array, rewards: Array, next_states: Array, gammas: Array
    ) -> None:
        """One update on a batch like ``replay_buffer.sample``'s. Override it to change the batch or the update."""
        learner, split = self.agent._learner, self.agent.env._split
        first, second = split(states), split(next_states)
        rewards, gammas = np.ravel(rewards), np.ravel(gammas)
        actions = np.reshape(actions, (-1, *learner.actions.shape))
        if len(counts := {len(each) for each in (first[0], actions, rewards, second[0], gammas)}) > 1:
            raise UsageError(f"The parts of the batch have different lengths: {sorted(counts)}.")
        learner.updater.run_on(Batch(first, actions, rewards, gammas, second, np.ones(len(rewards))))


def _limit(value: float) -> float | None:
    return value if value > 0 else None


class _ActorCritic(Algorithm):
    def _translate(self, plan: Plan) -> None:
        super()._translate(plan)
        self._refuse_extra("actor", 1)
        if (env := plan.modules["env"]).max_action is None:
            raise UsageError(
                f"The module {type(self).__name__} needs Box actions, not {env.action_space}. Use DQN."
            )
        plan.policy_kwargs.update(actor=self._actor, critic=self._critic)
        plan.settings.update(
            learning_rate=plan["critic_lr"],
            actor_learning_rate=plan["actor_lr"],
            actor_weight_decay=plan["actor_weight_decay"],
            critic_weight_decay=plan["critic_weight_decay"],
            action_l2=plan["action_l2_regularization"],
            policy_opt_noise=plan["policy_opt_noise"],
            target_update_interval=plan["target_network_update_freq"],
        )

    def _actor(self, input_shape: Any, outputs: int) -> Any:
        return self._network("actor", input_shape, outputs)

    def _critic(self, input_shape: Any, action_size: int) -> Any:
        return self._network("critic", input_shape, 1, action_size)


class DDPG(_ActorCritic):
    """Deep Deterministic Policy Gradient, on ``actor`` and ``critic``."""

    _model_class = core.DDPG

    def _translate(self, plan: Plan) -> None:
        super()._translate(plan)
        plan.settings.update(bc_loss=plan["bc_loss"], use_actor_target=plan["use_actor_target"])


class TD3(DDPG):
    """Twin Delayed DDPG as in its paper, on ``actor``, ``critic`` and ``critic2``."""

    _model_class = core.TD3  # type: ignore[assignment]
    _networks = ("actor", "critic", "critic2")

    def _translate(self, plan: Plan) -> None:
        super()._translate(plan)
        plan.settings.update(
            policy_delay=plan["td3_delay"],
            target_policy_noise=plan["td3_noise"],
            target_noise_clip=plan["td3_noise_clip"],
        )


class SAC(_ActorCritic):
    """Soft Actor-Critic, on ``actor``, ``critic`` and ``critic2``. ``SAC(ent_coef="auto")`` learns α."""

    _model_class = core.SAC
    _networks = ("actor", "critic", "critic2")

    def _translate(self, plan: Plan) -> None:
        super()._translate(plan)
        if "ent_coef" not in self.settings:
            plan.settings["ent_coef"] = plan["entropy_coef"]


class DQN(Algorithm):
    """Deep Q-learning, with ``critic`` as the Q-network and no actor. ε is the config's ``eexplore``."""

    _model_class = core.DQN
    _networks = ("critic",)

    def _defaults(self, plan: Plan) -> dict[str, Any]:
        epsilon = plan.settings.get("exploration_final_eps", 0.0)
        return {**super()._defaults(plan), "exploration_initial_eps": epsilon}

    def _translate(self, plan: Plan) -> None:
        super()._translate(plan)
        self._refuse_extra("actor", 0)
        self._refuse_extra("critic", 1)
        plan.policy_kwargs["q_func"] = self._q_func
        if decay := plan["critic_weight_decay"]:
            plan.policy_kwargs["optimizer_kwargs"] = {"weight_decay": decay}
        plan.settings.update(
            learning_rate=plan["critic_lr"],
            target_update_interval=plan["target_network_update_freq"] * plan["optimize_every"],
        )

    def _q_func(self, input_shape: Any, num_actions: int) -> Any:
        return self._network("critic", input_shape, num_actions)

    def _optimize(self) -> None:
        """The core moves DQN's target by env steps, so an update that no step has made due counts for some."""
        learner, config = self.agent._learner, self.config
        assert isinstance(learner.algorithm, DeepQ)
        if not learner.agent and config.opt_steps * config.optimize_every > learner.algorithm._elapsed:
            learner.algorithm.after_step(config.optimize_every, learner.clock)
        super()._optimize()

    def _move_targets(self) -> None:
        """The core has, by env steps."""
