"""The logger, and its writers for the console, files and TensorBoard. Internal."""

__all__: list[str] = []
