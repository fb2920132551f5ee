"""From LOG on a command line to logged transitions. A YAML file holds the arguments of ``read_log``."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, refuse_unknown, text
from tf2rl_offpolicy.cli._envs import own_function
from tf2rl_offpolicy.logged import Log, read_log
from tf2rl_offpolicy.state import _yaml
from tf2rl_offpolicy.state._archive import blaming
from tf2rl_offpolicy.state._files import local

_YAML = (".yaml", ".yml")
_TABLES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".npz", ".xlsx", ".xls")
_ARGUMENTS = [name for name in inspect.signature(read_log).parameters if name != "verbose"]
_NEEDED = ("source", "observation", "action", "reward")


def is_log(name: str) -> bool:
    """Whether an argument names a log, and not an env."""
    return Path(name).suffix.lower() in (*_YAML, *_TABLES)


def open_log(name: str, columns: Path | None = None) -> Log | str:
    """A YAML file, or a table with the YAML file ``columns``, is read. Any other name is one of transitions."""
    if Path(name).suffix.lower() not in _YAML:
        return _read(columns, local(name)) if columns else name
    if columns:
        raise UsageError(
            f"--columns is for a table, but {name} is a YAML file itself. Leave one of them out."
        )
    return _read(local(name), None)


def files_of(name: str) -> list[Path]:
    """The file or folder ``name``, and if that is a YAML file, the table that it describes."""
    file = local(name)
    source = (
        _yaml.read(file, as_text=True).get("source")
        if file.suffix.lower() in _YAML and file.is_file()
        else None
    )
    return [file, file.parent / local(source)] if isinstance(source, str) else [file]


def _read(file: Path, table: Path | None) -> Log:
    given = {name: value for name, value in _yaml.read(file, as_text=True).items() if value is not None}
    with blaming(file):
        refuse_unknown("A log's description", given, _ARGUMENTS)
        if table:
            given["source"] = table
        elif "source" in given:
            given["source"] = file.parent / local(checked("source", given["source"], text))
        if missing := [name for name in _NEEDED if name not in given]:
            raise UsageError(f"It lacks {' and '.join(missing)}. docs/offline.md shows such a file.")
        if isinstance(given.get("limits"), dict):
            given["limits"] = {name: _numbers(pair, name) for name, pair in given["limits"].items()}
        if isinstance(given["reward"], str) and ".py:" in given["reward"]:
            given["reward"] = own_function(str(file.parent / given["reward"]))
    return read_log(**given, verbose=0)


def _numbers(pair: Any, column: str) -> Any:
    return (
        [_yaml.parse(str(each), f"The limit of {column!r}") for each in pair]
        if isinstance(pair, list)
        else pair
    )
