import errno
import io
import json
import os
import re
import tracemalloc
import zipfile

import numpy as np
import pytest
from counting_envs import fingerprint, through_a_file
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tf2rl_offpolicy._errors import FileFormatError, MissingFileError, NewerFormatError, UsageError
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.state._text import cell
from tf2rl_offpolicy.state._tree import Table

dtypes = st.sampled_from(["?", "u1", "i4", ">i8", "f2", "f4", "f8"])
arrays = hnp.arrays(dtypes, hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
keys = st.sampled_from(["a", "$array", "$", '"[{', "", 0, 7, (1, 2)])
trees = st.recursive(
    scalars | arrays | arrays.map(np.transpose) | st.floats(width=32).map(np.float32),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@pytest.fixture
def saved(tmp_path):
    _archive.write(tmp_path / "saved.zip", "model", {"weights": np.arange(4.0), "steps": 5})
    return tmp_path / "saved.zip"


def rezip(path, changes, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, changes[name](data) if name in changes else data)


def refused(path, reason, kind=FileFormatError):
    """The peak of memory that it took to refuse the file."""
    tracemalloc.start()
    try:
        with pytest.raises(kind, match=f"{re.escape(str(path))}.*{reason}"):
            _archive.read(path, "model")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(trees)
def test_any_tree_comes_back_with_its_types_and_bits(tree):
    assert fingerprint(through_a_file(tree)) == fingerprint(tree)


def test_a_table_comes_back():
    table = Table({"x": np.arange(6).reshape(3, 2)}, np.array([3, 1, 2]))
    assert fingerprint(through_a_file(table)) == fingerprint(table)


def test_the_deepest_state_that_can_be_written_can_be_read():
    tree = np.ones(1)
    for _ in range(29):
        tree = (tree,)
    assert fingerprint(through_a_file(tree)) == fingerprint(tree)
    with pytest.raises(UsageError, match="nested too deeply"):
        through_a_file((tree,))


def test_equal_states_give_equal_files_that_numpy_can_read(saved):
    again = io.BytesIO()
    _archive.write(again, "model", {"weights": np.arange(4.0), "steps": 5})
    assert again.getvalue() == saved.read_bytes()
    with np.load(saved) as members:
        assert members["arrays/1"].tolist() == [0, 1, 2, 3]


def test_a_state_that_was_read_can_be_written_as_another_kind(saved):
    _archive.write(saved, "act", _archive.read(saved, "model"))
    assert _archive.read(saved, None)["format"] == "act"


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"a": [object()]}, "/a/0 is a object"),
        ({"a": np.array(["text"])}, "/a is a ndarray"),
        ({1: 2}, "must be strings"),
    ],
)
def test_what_cannot_be_saved_is_named_and_leaves_the_old_file(saved, state, message):
    with pytest.raises(UsageError, match=message):
        _archive.write(saved, "model", state)
    assert _archive.read(saved, "model")["steps"] == 5
    assert list(saved.parent.iterdir()) == [saved]


def test_a_full_disk_names_the_file_and_leaves_the_old_one(saved, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"No space.*{re.escape(str(saved))}"):
        _archive.write(saved, "model", {"steps": 6})
    assert _archive.read(saved, "model")["steps"] == 5
    assert list(saved.parent.iterdir()) == [saved]


def test_a_missing_file_or_one_of_another_kind_is_named(saved):
    with pytest.raises(MissingFileError, match=r"absent\.zip"):
        _archive.read(saved.with_name("absent.zip"), "model")
    with pytest.raises(FileFormatError, match=r"saved\.zip.*'model'.*'replay'"):
        _archive.read(saved, "replay")


def test_the_zip_suffix_is_optional(saved):
    assert _archive.with_zip_suffix(saved.with_suffix("")) == saved
    assert _archive.with_zip_suffix("model.bin") == "model.bin"
    assert _archive.find(saved.with_suffix("")) == saved


def test_a_newer_version_is_refused_with_the_release_that_reads_it(saved):
    rezip(saved, {"data": lambda raw: json.dumps({**json.loads(raw), "version": 99, "written_by": "9.9"})})
    assert refused(saved, r"version 99.*9\.9", NewerFormatError) < 1 << 20


def test_a_file_that_was_zipped_again_with_its_json_indented_loads(saved):
    rezip(saved, {"data": lambda raw: json.dumps(json.loads(raw), indent=2)}, zipfile.ZIP_DEFLATED)
    assert _archive.read(saved, "model")["weights"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("changes", "compression", "reason"),
    [
        ({"data": lambda raw: raw.replace(b'"steps": 5', b'"steps": 6')}, zipfile.ZIP_STORED, "checksum"),
        ({"arrays/1.npy": lambda raw: raw[:-1] + b"\0"}, zipfile.ZIP_STORED, "checksum"),
        ({"data": lambda raw: b'{"policy_class": 1}'}, zipfile.ZIP_STORED, "not written by"),
        ({"data": lambda raw: b"[" * 20_000}, zipfile.ZIP_STORED, "nested over 64"),
        ({"arrays/1.npy": lambda raw: bytes(8 << 20)}, zipfile.ZIP_DEFLATED, "expand"),
        ({}, zipfile.ZIP_BZIP2, "other than deflate"),
    ],
)
def test_an_edited_or_oversized_file_is_refused_before_memory_is_taken(saved, changes, compression, reason):
    rezip(saved, changes, compression)
    assert refused(saved, reason) < 1 << 20


def test_too_much_json_is_neither_read_nor_written(saved, monkeypatch):
    _archive.write(saved, "model", {"text": "x" * (4 << 20)})
    monkeypatch.setattr(_archive, "MAX_JSON_BYTES", 1 << 20)
    assert refused(saved, "over the limit") < 1 << 20
    with pytest.raises(UsageError, match="Use arrays"):
        _archive.write(saved, "model", {"text": "x" * (4 << 20)})


@pytest.mark.parametrize(
    ("dtype", "shape", "names", "reason"),
    [
        ("f8", (10**11,), ["a.npy"], "does not hold"),
        ("O", (1,), ["a.npy"], "not a plain array"),
        ("f8", (1,), ["a.npy", "a.npy"], "used twice"),
        ("f8", (1,), ["../a.npy"], "lacks"),
    ],
)
def test_a_forged_array_with_sound_checksums_is_refused(saved, monkeypatch, dtype, shape, names, reason):
    np.save(saved.parent.parent / "a.npy", np.ones(1))
    monkeypatch.setattr(_archive, "encode", lambda *_: {"x": [{"$array": name} for name in names]})
    with _archive.writing(saved) as writer:
        writer.put_chunks("a.npy", np.dtype(dtype), shape, [np.ones(1)])
        writer.put_state("model", {})
    assert refused(saved, reason) < 1 << 20


def test_a_member_that_points_out_of_the_folder_is_never_written(tmp_path, monkeypatch):
    path = tmp_path / "inner" / "saved.zip"
    _archive.write(path, "model", {"steps": 5})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("../escaped", "text")
    monkeypatch.chdir(path.parent)
    assert _archive.read(path, "model")["steps"] == 5
    assert sorted(tmp_path.rglob("*")) == [path.parent, path]


def test_streams_depend_on_seed_and_name_alone():
    one, other = Streams(1), Streams(1)
    other["evaluation"].random(10)
    assert one["replay"].random() == other["replay"].random()
    firsts = [one.fresh("a"), one.fresh("b"), one.fresh("a", 1), Streams(2).fresh("a")]
    assert len({generator.random() for generator in firsts}) == 4


def test_restored_streams_carry_on_through_generators_that_are_already_held():
    one, other = Streams(1), Streams(2)
    one["used"].random(3)
    held = other["used"], other["unused"]
    other.set_state(through_a_file(one.get_state()))
    assert [each.random() for each in held] == [one["used"].random(), one["unused"].random()]


def test_only_text_that_looks_like_a_formula_is_escaped():
    assert [cell(value) for value in ("=1+1", "@x", "plain", -1.5)] == ["'=1+1", "'@x", "plain", -1.5]
