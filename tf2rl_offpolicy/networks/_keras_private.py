"""Every use of Keras's private API. Each function says what happens once that API has changed."""

from __future__ import annotations

import contextlib
import random
import sys
import threading
from collections.abc import Iterator
from typing import Any

import keras

from tf2rl_offpolicy._errors import UsageError

global_settings_lock = threading.RLock()  # For Keras's seeds and config, which all threads share.


def _unsupported(task: str) -> UsageError:
    return UsageError(f"Keras {keras.__version__} has changed how to {task}. Install an earlier Keras 3.")


def layers_in(model: keras.Layer) -> list[keras.Layer]:
    """``model`` and every layer inside it, each before those that it holds. A changed API is an error."""
    if not hasattr(model, "_flatten_layers"):
        raise _unsupported("list the layers in a model")
    return list(model._flatten_layers())


def share_value(weight: keras.Variable, owner: keras.Variable) -> None:
    """Make ``weight`` read and write the ``tf.Variable`` of ``owner``. A changed API is an error."""
    weight._value = owner.value
    if weight.value is not owner.value:
        raise _unsupported("restore the weights that networks share")


class _SeedsOfThisThread:
    """A stand-in for the module ``random``: a seeded generator in the thread that made it, the module in others."""

    def __init__(self, seed: int) -> None:
        self._thread, self._generator = threading.get_ident(), random.Random(seed)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator if threading.get_ident() == self._thread else random, name)


@contextlib.contextmanager
def layer_seeds_from(seed: int) -> Iterator[None]:
    """A context in which the seeds of new layers follow from ``seed``.

    Keras draws those seeds from the module ``random``, as other threads may, so Keras is given a generator of its
    own. If the API has changed, it draws the same seeds from ``random``, unless another thread draws meanwhile.
    """
    with global_settings_lock, contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        random.seed(seed)
        names = getattr(sys.modules.get("keras.src.random.seed_generator"), "__dict__", {})
        undo.callback(names.update, python_random=names.get("python_random"))
        names["python_random"] = _SeedsOfThisThread(seed)
        yield
