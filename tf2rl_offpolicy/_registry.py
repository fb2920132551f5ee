"""The list of algorithms, from which the package's names, ``load`` and the command line take theirs.

It holds no classes, only their places, so that reading it does not import TensorFlow.
"""

import pkgutil
from typing import Any, NamedTuple


class Entry(NamedTuple):
    place: str  # The file in algorithms/, and the class in that file.
    action_kinds: list[str]  # The values of `Actions.kind` that it is for, which `check` goes by.
    is_offline: bool = False  # Whether it is made for learning from logs.


# By public name.
ALGORITHMS = {
    "DQN": Entry("_dqn:DeepQ", ["discrete"]),
    "SAC": Entry("_sac_variants:TwinQ", ["continuous", "discrete", "mixed"]),
    "TQC": Entry("_tqc:TruncatedQuantileCritics", ["continuous"]),
    "CrossQ": Entry("_crossq:CrossQLearning", ["continuous"]),
    "TD3": Entry("_td3:TwinDelayed", ["continuous"]),
    "DDPG": Entry("_td3:DeepDeterministic", ["continuous"]),
    "IQL": Entry("_iql:ImplicitQ", ["continuous", "discrete", "mixed"], is_offline=True),
    "CQL": Entry("_cql:ConservativeQ", ["discrete"], is_offline=True),
}


def algorithm_class(name: str) -> Any:
    """The subclass of ``Algorithm`` that has this public name."""
    return pkgutil.resolve_name(f"tf2rl_offpolicy.algorithms.{ALGORITHMS[name].place}")


def command_names() -> dict[str, str]:
    """The public names, by their spelling on the command line."""
    return {name.lower(): name for name in ALGORITHMS}


def commands_for(action_kind: str, offline: bool = False) -> list[str]:
    """The algorithms that take this kind of actions, as the command line spells them."""
    return [
        name.lower()
        for name, entry in ALGORITHMS.items()
        if action_kind in entry.action_kinds and entry.is_offline == offline
    ]
