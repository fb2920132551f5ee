"""Envs stepped one after another in this process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.envs._base import Step
from tf2rl_offpolicy.envs._member import Member, MemberVecEnv

EnvFactory = Callable[[], gym.Env[Any, Any]]


def require_factories(env_fns: object) -> None:
    if not isinstance(env_fns, Sequence) or not all(map(callable, env_fns)):
        raise UsageError(
            "env_fns must be a list of functions that each make an env: [lambda: gym.make(...)]."
        )


class DummyVecEnv(MemberVecEnv):
    """A vector env in this process, with the list ``envs``. It is the faster kind unless a step takes milliseconds."""

    def __init__(self, env_fns: Sequence[EnvFactory]) -> None:
        require_factories(env_fns)
        self._members = [Member(make()) for make in env_fns]
        self.envs = [member.env for member in self._members]
        if len({id(env.unwrapped) for env in self.envs}) < len(self.envs):
            raise UsageError("Two of env_fns return the same env. Each must make a new one.")
        super().__init__(len(self.envs))

    def _call_each(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        return [getattr(self._members[index], method)(*args) for index, args in arguments.items()]

    def step_wait(self) -> Step:
        results = []
        actions = self._by_env(self._actions)
        try:
            for index, member in enumerate(self._members):
                results.append(member.step(actions[index]))
            return self._batch(results)
        except BaseException:
            self._call_all("take_back", indices=range(min(len(results) + 1, self.num_envs)))
            self.took_step_back = True
            raise

    def close(self) -> None:
        self._call_all("close")
