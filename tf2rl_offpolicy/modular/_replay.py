"""The replay modules."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, flag, integer
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.modular._assembly import assembly_of
from tf2rl_offpolicy.modular._blueprint import Blueprint
from tf2rl_offpolicy.modular._envs import EnvModule
from tf2rl_offpolicy.modular._module import Experience, Module
from tf2rl_offpolicy.replay import HerReplayBuffer, ReplayBuffer
from tf2rl_offpolicy.replay._goal_rules import GoalRules
from tf2rl_offpolicy.replay._side_columns import blank_infos

_PROBES = 8


class OnlineHERBuffer(Module):
    """Replay, with hindsight if the env has goals. The config shapes it; ``buffer`` is the core's.

    With ``whole_episodes``, an episode enters only when it ends, so that ``dont_record`` can keep it out.
    ``copy_info_dict`` keeps the numbers in each step's info for ``compute_reward``.
    """

    def __init__(self, whole_episodes: bool = False, copy_info_dict: bool = False) -> None:
        super().__init__("replay_buffer", ["env", "algorithm"], locals())
        self.whole_episodes: bool = checked("whole_episodes", whole_episodes, flag)
        self.copy_info_dict: bool = checked("copy_info_dict", copy_info_dict, flag)

    @property
    def buffer(self) -> ReplayBuffer:
        return assembly_of(self).run.replay.buffer

    def __len__(self) -> int:
        return len(self.buffer)

    def __bool__(self) -> bool:
        return True

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        blueprint.reads("save_replay_buf")
        blueprint.settings["buffer_size"] = blueprint["replay_size"]
        if not blueprint.require("replay_buffer", "env", EnvModule).goal_env:
            if for_goals := sorted({"goal_reward", "prioritized_replay"} & blueprint.modules.keys()):
                raise UsageError(
                    f"The module {for_goals[0]!r} is for goal envs, whose observation has a 'desired_goal'."
                )
            if self.copy_info_dict:
                raise UsageError("copy_info_dict is for goal envs, whose observation has a 'desired_goal'.")
            return
        if blueprint["never_done"] == blueprint["first_visit_succ"]:
            raise UsageError(
                "A goal env needs exactly one rule for when a relabelled episode ends. Set never_done=True, or "
                "else first_visit_succ=True."
            )
        blueprint.settings["replay_buffer_class"] = HerReplayBuffer
        blueprint.buffer_kwargs.update(
            goal_selection_strategy=blueprint["her"] or "future_0",
            future_warm_up=blueprint["future_warm_up"] if blueprint["her"] else 0,
            termination="never" if blueprint["never_done"] else "success",
            reward_shaping=blueprint["sparse_reward_shaping"],
            compute_reward=blueprint.modules.get("goal_reward"),
            copy_info_dict=self.copy_info_dict,
        )
        blueprint.buffer_kwargs.setdefault("prioritized_mode", blueprint["prioritized_mode"])

    def return_range(self, blueprint: Blueprint) -> tuple[float, float] | None:
        """The returns that are possible, if rewards are seen to be 0 at the goal and −1 elsewhere."""
        env, gamma = blueprint.modules["env"], blueprint["gamma"]
        if not env.goal_env or gamma == 1 or blueprint["sparse_reward_shaping"] or self.copy_info_dict:
            return None
        space = copy.deepcopy(env.observation_space["desired_goal"])
        space.seed(0)
        goals, infos = np.array([space.sample() for _ in range(_PROBES)]), blank_infos(_PROBES)
        rules = GoalRules(env.env, blueprint.modules.get("goal_reward"))
        there, elsewhere = (rules.reward(each, goals, infos) for each in (goals, np.roll(goals, 1, 0)))
        sparse = not there.any() and elsewhere.any() and np.isin(elsewhere, (0, -1)).all()
        return (-1 / (1 - gamma), 0.0) if sparse else None

    def _process_experience(self, experience: Experience) -> None:
        assembly = assembly_of(self)
        if np.count_nonzero(experience.dont_record):
            if (whole_episodes := assembly.run.replay.whole_episodes) is None:
                raise UsageError(
                    "dont_record cannot take back the steps that replay already has. Make the buffer as "
                    "OnlineHERBuffer(whole_episodes=True)."
                )
            whole_episodes.unwanted.update(np.flatnonzero(experience.dont_record).tolist())
        assembly.store(experience)

    def sample(self, batch_size: int) -> tuple[Array, Array, Array, Array, Array]:
        """``(states, actions, rewards, next_states, gammas)``, relabelled and normalised as an update gets them.

        Actions are in [-1, 1], or indices from 0. ``gammas`` is γ to the number of steps, or 0 after an ending.
        """
        replay, join = assembly_of(self).run.replay, self.agent.env.join_state
        replay.require_transitions()
        batch, _ = replay.draw(1, checked("batch_size", batch_size, integer(1)), 0.0)
        return (
            join(batch.observation),
            batch.action,
            batch.reward,
            join(batch.next_observation),
            batch.discount,
        )


class EntropyPrioritizedOnlineHERBuffer(Module):
    """Beside ``OnlineHERBuffer``, replays episodes with rare achieved goals more often (MEP; Zhao et al. 2019).

    The mixture model is fitted anew every ``refit_every`` steps. ``prioritized_mode="none"`` switches it off.
    """

    def __init__(
        self,
        module_name: str = "prioritized_replay",
        rank_method: str = "dense",
        temperature: float = 1.0,
        refit_every: int = 5000,
    ) -> None:
        super().__init__(module_name, ["replay_buffer"], locals())
        self._options: dict[str, Any] = {
            "rank_method": rank_method,
            "temperature": temperature,
            "refit_every": refit_every,
        }

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        if "prioritized_mode" not in blueprint.given or blueprint["prioritized_mode"] == "mep":
            blueprint.buffer_kwargs.update(self._options, prioritized_mode="mep")
            blueprint.derived["prioritized_mode"] = "mep"
