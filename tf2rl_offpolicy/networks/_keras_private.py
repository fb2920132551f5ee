"""Every use of Keras's private API."""

from __future__ import annotations

from typing import Any


def layers_in(model: Any) -> list[Any]:
    """``model`` and every layer inside it, at any depth. A layer comes before those that it holds."""
    return list(model._flatten_layers())
