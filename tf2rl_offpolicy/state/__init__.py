"""The state tree and its files. Internal; NumPy only."""

__all__: list[str] = []
