"""The runs that every released version has stored end on the weights that it gave, whatever today's defaults are."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from stored_runs import MODELS, RUNS, trained_on

FOLDERS = sorted(Path(__file__).parent.glob("v[0-9]*/runs"))

pytestmark = [
    # Other library versions, or a CPU that rounds the replayed episode otherwise, are reported and do no harm.
    pytest.mark.filterwarnings("ignore::tf2rl_offpolicy.InexactResumeWarning"),
    pytest.mark.filterwarnings("error:.*Falling back"),
]


@pytest.fixture(params=FOLDERS, ids=lambda path: path.parent.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "runs")


def assert_as_recorded(found, folder, name):
    expected = json.loads((folder / "expected.json").read_text())[name]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_the_same_call_gives_what_it_gave(folder, name):
    assert_as_recorded(RUNS[name](folder / name), folder, name)


@pytest.mark.parametrize("name", ["deepq", "sac_learner", "default_preset"])
def test_a_run_that_was_killed_ends_as_it_would_have(folder, name):
    *earlier, last = sorted((folder / name).rglob("checkpoint-*.zip"))
    assert earlier
    for late in (last, *(each for pattern in ("finished.json", "model*") for each in folder.rglob(pattern))):
        late.unlink()
    assert_as_recorded(RUNS[name](folder / name), folder, name)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_has_its_values_and_trains_on_as_it_did(folder, name):
    assert_as_recorded(trained_on(name, folder), folder, name)
