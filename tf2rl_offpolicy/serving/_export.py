"""Exporting: write under a hidden name, check the result against the live policy, then give it its number."""

from __future__ import annotations

import contextlib
import errno
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import ExportError, UsageError
from tf2rl_offpolicy._settings import checked, one_of
from tf2rl_offpolicy._spaces import Leaves
from tf2rl_offpolicy.networks._tensorflow_private import CPU, require_unforked
from tf2rl_offpolicy.serving import _assets, _formats, _saved_model
from tf2rl_offpolicy.serving._acting import Acting
from tf2rl_offpolicy.serving._signatures import GREEDY
from tf2rl_offpolicy.serving._verification import Verifier, probes, typical
from tf2rl_offpolicy.state._archive import blaming
from tf2rl_offpolicy.state._files import naming, partial_path, sync

_PROBES = 24  # Observations to check from each source: training, the normaliser's statistics, the space.


def export(
    acting: Acting,
    exploration: float,
    about: dict[str, Any],
    seen: Callable[[int], Leaves | None],
    directory: Path,
    format: str,
    force: bool,
) -> Path:
    """Write the next version in ``directory``. ``seen(count)`` gives observations from training, if there are any."""
    checked("format", format, one_of(*_formats.FORMATS))
    if directory.is_file():
        raise UsageError(f"{directory} is a file. Name the folder that holds the model's versions.")
    if not force and (outside := about.get("statistics_outside")):
        raise UsageError(
            f"The policy learned under NormalizeObservation, with {outside['behind']} around that, so an export "
            "cannot normalise for its clients. Make it the outermost wrapper that changes observations, or use "
            "VecNormalize. With force=True, clients must normalise by the manifest's statistics_outside."
        )
    require_unforked()
    _formats.require(format, converter=True)
    if about.get("offline") and (verdict := (about.get("estimate") or {}).get("verdict")) in (None, "worse"):
        finding = (
            "its estimated value is below the logged policy's"
            if verdict
            else "estimate_value has not judged it"
        )
        warnings.warn(f"This policy has learned from logs alone, and {finding}.", stacklevel=3)
    warn_of_unknown_statistics(about)
    sources = filter(None, (seen(_PROBES), typical(acting, _PROBES), probes(acting.observations, _PROBES)))
    leaves = tuple(np.concatenate(parts) for parts in zip(*sources, strict=True))
    with tf.device(CPU):
        verifier = Verifier(acting, exploration, leaves)

    staging, is_new = partial_path(directory / "export"), not directory.exists()
    with naming(directory):
        staging.mkdir(parents=True)
        try:
            for each in dict.fromkeys((_formats.SAVED_MODEL, format)):
                _formats.write(acting, exploration, staging, each)
                verifier.check(staging, each)
            examples = tuple(part[:3] for part in leaves)
            _assets.write(acting, exploration, {**about, "exported_as": format}, examples, staging)
            if not force:
                _require_same_contract(staging, directory)
            for path in (*staging.rglob("*"), staging):
                sync(path)
            return _formats.path_of(_publish(staging, directory), format)
        except tf.errors.OpError as error:
            raise ExportError(
                f"The export to {directory} failed, and nothing was written: {error.message}"
            ) from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            if is_new:
                with contextlib.suppress(OSError):  # The folder stays if it now holds a version.
                    directory.rmdir()


def warn_of_unknown_statistics(about: dict[str, Any]) -> None:
    """For a policy from Stable-Baselines3 that has never been given its env."""
    if about.get("imported_from") and not about["env"]:
        warnings.warn(
            "A file of Stable-Baselines3 does not say whether its policy learned under VecNormalize, so nothing is "
            "normalised here. If it did, save or export SAC.load(path, VecNormalize.load(pkl, env)) instead.",
            stacklevel=4,
        )


def _contract(version: Path) -> dict[str, Any]:
    """What the clients of a version depend on: its inputs and outputs, and the wrappers that they must apply."""
    contract: dict[str, Any] = _saved_model.tensors_of(version, GREEDY)
    if (version / _assets.MANIFEST).is_file():
        manifest = _assets.read_manifest(version)
        contract |= {name: manifest[name] for name in ("wrappers_outside", "wrappers") if name in manifest}
    return contract


def _require_same_contract(staging: Path, directory: Path) -> None:
    """Refuse a change of contract, since a server switches to the highest version by itself."""
    versions = (path for _, path in sorted(versions_in(directory).items(), reverse=True))
    served = next((path for path in versions if (path / "saved_model.pb").is_file()), None)
    if served is None:
        return
    with blaming(served):
        before = _contract(served)
    now = _contract(staging)
    names = [*before, *(name for name in now if name.startswith("input") and name not in before)]
    if changes := [
        f"{name} was {before.get(name, 'absent')}, and is now {now.get(name, 'absent')}"
        for name in names
        if before.get(name) != now.get(name)
    ]:
        raise UsageError(
            f"This export would break the clients of {served}: {'; '.join(changes)}. Nothing was written. "
            "Choose another folder, or pass force=True (--force)."
        )


def versions_in(directory: Path) -> dict[int, Path]:
    numbered = (path for path in directory.iterdir() if path.name.isascii() and path.name.isdigit())
    return {int(path.name): path for path in numbered}


def _publish(staging: Path, directory: Path) -> Path:
    while True:
        version = directory / str(max(versions_in(directory), default=0) + 1)
        try:
            staging.rename(version)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Both mean a race for the number.
                raise
        else:
            sync(directory)
            return version
