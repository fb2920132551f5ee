"""The interface of Stable-Baselines3, as a thin layer on the runner. Import its names from the top level."""

__all__: list[str] = []
