"""A local Minari data set as arrays. Nothing is ever downloaded."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import MissingFileError, UsageError, import_extra, suggest
from tf2rl_offpolicy._spaces import Array, Observations, numeric_part
from tf2rl_offpolicy.replay._csv import Place
from tf2rl_offpolicy.state._memory import memory_limit

_METADATA = "metadata.json"


def _minari() -> Any:
    return import_extra("minari", "minari", "Reading a Minari data set")


def is_dataset(source: Any) -> bool:
    return "minari" in sys.modules and isinstance(source, _minari().MinariDataset)


def is_id(name: str) -> bool:
    return re.fullmatch(r"[-\w/]+-v\d+", name) is not None


def folder_of(dataset_id: str) -> Path:
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    if (root / dataset_id).is_dir():
        return root / dataset_id
    local = [each.parents[1].relative_to(root).as_posix() for each in root.glob(f"**/data/{_METADATA}")]
    raise MissingFileError(
        f"There is no file {dataset_id}, and no Minari data set of that id in {root}. "
        f"{suggest(dataset_id, local) + ' ' if local else ''}To fetch one, run: minari download {dataset_id}"
    )


def open_folder(folder: Path) -> Any:
    data = next((each for each in (folder / "data", folder) if (each / _METADATA).is_file()), None)
    if data is None:
        raise UsageError(
            f"It is a folder, but not a Minari data set, which has data/{_METADATA}. Name a CSV or .npz file."
        )
    metadata = json.loads((data / _METADATA).read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise UsageError(
            "It does not record its spaces, so Minari would run the env code that it names. If you trust it, "
            "open it with minari.MinariDataset, and pass that."
        )
    if metadata.get("data_format") in ("arrow", "parquet") and not importlib.util.find_spec("pyarrow"):
        raise UsageError('Its format needs another package. Install it with: pip install "minari[arrow]"')
    return _minari().MinariDataset(data)


def _leaves(tree: Any, name: str) -> Iterator[tuple[str, Array]]:
    if isinstance(tree, (Mapping, tuple)):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _leaves(child, f"{name}.{key}")
    else:
        yield name, np.asarray(tree)


def _same_values(one: Any, other: Any) -> bool:
    """Whether two spaces hold the same values. A Box's dtype may differ."""
    if not (isinstance(one, spaces.Box) and isinstance(other, spaces.Box)):
        return bool(one == other)
    pairs = ((one.low, other.low), (one.high, other.high))
    return one.shape == other.shape and all(np.allclose(*pair, rtol=1e-5, atol=0) for pair in pairs)


def _require_spaces(dataset: Any, codec: Observations, actions: Actions) -> None:
    """Refuse data from other spaces. Its values may well lie within the model's, but would mean something else."""
    recorded_space, _ = numeric_part(dataset.observation_space)
    recorded = {leaf.path: leaf.space for leaf in Observations(recorded_space).leaves}
    fit = all(_same_values(recorded.get(leaf.path), leaf.space) for leaf in codec.leaves)
    parts = {part.name: part.leaf.space for part in Actions(dataset.action_space).parts}
    has_our_actions = all(_same_values(parts.get(part.name), part.leaf.space) for part in actions.parts)
    for name, same, theirs, ours in (
        ("action", has_our_actions, dataset.action_space, actions.space),
        ("observation", fit, dataset.observation_space, codec.space),
    ):
        if not same:
            raise UsageError(
                f"The data set was recorded with the {name} space {theirs}, but the model's is {ours}. Make the "
                "model on dataset.recover_environment(), or convert the values and pass them as a dict."
            )


def read_dataset(dataset: Any, codec: Observations, actions: Actions) -> tuple[dict[str, Array], Place]:
    """Each field's rows, and where each row came from. An episode that stops without a flag counts as truncated."""
    _require_spaces(dataset, codec, actions)
    parts: dict[str, list[Array]] = {}
    ids, starts, size, memory = [], [0], 0, memory_limit()
    for episode in dataset.iterate_episodes():
        terminated, truncated = np.array(episode.terminations, bool), np.array(episode.truncations, bool)
        truncated[-1:] |= ~terminated[-1:]
        fields = dict(_leaves(episode.actions, "action"))
        fields.update(reward=episode.rewards, terminated=terminated, truncated=truncated)
        for name, values in _leaves(episode.observations, "observation"):
            fields[name], fields[f"next_{name}"] = values[:-1], values[1:]
        for name, values in fields.items():
            if len(values) != len(terminated):
                raise UsageError(
                    f"Episode {episode.id} has {len(terminated)} steps, but {len(values)} of {name}."
                )
            parts.setdefault(name, []).append(values)
            size += values.nbytes
        ids.append(episode.id)
        starts.append(starts[-1] + len(terminated))
        if size > memory / 2:
            raise UsageError(
                f"Its first {len(ids):,} episodes fill half of this machine's memory. Pass a part of it, "
                "made with filter_episodes or minari.split_dataset."
            )
    if not ids:
        raise UsageError("It has no episodes.")

    def place(name: str, row: int, part: int) -> str:
        index = int(np.searchsorted(starts, row, "right")) - 1
        return f"episode {ids[index]}, step {row - starts[index]}"

    return {name: np.concatenate(parts.pop(name)) for name in list(parts)}, place
