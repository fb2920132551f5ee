"""``estimate`` and ``compare``: a stored policy or a user's function, judged on a log or in an env."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.cli import _play, _process
from tf2rl_offpolicy.cli._envs import EnvMaker, own_function
from tf2rl_offpolicy.cli._play import Stored
from tf2rl_offpolicy.logged import Log
from tf2rl_offpolicy.state._files import local

if TYPE_CHECKING:
    from tf2rl_offpolicy.estimation import Comparison, Estimate


def _found(name: str) -> Any:
    """A ``Stored``, or for ``module:name`` the user's function or class."""
    if ":" in name and name.rpartition(":")[2].isidentifier() and not Path(name).exists():
        return own_function(name)
    return Stored.at(local(name))


def _loaded(found: Any) -> Any:
    return found.load() if isinstance(found, Stored) else found


def estimate(name: str, log: Log | str, report: Path | None, **options: Any) -> Estimate:
    found = _found(name)
    _process.start_tensorflow()
    from tf2rl_offpolicy.estimation import _report, estimate_value

    if report:
        _report.format_of(report)
    result = estimate_value(_loaded(found), log, **options)
    if report:
        result.report(report)
    return result


def compare(
    names: tuple[str, str], env: str | None, kwargs: dict[str, Any], episodes: int, seed: int
) -> tuple[Comparison, str]:
    """Returns the env's name too."""
    found = [_found(name) for name in names]
    _process.start_tensorflow()
    from tf2rl_offpolicy.estimation import compare_policies

    candidate, baseline = policies = [_loaded(each) for each in found]
    maker = _common_env(list(zip(found, policies, strict=True)), env, kwargs)
    with contextlib.closing(maker.vector()) as envs:
        return compare_policies(candidate, baseline, envs, episodes, seed), maker.name


def _common_env(sides: list[tuple[Any, Any]], env: str | None, kwargs: dict[str, Any]) -> EnvMaker:
    """``env``, or else the one that the stored policies name."""
    makers = [
        _play.env_for(found, policy, env, kwargs)
        for found, policy in sides
        if isinstance(found, Stored) and (found.config or {}).get("env")
    ]
    makers = makers or [
        _play.env_for(found, policy, env, kwargs)
        for found, policy in sides
        if isinstance(found, Stored) and (env or _play.env_id_of(policy))
    ]
    if len({(each.name, repr(sorted(each.kwargs.items()))) for each in makers}) > 1 and env is None:
        both = " and ".join(f"{each.name} {dict(each.kwargs) or ''}".strip() for each in makers)
        raise UsageError(f"The policies were trained in {both}. Say where they are to play, with --env.")
    if makers:
        return makers[0]
    if env is None:
        raise UsageError("Neither policy names its env. Pass --env ID or --env module:factory.")
    return _play.env_for(Stored(Path(), None), None, env, kwargs)
