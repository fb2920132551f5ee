"""The modules that act: the policy, its noise, and the calls that train and evaluate."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._noise import ActionNoise, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from tf2rl_offpolicy._settings import checked, flag, integer, one_of
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.modular._algorithms import DQN, Algorithm
from tf2rl_offpolicy.modular._envs import EnvModule
from tf2rl_offpolicy.modular._module import Module, overrides
from tf2rl_offpolicy.modular._plan import Plan
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._best import BestModel, Score
from tf2rl_offpolicy.training._episodes import success_in
from tf2rl_offpolicy.training._evaluation import evaluate_policy
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._resume import Resume
from tf2rl_offpolicy.training._runner import Runner

_PROCESSES = {"gaussian": NormalActionNoise, "ou": OrnsteinUhlenbeckActionNoise}


class ActorPolicy(Module):
    """``agent.policy(state)``: actions in env units, for a raw observation or a batch of them.

    In training mode they explore, and ``state`` has a row for each env. Otherwise, or if ``greedy``, they are the
    best actions for the goals in ``state``, and nothing is changed. Override ``__call__`` to act in your own way.
    """

    def __init__(self) -> None:
        super().__init__("policy", ["algorithm"])

    def _translate(self, plan: Plan) -> None:
        is_dqn = isinstance(plan.require("policy", "algorithm", Algorithm), DQN)
        if plan["initial_explore"] > plan["replay_size"]:
            raise UsageError(
                f"Actions would stay uniform for ever: initial_explore is {plan['initial_explore']:,}, but "
                f"replay_size is only {plan['replay_size']:,}."
            )
        plan.settings["learning_starts"] = plan["initial_explore"]
        plan.settings["exploration_final_eps" if is_dqn else "random_exploration"] = plan["eexplore"]

    def __call__(self, state: Any, greedy: bool = False) -> Array:
        agent, learner = self.agent, self.agent._learner
        if greedy or not agent.training:
            learner.settle()
            best: Array = agent.model._act_behind(None)(state, stochastic=False)
            return best
        raw, single = agent.model._raw_leaves(state)
        learner.observations.require_finite(raw)
        if learner.guide and len(raw[0]) != learner.envs:
            raise UsageError(
                f"Curiosity has a goal for each env, so state needs {learner.envs} rows. Or pass greedy=True."
            )
        if not learner.agent and "state_normalizer" in agent.module_dict:  # In `train`, it has seen them.
            agent.state_normalizer._follow_mode().learn_from(learner.observations.join(raw))
        actions = self._explore(learner.normalizer.normalize_leaves(raw) if learner.normalizer else raw, raw)
        return actions[0] if single else actions

    def _explore(self, leaves: Leaves, raw: Leaves) -> Array:
        agent = self.agent
        return agent._learner.choose(leaves, raw, agent.config.initial_explore - len(agent.replay_buffer))

    def _in_train(self, leaves: Leaves, raw: Leaves) -> Array:
        """``__call__``, with no need to check and normalise what the runner already has."""
        learner = self.agent._learner
        if self.agent.training and not overrides(self, ActorPolicy, "__call__"):
            return self._explore(leaves, raw)
        learner.settle()
        return self(learner.observations.join(raw))


class ContinuousActionNoise(Module):
    """Noise on exploring actions, as a share of ``max_action``.

    ``process`` is ``"gaussian"`` or ``"ou"``, with the config's ``action_noise`` as σ, or else an ``ActionNoise``.
    """

    def __init__(self, process: str | ActionNoise = "gaussian") -> None:
        super().__init__("action_noise", ["algorithm"], locals())
        self.process = process
        if not isinstance(process, ActionNoise):
            checked("process, unless it is an ActionNoise,", process, one_of(*_PROCESSES))

    def _translate(self, plan: Plan) -> None:
        if isinstance(plan.modules["algorithm"], DQN):
            raise UsageError("DQN takes no action noise. It explores by the config's eexplore.")
        process = self.process
        noise = _PROCESSES[process](0.0, plan["action_noise"]) if isinstance(process, str) else process
        plan.settings.update(action_noise=noise, varied_action_noise=plan["varied_action_noise"])


class StandardTrain(Module):
    """``agent.train(num_steps)``. Episodes carry on from one call to the next."""

    def __init__(self) -> None:
        super().__init__("train", ["env", "policy", "algorithm"])
        self._to_reset: set[int] = set()

    def _translate(self, plan: Plan) -> None:
        plan.require("train", "policy", ActorPolicy)

    def __call__(
        self, num_steps: int, render: bool = False, dont_optimize: bool = False, dont_train: bool = False
    ) -> None:
        """Take ``num_steps // num_envs`` steps of all envs, and ``optimize()`` every ``optimize_every`` env steps.

        The agent is put in training mode first, unless ``dont_train``.
        """
        agent, envs = self.agent, self.agent.env.num_envs
        steps = checked("num_steps", num_steps, integer()) // envs * envs
        if num_steps and not steps:
            raise UsageError(f"One step of all envs is {envs} steps, so train({num_steps}) would take none.")
        hook = _Driver(
            self, checked("render", render, flag), not checked("dont_optimize", dont_optimize, flag)
        )
        agent.model._require_idle("train")
        if not checked("dont_train", dont_train, flag):
            agent.train_mode()
        agent._learner.agent = agent
        try:
            agent.model._run(steps, [hook], Resume(), restart=False, log_interval=None)
        finally:
            agent._learner.agent, agent._after_step = None, []

    def reset_next(self, idxs: Iterable[int] | int) -> None:
        """Truncate these envs' episodes with their next step."""
        lanes, count = np.ravel(idxs if np.isscalar(idxs) else list(idxs)).tolist(), self.agent.env.num_envs  # type: ignore[arg-type]
        if not all(type(lane) is int and 0 <= lane < count for lane in lanes):
            raise UsageError(f"reset_next takes indices of envs, from 0 to {count - 1}, but got {idxs!r}.")
        self._to_reset.update(lanes)

    def get_state(self) -> State:
        return {"to_reset": sorted(self._to_reset)}

    def set_state(self, state: State) -> None:
        self._to_reset = set(state["to_reset"])


class _Driver(Hook):
    """What an agent does between two steps of the runner."""

    def __init__(self, train: StandardTrain, render: bool, optimize: bool) -> None:
        self._train, self._agent, self._render, self._optimize = train, train.agent, render, optimize

    def before_step(self, run: Runner) -> None:
        if self._train._to_reset:
            run.learner.cut_short = sorted({*run.learner.cut_short, *self._train._to_reset})
            self._train._to_reset = set()

    def on_step(self, run: Runner) -> None:
        agent = self._agent
        if self._render:
            agent.env.render()
        if self._optimize:
            steps, every = agent.config.env_steps, agent.config.optimize_every
            for _ in range(steps // every - (steps - run.env.num_envs) // every):
                agent.optimize()
        while agent._after_step:
            agent._after_step.pop(0)()


class Evaluation(NamedTuple):
    rewards: list[float]  # Each episode's return.
    steps: list[int]
    successes: list[float]  # Empty if the env reports no `is_success`.


class EpisodicEval(Module):
    """``agent.eval(num_episodes)`` plays ``eval_env`` with no noise, curiosity or learning, and logs the means.

    The policy with the highest mean return so far is saved as ``best_policy`` in the agent's folder.
    """

    def __init__(self) -> None:
        super().__init__("eval", ["eval_env", "policy"])
        self._count = 0
        self._best = BestModel()

    def _translate(self, plan: Plan) -> None:
        ours, theirs = plan.require("eval", "eval_env", EnvModule), plan.modules["env"]
        for name in ("observation_space", "action_space", "modalities", "goal_modalities"):
            if getattr(ours, name) != getattr(theirs, name):
                raise UsageError(
                    f"eval_env's {name} is {getattr(ours, name)}, but env's is {getattr(theirs, name)}."
                )

    def __call__(self, num_episodes: int, any_success: bool = False) -> Evaluation:
        """Success is the last ``is_success`` of an episode, or with ``any_success`` the largest."""
        agent, env = self.agent, self.agent.eval_env
        episodes = checked("num_episodes", num_episodes, integer(1))
        tally = _Tally(agent.config.gamma, checked("any_success", any_success, flag))
        # Seeded afresh, so that the evaluation env has no state to save.
        seeds = Streams(agent.config.seed if env.seed is None else env.seed).fresh("evaluation", self._count)
        env.env.seed(int(seeds.integers(2**31)))
        training = agent.training
        agent.eval_mode()
        try:
            rewards, steps = evaluate_policy(
                _Player(agent.policy), env.env, episodes, callback=tally, return_episode_rewards=True
            )
        finally:
            agent._set_mode(training)
        self._count += 1
        result = Evaluation(rewards, steps, tally.successes)  # type: ignore[arg-type]
        # A file holds the networks' own way to act, and that only if they run no Python.
        if self._best.accepts(Score.of(result.rewards)) and not overrides(
            agent.policy, ActorPolicy, "__call__"
        ):
            with contextlib.suppress(UsageError):
                agent.model.act.save(Path(agent.agent_folder, "best_policy"))
        if logger := agent.module_dict.get("logger"):
            for tag, values in (
                ("Success", result.successes),
                ("Episode_rewards", result.rewards),
                ("Discounted_episode_rewards", tally.discounted),
                ("Episode_steps", result.steps),
            ):
                if values:
                    logger.add_scalar(f"Test/{tag}", float(np.mean(values)))
            logger.dump()
        return result

    def get_state(self) -> State:
        return {"count": self._count, "best": list(self._best.leader)}

    def set_state(self, state: State) -> None:
        self._count, self._best.leader = int(state["count"]), Score(*state["best"])


class _Player(NamedTuple):
    policy: ActorPolicy

    def predict(self, observation: Any, **_: Any) -> tuple[Array, None]:
        return self.policy(observation), None


class _Tally:
    """Follows ``evaluate_policy``, for the figures that it does not return."""

    def __init__(self, gamma: float, any_success: bool) -> None:
        self._gamma, self._any_success = gamma, any_success
        self._open: dict[int, list[tuple[float, Any]]] = collections.defaultdict(list)
        self.discounted: list[float] = []
        self.successes: list[float] = []

    def __call__(self, names: dict[str, Any], _: Any) -> None:
        self._open[names["i"]].append((names["reward"], success_in(names["info"])))
        if names["done"] and "episode" in names["info"]:
            rewards, flags = zip(*self._open.pop(names["i"]), strict=True)
            self.discounted.append(sum(self._gamma**step * reward for step, reward in enumerate(rewards)))
            if reported := [float(each) for each in flags if each is not None]:
                self.successes.append(max(reported) if self._any_success else reported[-1])
