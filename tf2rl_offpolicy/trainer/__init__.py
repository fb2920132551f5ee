"""What every interface needs around a run: its env, logs, checkpoints, policy and files. Internal."""

__all__: list[str] = []
