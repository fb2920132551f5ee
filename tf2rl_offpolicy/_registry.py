"""The list of algorithms, from which the package's names, ``load`` and the command line take theirs.

It holds no classes, only their places, so that reading it does not import TensorFlow.
"""

import pkgutil
from typing import Any

# By public name: the file in algorithms/, and the class in that file.
ALGORITHMS = {
    "DQN": "_dqn:DeepQ",
    "SAC": "_sac_variants:TwinQ",
    "TQC": "_tqc:TruncatedQuantileCritics",
    "CrossQ": "_crossq:CrossQLearning",
    "TD3": "_td3:TwinDelayed",
    "DDPG": "_td3:DeepDeterministic",
}


def algorithm_class(name: str) -> Any:
    """The subclass of ``Algorithm`` that has this public name."""
    return pkgutil.resolve_name(f"tf2rl_offpolicy.algorithms.{ALGORITHMS[name]}")


def command_names() -> dict[str, str]:
    """The public names, by their spelling on the command line."""
    return {name.lower(): name for name in ALGORITHMS}
