"""Running the command in the test's own process."""

import contextlib
import io
import json
import os
import sys
import warnings
from typing import NamedTuple
from unittest import mock

import pytest

from tf2rl_offpolicy.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["tf2rl-offpolicy", *map(str, arguments)]),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.object(warnings, "formatwarning"),  # So that it is put back.
        mock.patch.dict(os.environ),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as exit,
    ):
        main()
    return Outcome(exit.value.code, out.getvalue(), err.getvalue())


def succeeds(*arguments):
    outcome = run(*arguments)
    assert outcome.status == 0, outcome.err
    return outcome


def as_json(*arguments):
    return json.loads(succeeds(*arguments, "--json").out)


def refusal(*arguments):
    """The one line that a mistake gets."""
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    (line,) = err.splitlines()
    return line
