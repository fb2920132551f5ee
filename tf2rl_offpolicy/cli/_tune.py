"""``tune``: an Optuna study, whose trials are ordinary runs in folders that are thrown away.

Only this process opens the study. A trial sends each evaluation here, and waits to hear whether it is pruned.
"""

from __future__ import annotations

import dataclasses
import json
import statistics
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf2rl_offpolicy._errors import UsageError, WorkerError, import_extra
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.cli import _claim, _folder, _jobs, _search_spaces
from tf2rl_offpolicy.cli._config import Plan
from tf2rl_offpolicy.cli._folder import Result
from tf2rl_offpolicy.cli._search_spaces import SearchSpace
from tf2rl_offpolicy.cli._table import table
from tf2rl_offpolicy.distributed._cluster import import_dask
from tf2rl_offpolicy.distributed._messages import Failure
from tf2rl_offpolicy.state import _yaml
from tf2rl_offpolicy.state._checkpoints import FolderLock
from tf2rl_offpolicy.state._files import atomic_write

VERSION = 2  # The format version of a study. It is `versions.format` among the study's user attributes.
_FIRST_SEED = 1000  # Trial n has the seed 1000 + n, which leaves the usual seeds fresh for a check.
_EVALUATIONS = 10  # The fewest in a trial.
_MOST_FAILURES = 4  # A search ends after this many, if no trial with drawn settings has worked.
_TRIALS_SHOWN = 5
_ANSWER_SECONDS = 300


def _optuna() -> Any:
    return import_extra("optuna", "tune", "tune")


def _trial(plan: Plan, channel: str, number: int) -> Result:
    """One trial, on a worker. ``channel`` names the Dask queues to and from ``_Search``."""
    queue = import_dask().Queue
    reports, answers = queue(channel), queue(f"{channel}-{number}")

    def should_continue(step: int, mean: float) -> bool:
        reports.put((number, step, mean))
        return bool(answers.get(timeout=_ANSWER_SECONDS))

    with tempfile.TemporaryDirectory(prefix="trial-") as folder:
        return _jobs.train(plan, Path(folder), should_continue)


def _stored_settings(study: Any) -> dict[str, Any] | None:
    """The settings that the study's trials start from, if it has had any."""
    attributes = study.user_attrs
    return (
        _folder.upgraded({**attributes["settings"], "versions": attributes["versions"]})
        if study.trials
        else None
    )


def _plan_of(study: Any, base: _jobs.Base, settings: dict[str, Any]) -> Plan:
    """A trial's plan, with the defaults that the study began with."""
    return base.plan(settings).resuming(study.user_attrs["settings"])


def _open_study(path: Path, plan: Plan, space: SearchSpace) -> Any:
    optuna = _optuna()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    from sqlalchemy.engine import URL  # SQLAlchemy comes with Optuna.
    from sqlalchemy.exc import DatabaseError

    storage = URL.create("sqlite", database=str(path)).render_as_string()
    try:
        study = optuna.create_study(
            storage=storage,
            study_name="tune",
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=plan.run.steps // 3),
            load_if_exists=True,
        )
    except DatabaseError as error:
        raise UsageError(f"{path} is no study that can be opened: {error.orig}.") from None
    except RuntimeError as error:  # Another version of Optuna wrote it, and the message has the remedy.
        raise UsageError(f"{path} cannot be opened. {str(error).replace('$STORAGE_URL', storage)}") from None
    before = study.user_attrs
    _folder.require_known_format(before, path, VERSION)
    stored = _stored_settings(study)
    changed = plan.resuming(stored).differences(stored) if stored else []
    if study.trials and before["space"] != json.loads(json.dumps(space)):
        changed.append(f"the search space: was {before['space']}, is now {space}")
    if (changed or _failed(study)) and not _has_searched(study):  # No result is lost by starting anew.
        optuna.delete_study(study_name="tune", storage=storage)
        return _open_study(path, plan, space)
    if changed:
        raise UsageError(
            f"{path} holds a study with other settings:\n"
            + "".join(f"  {line}\n" for line in changed)
            + "Use the saved settings to resume it, or another --run-dir to start anew."
        )
    study.set_user_attr("versions", {"format": VERSION, "tf2rl_offpolicy": __version__})
    study.set_user_attr("settings", (plan.resuming(stored) if stored else plan).record())
    study.set_user_attr("space", space)
    for trial in _trials_in(study, "RUNNING"):  # Left by a process that was killed.
        study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
    seed = (plan.model["seed"] or 0) + len(study.trials)  # A resumed study must not repeat its draws.
    # Multivariate TPE needs parameters that all trials share, and the first trial has none.
    study.sampler = optuna.samplers.TPESampler(seed=seed, multivariate=False, n_startup_trials=8)
    return study


def _trials_in(study: Any, *states: str) -> list[Any]:
    return [trial for trial in study.get_trials(deepcopy=False) if trial.state.name in states]


def _failed(study: Any) -> list[Any]:
    """The trials that raised an error, as opposed to those whose process was killed."""
    return [trial for trial in _trials_in(study, "FAIL") if "error" in trial.user_attrs]


def _counted(study: Any) -> list[Any]:
    """The trials that count towards ``--trials``."""
    return [*_trials_in(study, "COMPLETE", "PRUNED", "RUNNING"), *_failed(study)]


def _has_searched(study: Any) -> bool:
    """Whether any trial with drawn settings has been scored."""
    return any(trial.params for trial in _trials_in(study, "COMPLETE", "PRUNED"))


class _Search:
    def __init__(
        self, study: Any, base: _jobs.Base, space: SearchSpace, jobs: _jobs.Jobs, best: Path
    ) -> None:
        self._study, self._base, self._space, self._jobs, self._best = study, base, space, jobs, best
        self._channel = f"tune-{uuid.uuid4().hex}"
        self._reports = import_dask().Queue(self._channel, jobs.client)
        # By number: the trial, its queue of answers, and its scores by step.
        self._running: dict[int, tuple[Any, Any, dict[int, float]]] = {}

    def run(self, left: int) -> None:
        while left > 0 or self._running:
            while left > 0 and self._jobs.has_room():
                self._start()
                left -= 1
            for report in self._reports.get(batch=True):
                self._answer(*report)
            for number, outcome in self._jobs.ended():
                self._end(number, outcome)

    def _start(self) -> None:
        # The settings as given come first, so that the best is never worse than they were.
        first = not any(trial.user_attrs.get("settings") == {} for trial in _counted(self._study))
        trial = self._study.ask()
        settings = {} if first else _search_spaces.draw(trial, self._space)
        trial.set_user_attr("settings", settings)
        plan = _jobs.seeded(_plan_of(self._study, self._base, settings), _FIRST_SEED + trial.number)
        steps = plan.run.steps
        every = max(1, min(plan.run.eval_freq or steps, steps // _EVALUATIONS))
        run = dataclasses.replace(plan.run, eval_freq=every, eval_video=False, checkpoint_freq=steps)
        answers = import_dask().Queue(f"{self._channel}-{trial.number}", self._jobs.client)
        self._running[trial.number] = trial, answers, {}
        self._jobs.submit(
            trial.number, _trial, dataclasses.replace(plan, run=run), self._channel, trial.number
        )

    def _answer(self, number: int, step: int, mean: float) -> None:
        if number in self._running:
            trial, answers, scores = self._running[number]
            if step not in scores:  # A trial whose worker died begins again.
                trial.report(mean, step)
            scores[step] = mean
            answers.put(not (trial.user_attrs["settings"] and trial.should_prune()))

    def _end(self, number: int, outcome: Result | Failure) -> None:
        (trial, answers, scores), states = self._running.pop(number), _optuna().trial.TrialState
        answers.close()
        name, settings = f"Trial {number}", trial.user_attrs["settings"]
        if isinstance(outcome, Failure):
            trial.set_user_attr("error", line := self._jobs.report(name, outcome))
            self._study.tell(trial, state=states.FAIL)
            if len(_failed(self._study)) >= _MOST_FAILURES and not _has_searched(self._study):
                raise outcome.kind(f"The first {_MOST_FAILURES} trials have failed, the last with: {line}")
        elif outcome.stopped:
            self._study.tell(trial, state=states.PRUNED)
            _jobs.say(f"{name}: pruned at step {outcome.steps:,}")
        else:
            # One evaluation may be luck, so a trial is worth the mean of those in its last third.
            score = statistics.fmean(mean for step, mean in scores.items() if 3 * step > 2 * outcome.steps)
            self._study.tell(trial, score)
            _jobs.say(f"{name}: {score:.4g} with {_jobs.shown(settings) or 'the settings as given'}")
            if self._study.best_trial.number == number:
                _write_best(self._study, self._base, self._best)


def _write_best(study: Any, base: _jobs.Base, path: Path) -> None:
    best = study.best_trial
    plan = _plan_of(study, base, best.user_attrs["settings"])
    settings = {key: value for key, value in plan.settings().items() if key != "seed"}
    text = _yaml.dump({**settings, "preset": list(plan.presets)})
    with atomic_write(path) as file:
        file.write(f"# Trial {best.number} of tune, which scored {best.value:.4g}.\n{text}".encode())


def tune(
    base: _jobs.Base, trials: int, file: Path | None, folder: Path | None, workers: int | None, scheduler: Any
) -> dict[str, Any]:
    scheduler, plan = _jobs.checked_scheduler(scheduler, workers), base.plan()
    if not plan.run.eval_episodes:
        raise UsageError("tune scores trials by their evaluations, so eval_episodes must be above 0.")
    space = _search_spaces.space_for(plan, file, base.held)
    folder = folder or _jobs.default_folder(plan, "tune")
    _optuna()
    _claim.require_own_results(folder, ("best.yaml",), "study.db")
    with FolderLock(folder):
        study, best = _open_study(folder / "study.db", plan, space), folder / "best.yaml"
        done = len(_counted(study))
        progress = f", of which {min(done, trials)} are done" if done else ""
        _jobs.say(f"{trials} trials in {folder}{progress}")
        if done < trials:
            with _jobs.jobs_on(scheduler, workers, trials - done) as jobs:
                _Search(study, base, space, jobs, best).run(trials - done)
        if not _trials_in(study, "COMPLETE"):
            raise WorkerError("No trial has finished. The errors are above.")
        _write_best(study, base, best)
        rows = [
            {
                "trial": trial.number,
                "state": trial.state.name.lower(),
                "score": trial.value if trial.state.name == "COMPLETE" else None,
                "settings": trial.user_attrs["settings"],
            }
            for trial in sorted(_counted(study), key=lambda trial: trial.number)
        ]
    return {"algo": plan.algo, "env": plan.env, "study": folder / "study.db", "best": best, "trials": rows}


def describe(found: Mapping[str, Any]) -> str:
    trials = found["trials"]
    ranked = sorted((each for each in trials if each["score"] is not None), key=lambda each: -each["score"])
    lines = [
        (str(each["trial"]), f"{each['score']:.4g}", _jobs.shown(each["settings"]) or "as given")
        for place, each in enumerate(ranked)
        if place < _TRIALS_SHOWN or not each["settings"]
    ]
    pruned, failed = (sum(each["state"] == state for each in trials) for state in ("pruned", "fail"))
    return (
        f"{table([('Trial', 'Score', 'Settings'), *lines])}\n"
        f"Of {len(trials)} trials, {pruned} were pruned and {failed} failed. The best score is partly luck; "
        "check it on fresh seeds with:\n"
        f'tf2rl-offpolicy sweep {found["algo"]} {found["env"]} --config "{found["best"]}"'
    )
