"""The one file format: a zip with a JSON member ``data`` and one ``.npy`` member per array.

Reading runs no code, extracts nothing to disk, checks every member's CRC-32, and compares every size that
the file claims with the file's own size before it takes memory. ``data`` repeats the members' CRCs and has
one of its own, so an edit is noticed even in a sound zip. docs/formats.md describes the format.
"""

from __future__ import annotations

import contextlib
import io
import json
import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tf2rl_offpolicy._errors import FileFormatError, MissingFileError, NewerFormatError, UsageError
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.state._files import PathLike, atomic_write, local
from tf2rl_offpolicy.state._migrations import upgrade
from tf2rl_offpolicy.state._tree import ARRAY_KINDS, MAX_DEPTH, PutTable, State, Table, decode, encode

File = PathLike | IO[bytes]

# The version that this release writes, by kind of file. It reads that version and all before it.
VERSIONS = {"model": 2, "act": 2, "replay": 1, "normalizer": 1, "checkpoint": 2, "segment": 1}

MAX_JSON_BYTES = 64 << 20
MAX_EXPANSION = 100  # We store members as they are, but a user may have zipped them again.
CHUNK_BYTES = 1 << 20

SB3_MARK = "_stable_baselines3_version"  # A member of every model's file of Stable-Baselines3.

_PICKLE_START = b"\x80"
_PREFIX = "tf2rl_offpolicy."
_STRINGS = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)


def _crc(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content).encode())


class Writer:
    """Adds members to an archive. ``put_state`` comes last, since it records the checksums of the others."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def put(self, name: str, array: NDArray[Any]) -> None:
        self.put_chunks(name, array.dtype, array.shape, [array])

    def put_chunks(
        self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...], chunks: Iterable[NDArray[Any]]
    ) -> None:
        """Write an array that arrives in pieces, so that it need never be in memory as a whole."""
        large = math.prod(shape) * dtype.itemsize > 1 << 30
        with self._archive.open(zipfile.ZipInfo(name), "w", force_zip64=large) as member:
            header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
            npy.write_array_header_1_0(member, header)
            for chunk in chunks:
                member.write(np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data)

    def put_state(self, kind: str, state: State, put_table: PutTable | None = None) -> None:
        head = {"format": _PREFIX + kind, "version": VERSIONS[kind], "written_by": __version__}
        body = encode(state, self.put, put_table)
        if "$items" in body or body.keys() & {"member_crcs", "crc"}:
            raise UsageError("The keys at the top of a state must be strings other than the file's own.")
        crcs = {member.filename: member.CRC for member in self._archive.infolist()}
        # The head is there twice: to come first in the file, and to win over keys of the same name in the body.
        content = {**head, **body, **head, "member_crcs": crcs}
        data = json.dumps({**content, "crc": _crc(content)}, allow_nan=False).encode()
        if len(data) > MAX_JSON_BYTES:
            raise UsageError(f"The state has over {MAX_JSON_BYTES >> 20} MiB of JSON. Use arrays, not lists.")
        self._archive.writestr(zipfile.ZipInfo("data"), data)


@contextlib.contextmanager
def writing(file: File) -> Iterator[Writer]:
    opened = (
        atomic_write(local(file)) if isinstance(file, (str, os.PathLike)) else contextlib.nullcontext(file)
    )
    with opened as stream, zipfile.ZipFile(stream, "w") as archive:
        yield Writer(archive)


def write(file: File, kind: str, state: State) -> None:
    with writing(file) as writer:
        writer.put_state(kind, state)


class Reader:
    """Reads and checks the members of an archive of ``size`` bytes. ``name`` is for messages."""

    def __init__(self, archive: zipfile.ZipFile, name: str, size: int) -> None:
        self._archive, self.name, self.names = archive, name, archive.namelist()
        self._read: set[str] = set()
        if sum(member.file_size for member in archive.infolist()) > MAX_EXPANSION * size + CHUNK_BYTES:
            raise ValueError(f"it claims to expand to over {MAX_EXPANSION} times its size")
        # zipfile expands the other methods without regard to the size that a member claims.
        methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if any(member.compress_type not in methods for member in archive.infolist()):
            raise ValueError("it is compressed with something other than deflate")

    def member(self, name: str, most_bytes: int) -> bytes:
        if self._archive.getinfo(name).file_size > most_bytes:
            raise ValueError(f"{name} is over the limit of {most_bytes:,} bytes")
        return self._archive.read(name)

    def data(self, kind: str | None) -> dict[str, Any]:
        """The JSON member, once it is known to be of ``kind`` (None: any) and not too new."""
        if SB3_MARK in self.names:
            raise FileFormatError(
                f"{self.name} is a model of Stable-Baselines3. Open it with its class, as in SAC.load(path)."
            )
        if self._archive.getinfo("data").file_size > MAX_JSON_BYTES:
            raise ValueError(f"its JSON is over the limit of {MAX_JSON_BYTES >> 20} MiB")
        with self._archive.open("data") as member:
            raw = member.read(MAX_JSON_BYTES)
        if _depth(raw) > MAX_DEPTH:
            raise ValueError(f"its JSON is nested over {MAX_DEPTH} levels deep")
        data = json.loads(raw.decode())
        found = str(data.get("format")).removeprefix(_PREFIX)
        if found not in VERSIONS:
            raise FileFormatError(f"{self.name} was not written by tf2rl_offpolicy.")
        if kind not in (None, found):
            raise FileFormatError(
                f"{self.name} is a file of the kind {found!r}, but {kind!r} is needed here."
            )
        if data["version"] > VERSIONS[found]:
            raise NewerFormatError(
                f"{self.name} has format version {data['version']}, and this release reads up to version "
                f"{VERSIONS[found]}. Upgrade tf2rl_offpolicy to {data.get('written_by')} or newer."
            )
        claimed = data.pop("crc")
        if claimed != _crc(data):
            raise ValueError("its JSON does not match its checksum")
        for name, crc in data.pop("member_crcs").items():
            if crc != self._archive.getinfo(name).CRC:
                raise ValueError(f"{name} does not match its checksum")
        return {**data, "format": found}

    def state(self, kind: str | None, get_table: Callable[[Any], Table | None] | None = None) -> State:
        return upgrade(decode(self.data(kind), self.array, get_table))

    @contextlib.contextmanager
    def _array_member(self, name: str) -> Iterator[tuple[IO[bytes], np.dtype[Any], tuple[int, ...]]]:
        if name in self._read:  # Otherwise a small file could fill the memory with copies of one array.
            raise ValueError(f"{name} is used twice")
        self._read.add(name)
        with self._archive.open(name) as member:
            if npy.read_magic(member) != (1, 0):
                raise ValueError(f"{name} is not an array of .npy version 1.0")
            shape, fortran, dtype = npy.read_array_header_1_0(member)
            if fortran or dtype.kind not in ARRAY_KINDS:
                raise ValueError(f"{name} is not a plain array of numbers")
            if math.prod(shape) * dtype.itemsize != self._archive.getinfo(name).file_size - member.tell():
                raise ValueError(f"{name} does not hold the {shape} values that it claims")
            yield member, dtype, shape
            member.read(1)  # Reaching the end is what checks the CRC.

    def array(self, name: str) -> NDArray[Any]:
        with self._array_member(name) as (member, dtype, shape):
            return _fill(np.empty(shape, dtype), member)

    def verify(self) -> None:
        """Check every member's CRC-32, without holding any."""
        if damaged := self._archive.testzip():
            raise ValueError(f"{damaged} does not match its checksum")

    def scatter(self, name: str, target: NDArray[Any], rows: NDArray[Any]) -> None:
        """``target[rows] = member``, a piece at a time."""
        with self._array_member(name) as (member, dtype, shape):
            if dtype != target.dtype or shape != (len(rows), *target.shape[1:]):
                raise ValueError(f"{name} does not fit its table")
            for piece in pieces(rows, target):
                target[piece] = _fill(np.empty((len(piece), *shape[1:]), dtype), member)


def pieces(rows: NDArray[Any], column: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """The indices ``rows``, of shape (n,), in runs that select about ``CHUNK_BYTES`` of ``column`` each."""
    length = max(1, CHUNK_BYTES // max(1, column[:1].nbytes))
    return (rows[start : start + length] for start in range(0, len(rows), length))


def _fill(array: NDArray[Any], member: IO[bytes]) -> NDArray[Any]:
    flat = array.reshape(-1).view(np.uint8)
    for start in range(0, flat.size, CHUNK_BYTES):
        piece = flat[start : start + CHUNK_BYTES]
        data = member.read(piece.size)
        if len(data) != piece.size:
            raise EOFError("an array ends early")
        piece[:] = np.frombuffer(data, np.uint8)
    return array


def _depth(raw: bytes) -> int:
    """How deeply JSON text is nested, found without parsing it."""
    text = np.frombuffer(_STRINGS.sub(b"", raw), np.uint8)
    brackets = text[np.isin(text, list(b"[]{}"))]
    steps = np.where(np.isin(brackets, list(b"[{")), np.int8(1), np.int8(-1))
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))


def name_of(file: File) -> str:
    return os.fspath(file) if isinstance(file, (str, os.PathLike)) else str(getattr(file, "name", "The file"))


@contextlib.contextmanager
def blaming(file: File, *, refusals: bool = True) -> Iterator[None]:
    """Report any failure to make sense of ``file`` as a ``FileFormatError`` that names it.

    With ``refusals``, a ``UsageError`` gets the file's name too.
    """
    try:
        yield
    except (FileFormatError, MissingFileError, MemoryError, PermissionError):
        raise
    except UsageError as error:
        if not refusals:
            raise
        raise type(error)(f"{name_of(file)} cannot be loaded: {error}") from error
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise FileFormatError(f"{name_of(file)} is cut off, altered or not ours: {cause}.") from error


def _opened(file: File) -> contextlib.AbstractContextManager[IO[bytes]]:
    if not isinstance(file, (str, os.PathLike)):
        return contextlib.nullcontext(file)
    if not local(file).is_file():
        raise MissingFileError(f"There is no file {os.fspath(file)}.")
    return local(file).open("rb")


def _is_pickle(stream: IO[bytes]) -> bool:
    stream.seek(0)
    return stream.read(1) == _PICKLE_START


def pickle_in(file: File, most_bytes: int) -> bytes | None:
    """The bytes of ``file``, if it is a pickle. Ours never are, even with a name that ends in ``.pkl``."""
    with _opened(file) as stream, blaming(file):
        if not _is_pickle(stream):
            return None
        if stream.seek(0, io.SEEK_END) > most_bytes:
            raise ValueError(f"it is over the limit of {most_bytes:,} bytes")
        stream.seek(0)
        return stream.read()


@contextlib.contextmanager
def reading(file: File) -> Iterator[Reader]:
    with _opened(file) as stream, blaming(file):
        if _is_pickle(stream):
            raise FileFormatError(
                f"{name_of(file)} is a pickle, and not ours. Of Stable-Baselines3's pickles, VecNormalize.load opens "
                "the statistics. Its replay buffers cannot come over."
            )
        size = stream.seek(0, io.SEEK_END)
        with zipfile.ZipFile(stream) as archive:
            yield Reader(archive, name_of(file), size)


def read(file: File, kind: str | None) -> State:
    with reading(file) as reader:
        return reader.state(kind)


def with_zip_suffix(file: File) -> File:
    """Where to save: a path with no extension gets ``.zip``."""
    if isinstance(file, (str, os.PathLike)) and not local(file).suffix:
        return local(f"{os.fspath(file)}.zip")
    return file


def find(file: File) -> File:
    """Where to load from: the path as given, or else with ``.zip``."""
    if isinstance(file, (str, os.PathLike)) and not local(file).is_file():
        zipped = local(f"{os.fspath(file)}.zip")
        return zipped if zipped.is_file() else file
    return file
