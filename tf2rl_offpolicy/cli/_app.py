"""The commands and their options."""

import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from tf2rl_offpolicy._errors import ExportError, NonFiniteError, UsageError
from tf2rl_offpolicy._version import __version__

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Off-policy reinforcement learning for TensorFlow 2, Keras 3 and Gymnasium."""


@app.command()
def train(
    algo: Annotated[str, typer.Argument(help="dqn, sac, td3 or ddpg.")],
    env: Annotated[str, typer.Argument(help="A Gymnasium id, or module:factory.")],
    run_dir: Annotated[
        Path | None, typer.Option(metavar="D", help="The run folder. Default: runs/ALGO-ENV-seedS.")
    ] = None,
    steps: Annotated[str | None, typer.Option(metavar="N", help="Env steps in all. Default: 100000.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Default: 0.")] = None,
    n_envs: Annotated[
        int | None, typer.Option(metavar="N", help="Envs to step together. Default: 1.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="F", help="A YAML file of settings, such as a run's config.yaml.")
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting; may be repeated.")
    ] = None,
) -> None:
    """Train, evaluate and export. The same line again resumes."""
    from tf2rl_offpolicy.cli import _config, _yaml

    flags = {"steps": steps and _yaml.parse(steps, "--steps"), "seed": seed, "n_envs": n_envs}
    plan = _config.plan(
        algo, env, config, assignments or [], {k: v for k, v in flags.items() if v is not None}
    )

    from tf2rl_offpolicy.cli import _train

    _train.train(plan, run_dir or plan.default_folder())


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # A silent start needs both of these.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="tf2rl-offpolicy")
    except (UsageError, NonFiniteError, ExportError, OSError) as error:
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
