"""The usual set of modules, to start from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.modular._acting import ActorPolicy, ContinuousActionNoise, EpisodicEval, StandardTrain
from tf2rl_offpolicy.modular._algorithms import DDPG, Algorithm
from tf2rl_offpolicy.modular._envs import EnvModule, Normalizer
from tf2rl_offpolicy.modular._logger import Logger
from tf2rl_offpolicy.modular._module import Module
from tf2rl_offpolicy.modular._networks import Actor, Critic
from tf2rl_offpolicy.modular._replay import OnlineHERBuffer

Env = str | Callable[..., Any]


def standard_modules(
    env: Env,
    algorithm: Algorithm,
    *,
    eval_env: Env | None = None,
    num_envs: int = 1,
    num_eval_envs: int = 1,
    layers: Sequence[int] = (256, 256),
    layer_norm: bool = False,
) -> dict[str, Module]:
    """All that ``algorithm`` needs to train and evaluate on ``env``, for ``config_to_agent``.

    Each module is under its name, but for the noise, which is under ``"noise"``: ``action_noise`` is its scale.
    """
    if not isinstance(algorithm, Algorithm):
        raise UsageError(f"algorithm must be a module such as modular.TD3(), but is {algorithm!r}.")
    envs = EnvModule(env, num_envs)
    has_floats = any(leaf.dtype.kind == "f" for leaf in envs.observations.leaves)
    modules = [
        envs,
        EnvModule(env if eval_env is None else eval_env, num_eval_envs, name="eval_env"),
        *(
            (Actor if name == "actor" else Critic)(layers, layer_norm, name)
            for name in algorithm.network_names
        ),
        *([Normalizer()] if has_floats else []),
        OnlineHERBuffer(),
        algorithm,
        ActorPolicy(),
        StandardTrain(),
        EpisodicEval(),
        Logger(),
    ]
    noise = {"noise": ContinuousActionNoise()} if isinstance(algorithm, DDPG) else {}
    return {**{module.module_name: module for module in modules}, **noise}
