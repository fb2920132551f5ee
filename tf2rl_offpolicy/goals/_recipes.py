"""From what a user gives as ``goal_curiosity`` to a list of parts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import refuse_unknown
from tf2rl_offpolicy.goals._curiosity import AchievedGoalCuriosity, CuriosityAlphaMixtureModule
from tf2rl_offpolicy.goals._densities import (
    FlowDensity,
    RandomNetworkDensity,
    RawJointKernelDensity,
    RawKernelDensity,
)
from tf2rl_offpolicy.goals._scores import (
    DensityAchievedGoalCuriosity,
    EntropyGainScoringGoalCuriosity,
    QAchievedGoalCuriosity,
    SuccessAchievedGoalCuriosity,
)
from tf2rl_offpolicy.goals._success import GoalSuccessPredictor

# For the parts that others ask for by name.
DEFAULT_PARTS: dict[str, Callable[[], Any]] = {
    "ag_kde": functools.partial(RawKernelDensity, "ag"),
    "dg_kde": functools.partial(RawKernelDensity, "dg", 500, kernel="tophat", bandwidth=0.2),
    "bgag_kde": functools.partial(RawJointKernelDensity, ["bg", "ag"]),
    "ag_rnd": functools.partial(RandomNetworkDensity, "ag"),
    "ag_flow": functools.partial(FlowDensity, "ag"),
    "success_predictor": GoalSuccessPredictor,
}

_KINDS: dict[str, tuple[type[AchievedGoalCuriosity], dict[str, Any]]] = {
    "mega": (DensityAchievedGoalCuriosity, {}),
    "omega": (DensityAchievedGoalCuriosity, {}),
    **{
        way + density: (
            DensityAchievedGoalCuriosity,
            {"density_module": f"ag_{density}", "randomize": way == "rand"},
        )
        for way in ("min", "rand")
        for density in ("kde", "rnd", "flow")
    },
    "minq": (QAchievedGoalCuriosity, {}),
    "randq": (QAchievedGoalCuriosity, {"randomize": True}),
    "goaldisc": (SuccessAchievedGoalCuriosity, {}),
    "entropygainscore": (EntropyGainScoringGoalCuriosity, {}),
}
_CANDIDATES = 100  # As in the paper's experiments.


def parts_of(wanted: Any) -> list[Any]:
    """``wanted`` is a name, a dict with a ``kind`` and arguments, a curiosity, or a list of those and parts."""
    parts = []
    for each in wanted if isinstance(wanted, (list, tuple)) else [wanted]:
        if isinstance(each, (str, Mapping)):
            parts += _named({"kind": each} if isinstance(each, str) else dict(each))
        elif isinstance(getattr(each, "module_name", None), str) and not isinstance(each, type):
            parts.append(each)
        else:
            raise UsageError(
                "goal_curiosity must be a name such as 'omega', a curiosity from tf2rl_offpolicy.goals, or a "
                f"list of one and its parts, but has {each!r}."
            )
    return parts


def _named(arguments: dict[str, Any]) -> list[Any]:
    name = str(arguments.pop("kind", "")).lower()
    if name not in _KINDS:
        what = f"There is no goal_curiosity {name!r}." if name else "goal_curiosity needs the key 'kind'."
        raise UsageError(f"{what} {suggest(name, _KINDS)}")
    kind, fixed = _KINDS[name]
    own = ["curiosity_beta"] * (name == "omega")
    refuse_unknown(f"goal_curiosity {name!r}", arguments, [*kind().get_config(), *own])
    mixture = {key: arguments.pop(key) for key in own if key in arguments}
    curiosity = kind(**{"num_sampled_ags": _CANDIDATES, **fixed, **arguments})
    return [curiosity, CuriosityAlphaMixtureModule(**mixture)] if own else [curiosity]
