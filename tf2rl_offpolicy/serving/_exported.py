"""An export as a policy in Python, run by the runtime that it is meant for."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import MissingFileError, UsageError
from tf2rl_offpolicy._settings import checked, integer, one_of, optional
from tf2rl_offpolicy._settings import path as a_path
from tf2rl_offpolicy._spaces import Array, Leaves, Observations, Space, space_from_json
from tf2rl_offpolicy.serving import _assets, _formats
from tf2rl_offpolicy.serving._acting import NEXT_STATE, STATE, checked_leaves, checked_state
from tf2rl_offpolicy.serving._conversion import silence
from tf2rl_offpolicy.serving._export import versions_in
from tf2rl_offpolicy.serving._signatures import GREEDY, SAMPLE, SignatureCall, input_name
from tf2rl_offpolicy.serving._verification import probes
from tf2rl_offpolicy.state._archive import blaming
from tf2rl_offpolicy.state._files import PathLike, local

_BY_SUFFIX = {".pb": _formats.SAVED_MODEL, ".tflite": "tflite", ".onnx": "onnx"}


class ExportedPolicy:
    """Maps raw observations to actions in env units, exactly as the deployed export will. Get one from ``load``.

    It has ``observation_space``, ``action_space``, ``format``, ``path``, ``manifest`` and ``env_id``. It pickles, and
    threads may share one.
    """

    takes_raw_observations = True  # Read by `evaluate_policy`, which then does not normalise.

    def __init__(self, path: Path, seed: int | None) -> None:
        self._folder = path if path.is_dir() else path.parent
        self.manifest = _assets.read_manifest(self._folder)
        with blaming(self._folder / _assets.MANIFEST):
            self.observation_space: Space = space_from_json(self.manifest["observation_space"])
            self.action_space: Space = space_from_json(self.manifest["action_space"])
            self.has_wrapper_statistics = self.manifest.get("has_wrapper_statistics", False)
            self.env_id: str | None = self.manifest["env"]
            written = checked("exported_as", self.manifest["exported_as"], one_of(*_formats.FORMATS))
            self._observations = Observations(self.observation_space)
            self._actions, has_state = Actions(self.action_space), NEXT_STATE in self.manifest["outputs"]
            self._state_size = int(self.manifest["inputs"][STATE]["shape"][1]) if has_state else 0
            names = enumerate(input_name(leaf, has_state) for leaf in self._observations.leaves)
            self._names = {i: name for i, name in names if name in self.manifest["inputs"]}
        self.format: str = written if path.is_dir() else _BY_SUFFIX[path.suffix]
        self.path = _formats.path_of(self._folder, self.format)
        if path.suffix in (".tflite", ".onnx") and path.is_file() and path.stem != SAMPLE:
            self.path = path  # The user may have renamed the file.
        self._rng = np.random.default_rng(seed)
        self._greedy = self._open(self.path, GREEDY)

    @staticmethod
    def find(path: PathLike) -> Path | None:
        """The export that ``path`` names, or None. For a folder of versions it is the highest."""
        path = local(checked("path", path, a_path))
        if not path.is_dir():
            return path if path.suffix in _BY_SUFFIX and path.is_file() else None
        folders = [path, *(folder for _, folder in sorted(versions_in(path).items(), reverse=True))]
        return next((folder for folder in folders if (folder / _assets.MANIFEST).is_file()), None)

    @classmethod
    def load(cls, path: PathLike, seed: int | None = None) -> ExportedPolicy:
        """Open what ``export`` returned, a version folder, or the folder of all versions.

        A folder runs in the format that it was exported as. ``seed`` is for exploring actions.
        """
        if found := cls.find(path):
            return cls(found, checked("seed", seed, optional(integer())))
        if not local(path).exists():
            raise MissingFileError(f"There is no export at {path}.")
        raise UsageError(
            f"{path} is not an export. Pass the path that export() returned, or the folder that it was given."
        )

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Array | None]:
        """The action for one raw observation, or the actions for a batch; and with history the next ``state``."""
        leaves, single = checked_leaves(self._observations, observation)
        feeds = self._feeds(leaves, GREEDY if deterministic else SAMPLE, state, episode_start)
        outputs, actions = (self._greedy if deterministic else self._sample)(feeds), self._actions
        chosen = actions.join([outputs[part.name].astype(part.leaf.dtype) for part in actions.parts])
        if not single:
            return chosen, outputs.get(NEXT_STATE)
        return actions.row(chosen, 0), outputs[NEXT_STATE][0] if self._state_size else None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the path, and opens the export anew."""
        path = self.path.resolve()
        return ExportedPolicy.load, (path / "saved_model.pb" if path.is_dir() else path,)

    @functools.cached_property
    def _sample(self) -> SignatureCall:
        return self._open(_formats.path_of(self._folder, self.format, SAMPLE), SAMPLE)

    def _feeds(
        self, leaves: Leaves, signature: str, state: Any = None, episode_start: Any = None
    ) -> dict[str, Array]:
        inputs = self.manifest["inputs"]
        feeds = {name: leaves[i].astype(inputs[name]["dtype"], copy=False) for i, name in self._names.items()}
        feeds.update(
            zip([STATE], checked_state(state, episode_start, self._state_size, len(leaves[0])), strict=False)
        )
        if signature == SAMPLE:
            feeds["seed"] = self._rng.integers(2**63, size=len(leaves[0]))
        return feeds

    def _open(self, path: Path, signature: str) -> SignatureCall:
        if not path.exists():
            raise MissingFileError(f"There is no {path}. Copy an export's version folder whole.")
        _formats.require(self.format, converter=False)
        with blaming(path), silence():
            run = _formats.runner(path, self.format, signature)
            run(self._feeds(probes(self._observations, 1), signature))  # A broken export fails here.
        return run
