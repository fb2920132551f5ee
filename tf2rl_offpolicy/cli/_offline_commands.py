"""The commands that learn from logs, and that judge a policy against another. _app.py registers them."""

import dataclasses
import math
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.cli import _options as options
from tf2rl_offpolicy.cli import _process
from tf2rl_offpolicy.cli._options import as_path

_POLICY = "A run folder, a model file, an export, or a function of yours as module:name."
Log = Annotated[
    str,
    Argument(
        metavar="LOG", help="A YAML file of read_log's arguments, a table with --columns, or transitions."
    ),
]


def fit(
    log: Log,
    columns: options.Columns = None,
    algo: Annotated[str | None, Option(metavar="A", help="iql or cql. Default: iql.")] = None,
    run_dir: Annotated[
        Path | None, Option(metavar="D", parser=as_path, help="The run folder. Default: runs/ALGO-LOG-seedS.")
    ] = None,
    updates: Annotated[str | None, Option(metavar="N", help="Updates in all. Default: 20000.")] = None,
    seed: Annotated[int | None, Option(metavar="S", help="Default: 0.")] = None,
    history: options.History = None,
    start_from: options.StartFrom = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Learn from a log alone, estimate the policy's value, and export it. The same line again resumes."""
    from tf2rl_offpolicy.cli import _fit_config, _log_file

    with _process.output_kept_clean():
        flags = options.flags(updates=updates, seed=seed, history=history, start_from=start_from)
        plan = _fit_config.plan(algo, log, config, assignments or [], flags)
        source = _log_file.open_log(log, columns)
        if not isinstance(source, str):
            print(source)
        _process.start_tensorflow()
        from tf2rl_offpolicy.cli import _fit

        written, found = _fit.fit(plan, source, run_dir or plan.default_folder())
    lines = [f"Exported model.zip to {written['export']}"]
    if found:
        how = 'For a report with plots: pip install "tf2rl_offpolicy[plot]"'
        lines = [str(found), f"See why in {written['report']}" if written["report"] else how, *lines]
    options.show(as_json, {**written, "estimate": found and found.as_dict()}, "\n".join(lines))


def estimate(
    model: Annotated[str, Argument(metavar="MODEL", help=_POLICY)],
    log: Log,
    columns: options.Columns = None,
    gamma: Annotated[
        float | None, Option(metavar="G", help="The discount. Default: the policy's, or 0.99.")
    ] = None,
    starts: Annotated[
        str | None, Option(metavar="WHERE", help="episodes or anywhere. Default: the log decides.")
    ] = None,
    history: Annotated[
        int | None, Option(metavar="K", help="Observations that values depend on. Default: the log decides.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="F", parser=as_path, help="A page of plots to write: PNG, SVG or PDF.")
    ] = None,
    seed: Annotated[int, Option(metavar="S", min=0, help="Fixes the fitted values.")] = 0,
    as_json: options.Json = False,
) -> None:
    """Say from a log whether a policy is better than the one that wrote it."""
    from tf2rl_offpolicy.cli import _judge, _log_file

    with _process.output_kept_clean():
        source = _log_file.open_log(log, columns)
        found = _judge.estimate(model, source, report, gamma=gamma, starts=starts, history=history, seed=seed)
    options.show(as_json, found.as_dict(), f"{found}\nWrote {report}" if report else str(found))


def compare(
    candidate: Annotated[str, Argument(metavar="A", help=f"The candidate. {_POLICY}")],
    baseline: Annotated[str, Argument(metavar="B", help="The baseline, likewise.")],
    env: options.OtherEnv = None,
    env_kwargs: options.EnvKwargs = None,
    episodes: Annotated[int, Option(metavar="N", min=2, help="Episodes for each to play.")] = 50,
    seed: options.Seed = 0,
    margin: Annotated[float, Option(metavar="X", min=0, help="By how much A's return may be lower.")] = 0.0,
    as_json: options.Json = False,
) -> None:
    """Play the same episodes with two policies. Exit with 1 unless A is shown to be no worse than B."""
    from tf2rl_offpolicy.cli import _judge

    if math.isnan(margin):
        raise UsageError("--margin must be a number, but is nan.")
    with _process.output_kept_clean():
        found, name = _judge.compare(
            (candidate, baseline), env, options.env_arguments(env_kwargs), episodes, seed
        )
    passed = found.low >= -margin
    options.show(as_json, {"env": name, **dataclasses.asdict(found), "passed": passed}, str(found))
    if not passed:
        print(
            f"{candidate} may be up to {-found.low:.4g} worse, and --margin is {margin:g}.", file=sys.stderr
        )
        raise typer.Exit(1)
