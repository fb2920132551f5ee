"""The algorithm modules. Each names a model of the core, and says what the config means for it."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from tf2rl_offpolicy._clock import OPEN_ENDED_HORIZON
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.algorithms._dqn import DeepQ
from tf2rl_offpolicy.models import _algorithms as core
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.modular._assembly import assembly_of
from tf2rl_offpolicy.modular._blueprint import Blueprint
from tf2rl_offpolicy.modular._envs import EnvModule
from tf2rl_offpolicy.modular._module import Module, overrides
from tf2rl_offpolicy.modular._networks import KerasModel, TargetModel, joined, role_of
from tf2rl_offpolicy.modular._replay import OnlineHERBuffer
from tf2rl_offpolicy.networks._adam import Adam
from tf2rl_offpolicy.replay._views import Batch


class Algorithm(Module):
    """Keywords go to the core's model, as in ``TD3(precision="bfloat16", prioritized_replay=True)``."""

    _model_class: ClassVar[type[OffPolicyAlgorithm]]
    network_names: ClassVar[tuple[str, ...]] = ("actor", "critic")

    def __init__(self, **settings: Any) -> None:
        super().__init__("algorithm", [*self.network_names, "replay_buffer", "env"], settings)
        if settings.get("history", 1) != 1:
            raise UsageError(
                "An agent's modules see single states, so they cannot go with history. Use a model."
            )
        self.settings = settings

    def default_settings(self, blueprint: Blueprint) -> dict[str, Any]:
        """Settings that the module's own keywords may replace."""
        return {"schedule_timesteps": OPEN_ENDED_HORIZON}  # A call of `train` is only a part of the run.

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
        if extra := self._models(role)[most:]:
            raise UsageError(
                f"{type(self).__name__} would not train the model {extra[0].module_name!r}. Leave it out, or give "
                f"it a name that does not begin with {role!r} and train it yourself."
            )

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        for name in self.network_names:
            blueprint.require("algorithm", name, KerasModel)
        env = blueprint.require("algorithm", "env", EnvModule)
        replay = blueprint.require("algorithm", "replay_buffer", OnlineHERBuffer)
        every, limits = blueprint["optimize_every"], blueprint["clip_target_range"]
        if "clip_target_range" not in blueprint.given:
            limits = replay.return_range(blueprint) or (-math.inf, math.inf)
        blueprint.derived["clip_target_range"] = limits
        if blueprint["warm_up"] >= blueprint["replay_size"]:
            raise UsageError(
                f"Updates would never start: warm_up is {blueprint['warm_up']:,}, but replay_size is only "
                f"{blueprint['replay_size']:,}."
            )
        blueprint.model_class, common = self._model_class, math.gcd(every, env.num_envs)
        blueprint.settings.update(
            gamma=blueprint["gamma"],
            batch_size=blueprint["batch_size"],
            n_steps=blueprint["n_step_returns"],
            tau=blueprint["target_network_update_frac"],
            train_freq=every // common,
            gradient_steps=env.num_envs // common,
            target_clip=None if np.isinf(limits).all() else limits,
            max_grad_norm=_limit(blueprint["grad_norm_clipping"]),
            gradient_clip_value=_limit(blueprint["grad_value_clipping"]),
        )
        if self._goes_by_batches() and self.settings.get("prioritized_replay"):
            raise UsageError(
                "Your own sample or optimize_from_batch has no place for prioritized_replay's weights."
            )

    @property
    def optimizers(self) -> dict[str, Adam]:
        """One for the actor, if there is one, and one for all critics."""
        return dict(assembly_of(self).run.algorithm.optimizers)

    @property
    def targets(self) -> dict[str, TargetModel]:
        """By their names on the agent, such as ``critic2_target``."""
        return {
            f"{module.module_name}_target": TargetModel(module, target)
            for name, target in assembly_of(self).run.algorithm.targets.items()
            for module in self._models(role_of(name) or "critic")
        }

    def _goes_by_batches(self) -> bool:
        """Whether the user's code draws or gets each batch, so that the run cannot draw them itself."""
        return overrides(self, Algorithm, "optimize_from_batch") or overrides(
            self.agent.replay_buffer, OnlineHERBuffer, "sample"
        )

    def _optimize(self) -> None:
        assembly, replay = assembly_of(self), self.agent.replay_buffer
        run = assembly.run
        if len(replay) <= self.config.warm_up:
            return
        if self._goes_by_batches():
            before = run.clock.updates
            self.optimize_from_batch(*replay.sample(self.config.batch_size))
            if run.clock.updates == before:  # The subclass has taken a gradient step of its own.
                run.schedule.count_updates(1)
                self._move_targets()
        else:
            run.schedule.add_due(1)
            # The update is fastest if it waits for the next action. But other hooks must see its weights.
            if not assembly.is_in_train or len(assembly.optimize_hooks) > 1:
                run.update()

    def _move_targets(self) -> None:
        run = assembly_of(self).run
        if run.clock.updates % self.config.target_network_update_freq == 0:
            for target in run.algorithm.targets.values():
                target.follow(self.config.target_network_update_frac)

    def optimize_from_batch(
        self, states: Array, actions: Array, rewards: Array, next_states: Array, gammas: Array
    ) -> None:
        """One update on a batch like ``replay_buffer.sample``'s. Override it to change the batch or the update."""
        run, split = assembly_of(self).run, self.agent.env.split_state
        observation, next_observation = split(states), split(next_states)
        rewards, gammas = np.ravel(rewards), np.ravel(gammas)
        actions = np.reshape(actions, (-1, *run.actions.shape))
        if (
            len(
                counts := {
                    len(each) for each in (observation[0], actions, rewards, next_observation[0], gammas)
                }
            )
            > 1
        ):
            raise UsageError(f"The parts of the batch have different lengths: {sorted(counts)}.")
        run.learner.update_on(
            Batch(observation, actions, rewards, gammas, next_observation, np.ones(len(rewards)))
        )


def _limit(value: float) -> float | None:
    return value if value > 0 else None


class _ActorCritic(Algorithm):
    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        super().add_to_blueprint(blueprint)
        self._refuse_extra("actor", 1)
        if (env := blueprint.modules["env"]).max_action is None:
            raise UsageError(
                f"The module {type(self).__name__} needs Box actions, not {env.action_space}. Use DQN."
            )
        blueprint.policy_kwargs.update(actor=self._actor, critic=self._critic)
        blueprint.settings.update(
            learning_rate=blueprint["critic_lr"],
            actor_learning_rate=blueprint["actor_lr"],
            actor_weight_decay=blueprint["actor_weight_decay"],
            critic_weight_decay=blueprint["critic_weight_decay"],
            action_l2=blueprint["action_l2_regularization"],
            policy_opt_noise=blueprint["policy_opt_noise"],
            target_update_interval=blueprint["target_network_update_freq"],
        )

    def _actor(self, input_shape: Any, outputs: int) -> Any:
        return self._network("actor", input_shape, outputs)

    def _critic(self, input_shape: Any, action_size: int) -> Any:
        return self._network("critic", input_shape, 1, action_size)


class DDPG(_ActorCritic):
    """Deep Deterministic Policy Gradient, on ``actor`` and ``critic``.

    Keywords of any algorithm are further ``settings`` of the core's model. Each has ``optimizers`` and ``targets``.
    """

    _model_class = core.DDPG

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        super().add_to_blueprint(blueprint)
        blueprint.settings.update(
            bc_loss=blueprint["bc_loss"], use_actor_target=blueprint["use_actor_target"]
        )


class TD3(DDPG):
    """Twin Delayed DDPG as in its paper, on ``actor``, ``critic`` and ``critic2``."""

    _model_class = core.TD3  # type: ignore[assignment]
    network_names = ("actor", "critic", "critic2")

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        super().add_to_blueprint(blueprint)
        blueprint.settings.update(
            policy_delay=blueprint["td3_delay"],
            target_policy_noise=blueprint["td3_noise"],
            target_noise_clip=blueprint["td3_noise_clip"],
        )


class SAC(_ActorCritic):
    """Soft Actor-Critic, on ``actor``, ``critic`` and ``critic2``. ``SAC(ent_coef="auto")`` learns α."""

    _model_class = core.SAC
    network_names = ("actor", "critic", "critic2")

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        super().add_to_blueprint(blueprint)
        if "ent_coef" not in self.settings:
            blueprint.settings["ent_coef"] = blueprint["entropy_coef"]


class DQN(Algorithm):
    """Deep Q-learning, with ``critic`` as the Q-network and no actor. ε is the config's ``eexplore``."""

    _model_class = core.DQN
    network_names = ("critic",)

    def default_settings(self, blueprint: Blueprint) -> dict[str, Any]:
        epsilon = blueprint.settings.get("exploration_final_eps", 0.0)
        return {**super().default_settings(blueprint), "exploration_initial_eps": epsilon}

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        super().add_to_blueprint(blueprint)
        self._refuse_extra("actor", 0)
        self._refuse_extra("critic", 1)
        blueprint.policy_kwargs["q_func"] = self._q_func
        if decay := blueprint["critic_weight_decay"]:
            blueprint.policy_kwargs["optimizer_kwargs"] = {"weight_decay": decay}
        blueprint.settings.update(
            learning_rate=blueprint["critic_lr"],
            target_update_interval=blueprint["target_network_update_freq"] * blueprint["optimize_every"],
        )

    def _q_func(self, input_shape: Any, num_actions: int) -> Any:
        return self._network("critic", input_shape, num_actions)

    def _optimize(self) -> None:
        """The core moves DQN's target by env steps, so an update that no step has made due counts for some."""
        assembly, config = assembly_of(self), self.config
        algorithm = assembly.run.algorithm
        assert isinstance(algorithm, DeepQ)
        if not assembly.is_in_train and config.opt_steps * config.optimize_every > algorithm.counted_steps:
            algorithm.count_steps(config.optimize_every)
        super()._optimize()

    def _move_targets(self) -> None:
        """Nothing to do: the core moves DQN's target by the count of env steps."""
