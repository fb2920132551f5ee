"""The commands ``sweep`` and ``tune``. Like the others, they import what they need as they run."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tf2rl_offpolicy.cli import _options as options
from tf2rl_offpolicy.cli import _process

Workers = Annotated[
    int | None, Option("--workers", metavar="N", min=1, help="Runs at a time. Default: one for each core.")
]
Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="ADDRESS", help="A Dask scheduler. Default: one on this machine."),
]


def sweep(
    algo: options.Algo,
    env: options.Env,
    seeds: Annotated[str, Option(metavar="S", help="How many, or which: 0,2,5 or 10-14.")] = "3",
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=A,B,...", help="Values to try. May be repeated.")
    ] = None,
    run_dir: Annotated[
        Path | None, Option(metavar="D", help="The folder of the runs. Default: runs/ALGO-ENV-sweep.")
    ] = None,
    steps: options.Steps = None,
    n_envs: options.NEnvs = None,
    presets: options.Presets = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    prefill: options.Prefill = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Train each seed with each point of a grid, side by side. The same line again resumes."""
    from tf2rl_offpolicy.cli import _jobs, _sweep

    with _process.output_kept_clean(as_json):
        flags = options.flags(steps=steps, n_envs=n_envs, prefill=prefill)
        base = _jobs.Base(algo, env, config, assignments or [], flags, presets or [])
        found = _sweep.sweep(base, seeds, grid or [], run_dir, workers, scheduler)
    print(json.dumps(found, default=str) if as_json else _sweep.describe(found))
    if any(run["error"] for run in found["runs"]):
        raise typer.Exit(1)


def tune(
    algo: options.Algo,
    env: options.Env,
    trials: Annotated[int, Option(metavar="N", min=1, help="Trials in all. More extends a study.")] = 30,
    space: Annotated[
        Path | None, Option(metavar="F", help="A YAML file of ranges and choices. Default: the algorithm's.")
    ] = None,
    run_dir: Annotated[
        Path | None, Option(metavar="D", help="The study's folder. Default: runs/ALGO-ENV-tune.")
    ] = None,
    steps: options.Steps = None,
    n_envs: options.NEnvs = None,
    presets: options.Presets = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    prefill: options.Prefill = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Search for better settings. What --set gives is held fixed. The same line again resumes."""
    from tf2rl_offpolicy.cli import _jobs, _tune

    with _process.output_kept_clean(as_json):
        flags = options.flags(steps=steps, n_envs=n_envs, prefill=prefill)
        base = _jobs.Base(algo, env, config, assignments or [], flags, presets or [])
        found = _tune.tune(base, trials, space, run_dir, workers, scheduler)
    print(json.dumps(found, default=str) if as_json else _tune.describe(found))
