"""A run and its parts, the loop that steps it, and the hooks and checkpoints around that. Internal."""

__all__: list[str] = []
