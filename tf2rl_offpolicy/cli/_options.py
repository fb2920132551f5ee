"""The arguments, options and output that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._registry import command_names
from tf2rl_offpolicy.state._files import local


def as_path(text: str) -> Path:
    """A path that was typed. Some releases of Typer would drop the message of any other error."""
    try:
        return local(text)
    except UsageError as error:
        raise BadParameter(str(error)) from None


Algo = Annotated[str, Argument(metavar="ALGO", help=f"One of {', '.join(command_names())}.")]
Env = Annotated[str, Argument(metavar="ENV", help="A Gymnasium id, or module:factory.")]
Model = Annotated[
    Path, Argument(metavar="MODEL", parser=as_path, help="A run folder, a model file or an export.")
]

Steps = Annotated[
    str | None, Option("--steps", metavar="N", help="Env steps in all. Default: the preset's, or 100000.")
]
NEnvs = Annotated[int | None, Option("--n-envs", metavar="N", help="Envs to step together. Default: 1.")]
History = Annotated[
    int | None, Option("--history", metavar="K", help="Observations that the policy sees. Default: 1.")
]
Presets = Annotated[
    list[str] | None,
    Option("--preset", metavar="P", help="One of `presets`, or none. May be repeated. Default: the env's."),
]
Config = Annotated[
    Path | None,
    Option(
        "--config", metavar="F", parser=as_path, help="A YAML file of settings, such as a run's config.yaml."
    ),
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. May be repeated.")
]
Prefill = Annotated[
    str | None, Option("--prefill", metavar="F", help="Logged transitions to start from: CSV, npz or Minari.")
]
KeptLog = Annotated[
    str | None,
    Option("--log", metavar="LOG", help="A log that gives half of each batch. It is named as for fit."),
]
Columns = Annotated[
    Path | None,
    Option(
        "--columns", metavar="F", parser=as_path, help="A YAML file of read_log's arguments for the table."
    ),
]
StartFrom = Annotated[
    str | None, Option("--start-from", metavar="MODEL", help="A run folder or a saved policy to begin with.")
]
Workers = Annotated[
    int | None, Option("--workers", metavar="N", min=1, help="Runs at a time. Default: one for each core.")
]
Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="ADDRESS", help="A Dask scheduler. Default: one on this machine."),
]

OtherEnv = Annotated[
    str | None, Option("--env", metavar="ENV", help="An id, or module:factory. Default: the model's env.")
]
EnvKwargs = Annotated[
    str | None, Option("--env-kwargs", metavar="YAML", help="Arguments for the env, as in '{g: 9.81}'.")
]
Seed = Annotated[int, Option("--seed", metavar="S", min=0, help="Fixes the episodes' starts.")]
Stochastic = Annotated[bool, Option("--stochastic", help="Take exploring actions, not the best ones.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]


def flags(**given: Any) -> dict[str, Any]:
    """The options that were given, as settings. A length is read as YAML, so that it can be ``1e6``."""
    from tf2rl_offpolicy.state import _yaml

    for name in ("steps", "updates"):
        if given.get(name) is not None:
            given[name] = _yaml.parse(given[name], f"--{name}")
    return {name: value for name, value in given.items() if value is not None}


def env_arguments(text: str | None) -> dict[str, Any]:
    from tf2rl_offpolicy._settings import checked, mapping
    from tf2rl_offpolicy.state import _yaml

    return checked("--env-kwargs", _yaml.parse(text, "--env-kwargs"), mapping) if text else {}


def show(as_json: bool, result: Any, text: str) -> None:
    """Print a command's result."""
    if as_json:  # JSON has no NaN and no infinity, so those become null.
        text = json.dumps(json.loads(json.dumps(result, default=str), parse_constant=lambda _: None))
    print(text)
