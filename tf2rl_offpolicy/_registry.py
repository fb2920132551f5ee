"""The list of algorithms, from which the package's names, ``load`` and the command line take theirs.

It holds no classes, only their places, so that reading it does not import TensorFlow.
"""

import pkgutil
from typing import Any, NamedTuple


class Entry(NamedTuple):
    place: str  # The file in algorithms/, and the class in that file.
    action_spaces: list[str]  # The kinds that it is for, which `check` goes by.


# By public name.
ALGORITHMS = {
    "DQN": Entry("_dqn:DeepQ", ["Discrete"]),
    "SAC": Entry("_sac_variants:TwinQ", ["Box", "Discrete"]),
    "TQC": Entry("_tqc:TruncatedQuantileCritics", ["Box"]),
    "CrossQ": Entry("_crossq:CrossQLearning", ["Box"]),
    "TD3": Entry("_td3:TwinDelayed", ["Box"]),
    "DDPG": Entry("_td3:DeepDeterministic", ["Box"]),
}


def algorithm_class(name: str) -> Any:
    """The subclass of ``Algorithm`` that has this public name."""
    return pkgutil.resolve_name(f"tf2rl_offpolicy.algorithms.{ALGORITHMS[name].place}")


def command_names() -> dict[str, str]:
    """The public names, by their spelling on the command line."""
    return {name.lower(): name for name in ALGORITHMS}


def commands_for(action_space: object) -> list[str]:
    """The algorithms that take this kind of action space, as the command line spells them."""
    kinds = {each.__name__ for each in type(action_space).__mro__}
    return [name.lower() for name, entry in ALGORITHMS.items() if kinds.intersection(entry.action_spaces)]
