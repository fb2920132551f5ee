"""``train``: the one way in which every interface steps its run, with logs, alarms, checkpoints and actors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, flag, integer, optional, path, text
from tf2rl_offpolicy.distributed import Actors
from tf2rl_offpolicy.distributed._source import RemoteActors
from tf2rl_offpolicy.envs._base import layers
from tf2rl_offpolicy.envs._fingerprint import code_in
from tf2rl_offpolicy.state._checkpoints import Checkpoints
from tf2rl_offpolicy.state._files import PathLike, local
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.trainer import _defaults, _model_file, _portable
from tf2rl_offpolicy.trainer._changed_settings import ChangedSettings
from tf2rl_offpolicy.trainer._trainer import Trainer
from tf2rl_offpolicy.training._alarms import Collapse, Divergence
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._local_envs import LocalEnvs
from tf2rl_offpolicy.training._loop import step_until
from tf2rl_offpolicy.training._progress import ProgressBar
from tf2rl_offpolicy.training._resume import Checkpointer, Resume
from tf2rl_offpolicy.training._source import LogOnly
from tf2rl_offpolicy.training._stages import Bookmark, Course

# These change what is shown, not what is learned, so a run may resume with others.
_COSMETIC = (
    "verbose",
    "tensorboard_log",
    "full_tensorboard_log",
    "create_eval_env",
    "optimize_memory_usage",
    "device",
)
_MAY_BE_CODE = ("action_noise", "replay_buffer_class", "replay_buffer_kwargs", "param_noise_filter_func")


def train(
    trainer: Trainer,
    total: int,
    hooks: Sequence[Hook],
    resume: Resume,
    *,
    restart: bool,
    counts_on: bool = False,
    log_interval: int | None,
    log_name: str | None = None,
    progress_bar: bool = False,
    actors: int | Actors | None = None,
    offline: bool = False,
    describe: Callable[[], State] | None = None,
) -> bool:
    """Step to ``total``, or with ``counts_on`` for that many more steps. With ``restart``, a new run counts from 0.

    ``describe`` gives the model's file that checkpoints hold, if that is more than the trainer's. Returns False if
    the checkpoint is already past this call's steps. With ``offline``, a step is an update from the run's log alone.
    """
    trainer.require_ready(needs_env=not offline)
    run, logs = trainer.run, trainer.logs
    log_interval = checked("log_interval", log_interval, optional(integer(1)))
    log_name = checked("tb_log_name", trainer.name if log_name is None else log_name, text)
    resume = _checked_resume(resume, actors)
    changed_settings, checkpointer = ChangedSettings(run), None
    end = total + (run.clock.steps if counts_on else 0)
    with contextlib.ExitStack() as stack:
        if actors is not None:
            stack.enter_context(_playing_remotely(trainer, actors))
        if offline:
            stack.enter_context(_from_log_alone(trainer))
        if resume.path is None:
            logs.open(run.config, log_name, restart)
        else:
            bookmark = bookmark_in(trainer, resume.path)
            stack.enter_context(bookmark.folder)
            resume = resume._replace(identity={**_identity(trainer), **resume.identity})
            describe = describe or (lambda: _model_file.describe(trainer)[0])
            checkpointer = Checkpointer(bookmark, run, resume, describe, total, counts_on)
            if checkpointer.course is Course.PASS:
                changed_settings.set_state(checkpointer.pass_over())
                return False
            end, notes = checkpointer.end, checkpointer.notes
            notes.setdefault(
                _defaults.OF_MODEL, _defaults.to_store(run.config.as_dict(), trainer.chosen_settings())
            )
            notes.setdefault(_defaults.OF_INTERFACE, dict(resume.defaults))
            notes["log_run"] = logs.open(run.config, log_name, restart, notes.get("log_run"))

        logs.reporter = trainer.new_reporter(log_interval)
        stack.callback(setattr, logs, "reporter", None)
        if restart or not trainer.alarms:  # With a guide, returns follow its goals, and a fall means nothing.
            trainer.alarms = [Divergence()] if run.explorer.guide else [Divergence(), Collapse()]
        hooks = [changed_settings, *hooks, *trainer.alarms, logs.reporter]
        if progress_bar:
            hooks.append(ProgressBar())

        if (horizon := run.config.schedule_timesteps) and end - run.source.envs >= horizon:
            run.learner.require_rate(end)
        if restart and (not checkpointer or checkpointer.course is Course.BEGIN):
            _restart(trainer)
        if checkpointer:
            checkpointer.prepare(hooks, trainer.logger)
            stack.callback(bookmark.note, run)
        run.schedule.set_horizon(max(end, 1))
        trainer.saved_about = {**trainer.saved_about, "offline": offline}
        step_until(end, run, hooks, checkpointer)
    return True


def _checked_resume(resume: Resume, actors: int | Actors | None) -> Resume:
    resume = resume._replace(
        path=checked("checkpoint_path", resume.path, optional(path)),
        every=checked("checkpoint_freq", resume.every, optional(integer(1))),
    )
    if checked("strict_resume", resume.strict, flag) and resume.path is None:
        raise UsageError("strict_resume has no effect without a checkpoint_path.")
    if resume.despite and resume.path is None:
        raise UsageError("resume_despite has no effect without a checkpoint_path.")
    if actors is not None and resume.strict:
        raise UsageError("A run with actors resumes whole, but not bit for bit. Leave strict_resume out.")
    return resume


def _restart(trainer: Trainer) -> None:
    trainer.run.restart()
    give_up_episodes(trainer)
    for bookmark in trainer.bookmarks.values():
        bookmark.lead = 0


def give_up_episodes(trainer: Trainer) -> bool:
    """The next training starts by resetting the trainer's env. Returns whether episodes were open in it."""
    source = trainer.run.source
    if isinstance(source, LocalEnvs) and source.is_playing:
        source.is_playing = False
        return True
    return False


@contextlib.contextmanager
def _playing_remotely(trainer: Trainer, actors: int | Actors) -> Iterator[None]:
    if not isinstance(actors, Actors):
        actors = Actors(checked("actors", actors, integer(1)))
    run, own_source = trainer.run, trainer.run.source
    assert trainer.env
    run.source = RemoteActors(run, trainer.env, trainer.given_env, actors, lambda: trainer.logger)
    try:
        yield
    finally:
        run.source = own_source
        give_up_episodes(trainer)


@contextlib.contextmanager
def _from_log_alone(trainer: Trainer) -> Iterator[None]:
    run, own_source = trainer.run, trainer.run.source
    run.source, run.replay.only_log, run.episodes.just_ended = LogOnly(), True, []
    envs, run.learner.envs = run.learner.envs, run.source.envs
    try:
        yield
    finally:
        run.source, run.replay.only_log, run.learner.envs = own_source, False, envs
        give_up_episodes(trainer)


def bookmark_in(trainer: Trainer, folder: PathLike) -> Bookmark:
    """The trainer's place in a checkpoint folder. It is forgotten if another has written there since."""
    key = local(folder).resolve()
    known = trainer.bookmarks.get(key)
    if not (
        known and known.file and known.folder.folder.resolve() == key and known.folder.is_newest(known.file)
    ):
        trainer.bookmarks[key] = Bookmark(Checkpoints(folder))
    return trainer.bookmarks[key]


def note_end(trainer: Trainer, folder: PathLike | None) -> None:
    """An interface has finished a run in its own way, as by going back to the best weights."""
    if folder is not None:
        bookmark_in(trainer, folder).note(trainer.run)


def _identity(trainer: Trainer) -> dict[str, Any]:
    """What a resumed run must have in common with this one, beside its envs' own settings."""
    run, config, log = trainer.run, trainer.config, trainer.run.replay.log
    env = None if run.replay.only_log else trainer.env
    layer_names = " around ".join(type(layer).__name__ for layer in layers(env)) if env else "none"
    normalizer = run.normalizer.describe()["settings"] if run.normalizer else None
    identity = {
        "algorithm": trainer.name,
        "call": "learn" if env else "fit",
        "env": env and trainer.about()["env"],
        "n_envs": env.num_envs if env else 0,
        "prefill.log": log and f"{len(log.rows):,} rows with the checksum {log.checksum:08x}",
        "vector env": layer_names.replace("Subproc", "Dummy"),  # The two give the same steps.
        "observation_space": repr(trainer.observation_space),
        "action_space": repr(trainer.action_space),
        "VecNormalize": _portable.describe("", normalizer, {}),
    }
    left_out = {*_COSMETIC, *config.idle(config.as_dict())}
    identity |= {name: value for name, value in trainer.described_settings().items() if name not in left_out}
    for name in _MAY_BE_CODE:
        identity |= code_in(f"code.{name}", getattr(config, name, None))
    identity |= code_in("code.activation_fn", config.policy_kwargs.get("activation_fn"))
    identity["frozen"] = ", ".join(run.algorithm.frozen()["weights"])
    if run.replay.prefilled:
        identity["prefill.rows"] = f"checksum {' '.join(f'{each:08x}' for each in run.replay.prefilled)}"
    return identity
