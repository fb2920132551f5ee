"""The settings for how a model takes its env."""

import dataclasses

from tf2rl_offpolicy._settings import Settings, flag, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvSettings(Settings):
    monitor_wrapper: bool = setting(True, flag, "Wrap a plain env in `Monitor`.", fixed=True)
    create_eval_env: bool = setting(False, flag, "Make a second env for `learn(eval_freq=...)`.", fixed=True)
    support_multi_env: bool = setting(True, flag, "False refuses a vector env of several envs.", fixed=True)
