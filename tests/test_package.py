"""The package's public surface."""

import ast
import gc
import subprocess
import sys
from pathlib import Path

import pytest

import tf2rl_offpolicy
from tf2rl_offpolicy._importing import collector_paused


def test_every_public_name_imports():
    names = {}
    exec("from tf2rl_offpolicy import *", names)
    assert names.keys() - {"__builtins__"} == set(tf2rl_offpolicy.__all__) == set(dir(tf2rl_offpolicy))
    with pytest.raises(ImportError):
        exec("from tf2rl_offpolicy import PPO")


def test_type_checkers_see_the_same_names_as_python():
    stub = ast.parse(Path(tf2rl_offpolicy.__file__).with_suffix(".pyi").read_text())
    assert {alias.asname for line in stub.body for alias in line.names} == set(tf2rl_offpolicy.__all__)


def test_the_package_its_envs_and_its_replay_load_no_tensorflow():
    script = (
        "import sys; from tf2rl_offpolicy import LinearSchedule, ReplayBuffer, VecNormalize, make_vec_env;"
        "import tf2rl_offpolicy.goals, tf2rl_offpolicy.sb3;"
        "print(sorted({'tensorflow', 'keras'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("was_on", [True, False])
def test_the_first_import_leaves_the_collector_as_it_was(was_on, monkeypatch):
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    gc.enable() if was_on else gc.disable()
    try:
        with collector_paused():
            assert not gc.isenabled()
        assert gc.isenabled() == was_on
    finally:
        gc.enable()
