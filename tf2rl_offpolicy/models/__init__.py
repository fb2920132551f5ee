"""The interface of Stable-Baselines3, on a trainer. Import its names from the top level."""

__all__: list[str] = []
