"""Off-policy reinforcement learning for TensorFlow 2, Keras 3 and Gymnasium.

The public names are those in __init__.pyi, and the algorithms in _registry.py. They are imported on first use, so
importing the package does not load TensorFlow.
"""

import importlib
from typing import Any

import gymnasium
import lazy_loader

from tf2rl_offpolicy._importing import collector_paused as _collector_paused
from tf2rl_offpolicy._registry import ALGORITHMS as _ALGORITHMS

_import_name, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted({*_names, *_ALGORITHMS})

gymnasium.register("PointMaze-v0", "tf2rl_offpolicy.envs._maze:PointMaze")


def __getattr__(name: str) -> Any:
    with _collector_paused():
        if name in _ALGORITHMS:
            return importlib.import_module(f"{__name__}.models._algorithms").model_class(name)
        return _import_name(name)


def __dir__() -> list[str]:
    return list(__all__)
