"""The commands. Each imports what it needs as it runs, so that ``--help`` is quick."""

import math
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tf2rl_offpolicy._errors import ExportError, NonFiniteError, UsageError, WorkerError, counted
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.cli import _offline_commands, _process
from tf2rl_offpolicy.cli import _options as options
from tf2rl_offpolicy.cli._options import as_path

_WRONG_PATH = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Off-policy reinforcement learning for TensorFlow 2, Keras 3 and Gymnasium."""


@app.command()
def check(
    name: Annotated[
        str, Argument(metavar="ENV|LOG", help="A Gymnasium id or module:factory; or a log, as for fit.")
    ],
    env_kwargs: options.EnvKwargs = None,
    columns: options.Columns = None,
    as_json: options.Json = False,
) -> None:
    """Say whether an env is fit to train on, or a log to learn from."""
    from tf2rl_offpolicy.cli import _check, _check_log, _log_file

    with _process.output_kept_clean():
        if not columns and not _log_file.is_log(name):
            report = _check.examine(name, options.env_arguments(env_kwargs))
            text = _check.describe(report)
        elif env_kwargs:
            raise UsageError(f"--env-kwargs is for an env, but {name} is a log.")
        else:
            report = _check_log.examine(name, _log_file.open_log(name, columns))
            text = _check_log.describe(report)
    options.show(as_json, report, text)


@app.command()
def train(
    algo: options.Algo,
    env: options.Env,
    run_dir: Annotated[
        Path | None, Option(metavar="D", parser=as_path, help="The run folder. Default: runs/ALGO-ENV-seedS.")
    ] = None,
    steps: options.Steps = None,
    seed: Annotated[int | None, Option(metavar="S", help="Default: 0.")] = None,
    n_envs: options.NEnvs = None,
    history: options.History = None,
    presets: options.Presets = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    prefill: options.Prefill = None,
    log: options.KeptLog = None,
    start_from: options.StartFrom = None,
    actors: Annotated[int | None, Option(metavar="N", help="Play in this many Dask workers.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Their Dask scheduler. Default: one on this machine.")
    ] = None,
    resume_despite: Annotated[
        list[str] | None,
        Option(
            metavar="WHAT", help="Resume although the env or the prefill has changed, or with lost_replay."
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Train, evaluate and export. The same line again resumes."""
    from tf2rl_offpolicy.cli import _config, _folder

    with _process.output_kept_clean(as_json):
        flags = options.flags(steps=steps, seed=seed, n_envs=n_envs, history=history, actors=actors)
        flags |= options.flags(prefill=prefill, log=log, start_from=start_from)
        plan = _config.plan(algo, env, config, assignments or [], flags, presets or [])
        folder = run_dir or plan.default_folder()
        plan = _folder.resuming(plan, folder)
        _process.start_tensorflow(plan)
        from tf2rl_offpolicy.cli import _train

        result = _train.train(plan, folder, scheduler=scheduler, despite=resume_despite)
    lines = [
        f"Exported model.zip to {result.export}",
        f'See the curves with: tensorboard --logdir "{folder / "tensorboard"}" --host 127.0.0.1',
    ]
    if result.mean_return is not None:
        success = "" if result.success_rate is None else f", {result.success_rate:.0%} successes"
        scores = f"{result.mean_return:.1f}{success} (model.zip), {result.best_return:.1f} (best_model.zip)"
        lines.insert(0, f"Mean return of {counted(plan.run.eval_episodes, 'episode')}: {scores}")
    summary = {name: value for name, value in result._asdict().items() if name != "stopped"}
    options.show(as_json, {"run_dir": folder, **summary}, "\n".join(lines))


for _command in (_offline_commands.fit, _offline_commands.estimate, _offline_commands.compare):
    app.command()(_command)


@app.command("eval")
def evaluate(
    model: options.Model,
    env: options.OtherEnv = None,
    env_kwargs: options.EnvKwargs = None,
    episodes: Annotated[int, Option(metavar="N", min=1, help="Episodes to play.")] = 10,
    seed: options.Seed = 0,
    stochastic: options.Stochastic = False,
    min_return: Annotated[
        float | None, Option(metavar="X", help="Exit with 1 if the mean return is below this.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Score a policy."""
    from tf2rl_offpolicy.cli import _play

    if min_return is not None and math.isnan(min_return):
        raise UsageError("--min-return must be a number, but is nan.")
    with _process.output_kept_clean():
        found = _play.evaluate(model, env, options.env_arguments(env_kwargs), episodes, seed, stochastic)
    mean = found["mean_return"]
    success = f", {found['success_rate']:.0%} successes" if "success_rate" in found else ""
    text = f"Mean return of {counted(episodes, 'episode')} of {found['env']}: {mean:.2f} +/- {found['std_return']:.2f}"
    options.show(as_json, found, text + success)
    if min_return is not None and mean < min_return:
        print(f"The mean return {mean:g} is below --min-return {min_return:g}.", file=sys.stderr)
        raise typer.Exit(1)


@app.command()
def export(
    model: Annotated[Path, Argument(metavar="MODEL", parser=as_path, help="A run folder or a model file.")],
    directory: Annotated[
        Path, Argument(metavar="DIR", parser=as_path, help="The folder that holds the versions.")
    ],
    format: Annotated[str, Option(metavar="F", help="saved_model, tflite or onnx.")] = "saved_model",
    force: Annotated[
        bool, Option("--force", help="Even if clients of DIR must then call it otherwise.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write the next version of a policy, and verify it."""
    from tf2rl_offpolicy.cli import _play

    with _process.output_kept_clean():
        path = _play.export(model, directory, format, force)
    options.show(as_json, {"path": path}, f"Exported to {path}, and verified it")


@app.command()
def plot(
    runs: Annotated[
        list[str], Argument(metavar="RUN...", help="Run folders, folders of them, or LABEL=RUN.")
    ],
    out: Annotated[Path, Option(metavar="F", parser=as_path, help="The picture to write: PNG, SVG or PDF.")],
    metrics: Annotated[
        list[str] | None,
        Option(
            "--metric", metavar="M", help="A column of progress.csv, or return or length. May be repeated."
        ),
    ] = None,
    window: Annotated[
        int | None, Option(metavar="N", min=1, help="Smooth over this many points or episodes.")
    ] = None,
    title: Annotated[str | None, Option(metavar="T", help="Default: the env.")] = None,
    as_json: options.Json = False,
) -> None:
    """Draw learning curves, with intervals over seeds."""
    from tf2rl_offpolicy.cli import _curves, _plot

    rows = _plot.plot(_curves.groups_in(runs), out, metrics or [], window, title)
    options.show(as_json, {"out": out, "curves": rows}, f"{_plot.describe(rows)}\nWrote {out}")


@app.command()
def record(
    model: options.Model,
    out: Annotated[Path, Option(metavar="F", parser=as_path, help="The video to write: MP4 or GIF.")],
    env: options.OtherEnv = None,
    env_kwargs: options.EnvKwargs = None,
    episodes: Annotated[int, Option(metavar="N", min=1, help="Episodes to show.")] = 1,
    seed: options.Seed = 0,
    stochastic: options.Stochastic = False,
    fps: Annotated[
        float | None, Option(metavar="X", min=0.1, max=1000, help="Steps a second. Default: the env's.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Film a policy. No display is needed."""
    from tf2rl_offpolicy.cli import _play

    with _process.output_kept_clean():
        made = _play.record(
            model, env, options.env_arguments(env_kwargs), out, episodes, seed, stochastic, fps
        )
    returns = ", ".join(f"{each:.1f}" for each in made["returns"])
    options.show(
        as_json, made, f"Wrote {out}: {made['frames']:,} steps in {made['seconds']:.1f} s, return {returns}"
    )


@app.command()
def presets(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Show this one's settings.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the presets, with their measured scores."""
    from tf2rl_offpolicy import _presets
    from tf2rl_offpolicy.cli import _preset_list

    if name:
        options.show(as_json, vars(preset := _presets.find(name)), _preset_list.as_config(preset))
    else:
        options.show(as_json, _preset_list.as_data(), _preset_list.listing())


@app.command()
def sweep(
    algo: options.Algo,
    env: options.Env,
    seeds: Annotated[str, Option(metavar="S", help="How many, or which: 0,2,5 or 10-14.")] = "3",
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=A,B,...", help="Values to try. May be repeated.")
    ] = None,
    run_dir: Annotated[
        Path | None,
        Option(metavar="D", parser=as_path, help="The folder of the runs. Default: runs/ALGO-ENV-sweep."),
    ] = None,
    steps: options.Steps = None,
    n_envs: options.NEnvs = None,
    history: options.History = None,
    presets: options.Presets = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    prefill: options.Prefill = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Train each seed with each point of a grid, side by side. The same line again resumes."""
    from tf2rl_offpolicy.cli import _jobs, _sweep

    with _process.output_kept_clean(as_json):
        flags = options.flags(steps=steps, n_envs=n_envs, history=history, prefill=prefill)
        base = _jobs.Base(algo, env, config, assignments or [], flags, presets or [])
        found = _sweep.sweep(base, seeds, grid or [], run_dir, workers, scheduler)
    options.show(as_json, found, _sweep.describe(found))
    if any(run["error"] for run in found["runs"]):
        raise typer.Exit(1)


@app.command()
def tune(
    algo: options.Algo,
    env: options.Env,
    trials: Annotated[int, Option(metavar="N", min=1, help="Trials in all. More extends a study.")] = 30,
    space: Annotated[
        Path | None,
        Option(
            metavar="F", parser=as_path, help="A YAML file of ranges and choices. Default: the algorithm's."
        ),
    ] = None,
    run_dir: Annotated[
        Path | None,
        Option(metavar="D", parser=as_path, help="The study's folder. Default: runs/ALGO-ENV-tune."),
    ] = None,
    steps: options.Steps = None,
    n_envs: options.NEnvs = None,
    history: options.History = None,
    presets: options.Presets = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    prefill: options.Prefill = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Search for better settings. What --set gives is held fixed. The same line again resumes."""
    from tf2rl_offpolicy.cli import _jobs, _tune

    with _process.output_kept_clean(as_json):
        flags = options.flags(steps=steps, n_envs=n_envs, history=history, prefill=prefill)
        base = _jobs.Base(algo, env, config, assignments or [], flags, presets or [])
        found = _tune.tune(base, trials, space, run_dir, workers, scheduler)
    options.show(as_json, found, _tune.describe(found))


def main() -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {_plain(message)}\n"
    try:
        app(prog_name="tf2rl-offpolicy")
    except (UsageError, NonFiniteError, ExportError, WorkerError, OSError) as error:
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, (UsageError, *_WRONG_PATH)) else 1)


def _plain(message: object) -> str:
    """A warning's text without the colours and the prefix that Gymnasium adds, even for a pipe."""
    return re.sub(r"\x1b\[[\d;]*m|WARN: ", "", str(message))
