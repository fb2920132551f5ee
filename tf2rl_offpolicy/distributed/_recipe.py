"""All that a worker needs to build an actor: how to make the env, and the algorithm with its settings."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Space, require_same_spaces
from tf2rl_offpolicy.algorithms._base import Algorithm
from tf2rl_offpolicy.algorithms._config import Config
from tf2rl_offpolicy.distributed._actors import Actors
from tf2rl_offpolicy.envs import DummyVecEnv, VecEnv, VecFrameStack, VecMonitor, VecNormalize
from tf2rl_offpolicy.envs._base import layers
from tf2rl_offpolicy.envs._make import as_vec_env, is_monitored, make_env
from tf2rl_offpolicy.envs._member import MemberVecEnv
from tf2rl_offpolicy.envs._normalize import find_normalizer
from tf2rl_offpolicy.envs._subprocess import pickled_registry, register_specs
from tf2rl_offpolicy.training._identity import differences
from tf2rl_offpolicy.training._run import Run

_PASS_A_FUNCTION = "Pass actors=Actors(n, env=function), with a function that makes"


def acting_settings(config: Config) -> dict[str, Any]:
    """The settings that may change during a run, but for schedules, which only the learner follows."""
    names = sorted(config.names_of("host"))
    return {name: getattr(config, name) for name in names if not name.endswith("learning_rate")}


def packed(what: str, value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise UsageError(
            f"{what} cannot be sent to the actors: {error}. Create that inside a function, and pass the function."
        ) from None


@dataclasses.dataclass
class Recipe:
    algorithm_class: type[Algorithm]
    config: Config
    observation_space: Space  # As the policy sees it.
    raw_space: Space
    action_space: Space
    make: Callable[[], Any]
    registry: list[bytes]
    envs: int  # Of each actor.
    actors: int
    chunk_size: int
    stacks: list[tuple[int, Any]]  # The arguments of each VecFrameStack, from the inside out.
    monitor: bool  # Whether the model's env has a VecMonitor.
    unknown: list[str]  # Its layers that an actor cannot put on by itself.

    @classmethod
    def of(cls, run: Run, env: VecEnv, source: Any, actors: Actors) -> Recipe:
        """``env`` is the model's vector env, and ``source`` what the user gave for it."""
        *wrappers, core = layers(env)
        known = (VecNormalize, VecMonitor, VecFrameStack)
        unknown = [type(each).__name__ for each in wrappers if type(each) not in known]
        given = source if actors.env is None and isinstance(source, str) else actors.env
        if given is None:
            given = _remade(core, unknown)
        unused: dict[str, Any] = {
            name: field.default
            for name, field in run.config.fields().items()
            if name.endswith("learning_rate") or name.startswith("replay_buffer")
        }
        return cls(
            type(run.algorithm),
            dataclasses.replace(run.config, device="cpu", **unused),
            env.observation_space,
            run.observations.space,
            env.action_space,
            functools.partial(make_env, given) if isinstance(given, str) else given,
            pickled_registry(),
            env.num_envs,
            actors.count,
            actors.chunk_size,
            [
                (each.n_stack, each.channels_order)
                for each in reversed(wrappers)
                if isinstance(each, VecFrameStack)
            ],
            any(isinstance(each, VecMonitor) for each in wrappers),
            unknown,
        )

    def require_like(self, env: VecEnv) -> None:
        """Refuse a model's ``env`` that has been changed since it was made, as an actor's will not be."""
        with contextlib.closing(self.make_env()) as remade:
            ours, theirs = env.take_settings(), remade.take_settings()
            if differences(theirs, ours, [*env.state_names(), *remade.state_names()]):
                remade.reset()  # The model's env may have been played in, so find out what that changes.
                actions = Actions(self.action_space)
                remade.step(actions.to_env(actions.uniform(np.random.default_rng(0), remade.num_envs)))
            changes = differences(theirs, ours, [*env.state_names(), *remade.state_names()])
        if changes:
            raise UsageError(
                f"The model's env is not as gym.make makes it ({next(iter(changes.values()))}), so the actors would "
                f"play another. {_PASS_A_FUNCTION} the changed env."
            )

    def make_env(self) -> VecEnv:
        """The model's env without its ``VecNormalize``, whose statistics are the learner's to keep."""
        register_specs(self.registry)
        first = self.make()
        if isinstance(first, (VecEnv, gym.vector.VectorEnv)):
            env = as_vec_env(first, monitor=False)
        elif self.unknown:
            raise _cannot_wrap(self.unknown[0])
        else:
            env = DummyVecEnv([lambda: first, *[self.make] * (self.envs - 1)])
        if find_normalizer(env):
            raise UsageError("An actor's env must have no VecNormalize. Put it around the model's env alone.")
        if env.num_envs != self.envs:
            raise UsageError(
                f"An actor's vector env has {env.num_envs} envs, but the model's has {self.envs}."
            )
        present = set(map(type, layers(env)))
        for arguments in () if VecFrameStack in present else self.stacks:
            env = VecFrameStack(env, *arguments)
        require_same_spaces(env, self.raw_space, self.action_space)
        wanted = self.monitor and VecMonitor not in present
        return VecMonitor(env) if wanted or not is_monitored(env) else env


def _cannot_wrap(name: str) -> UsageError:
    return UsageError(
        f"An actor cannot make a {name} by itself. {_PASS_A_FUNCTION} the whole vector env, without VecNormalize."
    )


def _remade(core: VecEnv, unknown: list[str]) -> Callable[[], Any]:
    """From Gymnasium's record of how the env was made. A pickle would fail, or silently lose state."""
    if unknown or not isinstance(core, MemberVecEnv):
        raise _cannot_wrap((*unknown, type(core).__name__)[0])
    spec = core.get_attr("spec", 0)[0]
    wrappers = list(spec.additional_wrappers) if spec else []
    if wrappers and wrappers[-1].name == "Monitor":
        wrappers.pop()
    unrecorded = [each.name for each in wrappers if each.kwargs is None]
    if spec is None or unrecorded:
        why = f"{unrecorded[0]} does not record its arguments" if unrecorded else "gym.make did not make it"
        raise UsageError(f"An actor cannot make the model's env anew: {why}. {_PASS_A_FUNCTION} one.")
    return functools.partial(_from_spec, dataclasses.replace(spec, additional_wrappers=tuple(wrappers)))


def _from_spec(spec: Any) -> Any:
    registered = gym.registry.get(spec.id, spec)  # Whose entry point may be in the learner's main script.
    return gym.make(dataclasses.replace(spec, entry_point=registered.entry_point))
