"""Taking a folder for a run, without touching any file that is not the run's own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.cli import _folder
from tf2rl_offpolicy.state._checkpoints import FolderLock

# An empty file that marks the folder of a run which has not reached its first checkpoint. The early files of
# such a run are known to be its own, if it is killed and started again.
_STARTING = ".starting"
_EARLY_FILES = (_folder.CONFIG, "monitor.csv", "progress.csv")
_RESULTS = ("model.zip", "best_model.zip", "export")
_EVENTS = "tensorboard/events.out.tfevents.*.tf2rl_offpolicy.*"


@contextlib.contextmanager
def claimed(folder: Path, command: str) -> Iterator[None]:
    """Locks ``folder`` for ``command``. A run that fails before its first checkpoint removes what it wrote."""
    wanted = (folder / "tensorboard", folder / "checkpoints", folder, *folder.parents)
    new_folders = [each for each in wanted if not each.exists()]
    _refuse_foreign_files(folder, command)  # Before locking, so that a refused folder gets no lock file.
    found_before = set(_early_files(folder))
    with FolderLock(folder):
        if not _folder.has_checkpoint(folder):
            (folder / _STARTING).touch()
        try:
            yield
        except BaseException:
            if not _folder.has_checkpoint(folder):
                _remove(set(_early_files(folder)) - found_before, new_folders)
            raise
        finally:
            if _folder.has_checkpoint(folder):
                (folder / _STARTING).unlink(missing_ok=True)


def _refuse_foreign_files(folder: Path, command: str) -> None:
    """Refuse a folder in which the run would write over, or into, something that is not its own."""
    if _folder.has_checkpoint(folder):
        config = _folder.read_config(folder)
        if config and (theirs := "train" if config["env"] else "fit") != command:
            raise UsageError(
                f"{folder} holds a run of {theirs}. Choose another --run-dir, and to go on from that run's policy, "
                f"pass --start-from {folder}."
            )
        names: tuple[str, ...] = () if config else (_folder.CONFIG,)
    else:
        results = (*_RESULTS, _folder.REPORT) if command == "fit" else _RESULTS
        names = results if (folder / _STARTING).exists() else (*results, *_EARLY_FILES)
    if found := [name for name in names if (folder / name).exists()]:
        raise UsageError(
            f"{folder} holds {', '.join(found)}, which this run would write over, and no checkpoint to resume "
            "from that belongs with it. Choose another --run-dir, or move those files away."
        )


def require_own_results(folder: Path, results: Sequence[str], proof: str) -> None:
    """Refuse a folder that holds any of ``results``, unless a file matching the glob ``proof`` shows they are ours."""
    found = [name for name in results if (folder / name).exists()]
    if found and not any(folder.glob(proof)):
        raise UsageError(
            f"{folder} holds {', '.join(found)}, which this command would write over. Choose another --run-dir, "
            "or move that away."
        )


def _early_files(folder: Path) -> list[Path]:
    """The existing files in ``folder`` of the kinds that a run writes before its first checkpoint."""
    named = (folder / name for name in (*_EARLY_FILES, _STARTING, ".lock", "checkpoints/.lock"))
    return [path for path in (*named, *folder.glob(_EVENTS)) if path.is_file()]


def _remove(files: set[Path], folders: list[Path]) -> None:
    """Remove ``files``, and then those of ``folders`` that are empty. List the innermost folder first."""
    for remove in (*(file.unlink for file in files), *(folder.rmdir for folder in folders)):
        with contextlib.suppress(OSError):
            remove()
