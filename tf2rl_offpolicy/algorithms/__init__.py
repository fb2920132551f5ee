"""One file per algorithm: its settings, its networks, and tensor code for one gradient step. Internal."""

__all__: list[str] = []
