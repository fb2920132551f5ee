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
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.modular._algorithms import DQN, Algorithm
from tf2rl_offpolicy.modular._assembly import Assembly, assembly_of
from tf2rl_offpolicy.modular._blueprint import Blueprint
from tf2rl_offpolicy.modular._envs import EnvModule
from tf2rl_offpolicy.modular._module import Module, overrides
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.trainer._evaluator import Evaluator
from tf2rl_offpolicy.trainer._own_loop import raw_leaves
from tf2rl_offpolicy.trainer._training import train
from tf2rl_offpolicy.training._best import Score
from tf2rl_offpolicy.training._episodes import success_in
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._resume import Resume
from tf2rl_offpolicy.training._run import Run

_PROCESSES = {"gaussian": NormalActionNoise, "ou": OrnsteinUhlenbeckActionNoise}


class ActorPolicy(Module):
    """``agent.policy(state)``: actions in env units, for a raw observation or a batch of them.

    In training mode they explore, and ``state`` has a row for each env. Otherwise, or if ``greedy``, they are the
    best actions for the goals in ``state``, and nothing is changed. Override ``__call__`` to act in your own way.
    """

    def __init__(self) -> None:
        super().__init__("policy", ["algorithm"])

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        is_dqn = isinstance(blueprint.require("policy", "algorithm", Algorithm), DQN)
        if blueprint["initial_explore"] > blueprint["replay_size"]:
            raise UsageError(
                f"Actions would stay uniform for ever: initial_explore is {blueprint['initial_explore']:,}, but "
                f"replay_size is only {blueprint['replay_size']:,}."
            )
        blueprint.settings["learning_starts"] = blueprint["initial_explore"]
        blueprint.settings["exploration_final_eps" if is_dqn else "random_exploration"] = blueprint[
            "eexplore"
        ]

    def __call__(self, state: Any, greedy: bool = False) -> Array:
        assembly = assembly_of(self)
        run = assembly.run
        run.update()
        if greedy or not assembly.is_training:
            act = assembly.required_model().trainer.predictor.act(behind_wrappers=True)
            return act(state, stochastic=False)
        raw, is_single = raw_leaves(run.observations, state)
        run.observations.require_finite(raw)
        if run.explorer.guide and len(raw[0]) != run.source.envs:
            raise UsageError(
                f"Curiosity has a goal for each env, so state needs {run.source.envs} rows. Or pass greedy=True."
            )
        if not assembly.is_in_train and "state_normalizer" in assembly.modules:
            # Only `train` shows the normaliser each observation by itself.
            self.agent.state_normalizer.follow_mode().learn_from(run.observations.join(raw))
        _time_warm_up(assembly)
        actions = assembly.source.latest_actions.to_env(run.actions, run.explore(raw))
        return actions[0] if is_single else actions


def _time_warm_up(assembly: Assembly) -> None:
    """An agent's warm-up lasts until replay holds enough, and a run's until a step. Keep the two the same."""
    run = assembly.run
    missing = assembly.config.initial_explore - len(assembly.modules["replay_buffer"])
    if (run.clock.steps < run.config.learning_starts) != (missing > 0):
        run.reconfigure({"learning_starts": run.clock.steps + max(missing, 0)})


class ContinuousActionNoise(Module):
    """Noise on exploring actions, as a share of ``max_action``.

    ``process`` is ``"gaussian"`` or ``"ou"``, with the config's ``action_noise`` as σ, or else an ``ActionNoise``.
    """

    def __init__(self, process: str | ActionNoise = "gaussian") -> None:
        super().__init__("action_noise", ["algorithm"], locals())
        self.process = process
        if not isinstance(process, ActionNoise):
            checked("process, unless it is an ActionNoise,", process, one_of(*_PROCESSES))

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        if isinstance(blueprint.modules["algorithm"], DQN):
            raise UsageError("DQN takes no action noise. It explores by the config's eexplore.")
        process = self.process
        noise = _PROCESSES[process](0.0, blueprint["action_noise"]) if isinstance(process, str) else process
        blueprint.settings.update(action_noise=noise, varied_action_noise=blueprint["varied_action_noise"])


class StandardTrain(Module):
    """``agent.train(num_steps)``. Episodes carry on from one call to the next."""

    def __init__(self) -> None:
        super().__init__("train", ["env", "policy", "algorithm"])
        self._to_reset: set[int] = set()

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        blueprint.require("train", "policy", ActorPolicy)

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
        optimizes = not checked("dont_optimize", dont_optimize, flag)
        hook = _BetweenSteps(assembly_of(self), self._to_reset, checked("render", render, flag), optimizes)
        agent.model.trainer.require_idle("train")
        if not checked("dont_train", dont_train, flag):
            agent.train_mode()
        with assembly_of(self).in_train():
            train(
                agent.model.trainer, steps, [hook], Resume(), restart=False, counts_on=True, log_interval=None
            )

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


class _BetweenSteps(Hook):
    """What an agent's modules do between two steps of the run. ``to_reset`` are the envs to truncate next."""

    def __init__(self, assembly: Assembly, to_reset: set[int], renders: bool, optimizes: bool) -> None:
        self._assembly, self._to_reset, self._renders, self._optimizes = (
            assembly,
            to_reset,
            renders,
            optimizes,
        )

    def before_step(self, run: Run) -> None:
        assembly, policy = self._assembly, self._assembly.modules["policy"]
        if self._to_reset:
            run.explorer.cut_short = sorted({*run.explorer.cut_short, *self._to_reset})
            self._to_reset.clear()
        if assembly.is_training and not overrides(policy, ActorPolicy, "__call__"):
            assembly.source.policy = None  # The run's explorer does what the policy would.
            _time_warm_up(assembly)
        else:
            assembly.source.policy = policy

    def on_step(self, run: Run) -> None:
        assembly = self._assembly
        assembly.finish_experience()
        if self._renders:
            assembly.modules["env"].render()
        if self._optimizes:
            steps, every = assembly.config.env_steps, assembly.config.optimize_every
            for _ in range(steps // every - (steps - run.source.envs) // every):
                assembly.optimize()
        while assembly.after_step:
            assembly.after_step.pop(0)()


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
        self._evaluator = Evaluator()

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        ours, theirs = blueprint.require("eval", "eval_env", EnvModule), blueprint.modules["env"]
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
        seed = Streams(agent.config.seed if env.seed is None else env.seed).fresh_seed(
            "evaluation", self._count
        )
        was_training, agent.training = agent.training, False
        try:
            outcome = self._evaluator.play(_Player(agent.policy), env.env, episodes, seed, tally)
        finally:
            agent.training = was_training
        self._count += 1
        result = Evaluation(outcome.returns, outcome.lengths, tally.successes)
        # A file cannot hold a policy that the user has overridden, nor networks that run Python.
        if outcome.is_best and not overrides(agent.policy, ActorPolicy, "__call__"):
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
        return {"count": self._count, "best": list(self._evaluator.best.leader)}

    def set_state(self, state: State) -> None:
        self._count, self._evaluator.best.leader = int(state["count"]), Score(*state["best"])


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

    def __call__(self, names: dict[str, Any]) -> None:
        self._open[names["i"]].append((names["reward"], success_in(names["info"])))
        if names["done"] and "episode" in names["info"]:
            rewards, flags = zip(*self._open.pop(names["i"]), strict=True)
            self.discounted.append(sum(self._gamma**step * reward for step, reward in enumerate(rewards)))
            if reported := [float(each) for each in flags if each is not None]:
                self.successes.append(max(reported) if self._any_success else reported[-1])
