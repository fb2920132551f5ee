"""The code of docs/serving.md and docs/deployment.md runs. The gRPC client is tested with its server."""

import json
import re
from pathlib import Path

import numpy as np
from command_line import run

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_every_way_of_acting_gives_the_models_action(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export, exported, saved_model, wrapper = blocks("serving.md")
    _, tflite, onnx = blocks("deployment.md")
    exec(export.replace("50_000", "20"), trained := {})
    model = trained["model"]
    assert [path for path in re.findall(r'Path\("(.*)"\)', export) if not Path(path).exists()] == []
    tilted, upright = model.predict([[0, 0, 0.1, 0], [0, 0, 0, 0]], deterministic=True)[0]

    exec(exported, names := {})
    assert (names["action"], names["policy"].format) == (tilted, "onnx")
    assert 8 <= names["mean"] <= 500
    for code, action in ((wrapper, tilted), (saved_model, upright), (tflite, upright), (onnx, upright)):
        exec(code, names := {"model": model})
        assert np.asarray(names["actions"]).tolist() == [action]

    (line,) = re.findall(r"(?m)^tf2rl-offpolicy (.*)", (DOCS / "deployment.md").read_text("utf-8"))
    status, out, _ = run(*line.split(), "--json")
    assert status == 1
    assert 8 <= json.loads(out)["mean_return"] < 475
