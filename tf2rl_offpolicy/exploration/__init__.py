"""The explorers, which turn what the networks say into the actions that training takes. Internal."""

__all__: list[str] = []
