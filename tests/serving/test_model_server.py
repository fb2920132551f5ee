"""An export in a real ``tensorflow_model_server``, where one is on the PATH."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tf2rl_offpolicy import DQN, SAC

CLIENT = [sys.executable, "-P", str(Path(__file__).with_name("rest_client.py"))]
ONLY_LOOPBACK = ["unshare", "--user", "--map-root-user", "--net"]


@pytest.fixture
def server():
    found = shutil.which("tensorflow_model_server")
    if not found:
        pytest.skip("There is no tensorflow_model_server on the PATH.")
    probe = [*ONLY_LOOPBACK, "ip", "link", "set", "lo", "up"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("The server binds every interface, and no network namespace can keep it to loopback.")
    return found


@pytest.mark.parametrize(("kind", "env"), [(DQN, "CartPole-v1"), (SAC, "Pendulum-v1")])
def test_a_real_server_answers_the_example_request_with_the_policys_actions(server, kind, env, tmp_path):
    model = kind("MlpPolicy", env, buffer_size=200, batch_size=8, policy_kwargs={"net_arch": [8]}).learn(120)
    request = model.export(tmp_path) / "assets.extra" / "example_request.json"
    done = subprocess.run(
        [*ONLY_LOOPBACK, *CLIENT, server, tmp_path, request], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    predictions = json.loads(done.stdout)["predictions"]
    actions = [row["action"] for row in predictions] if kind is DQN else predictions
    expected = model.predict(json.loads(request.read_text())["instances"], deterministic=True)[0]
    np.testing.assert_allclose(actions, expected, atol=1e-5)


def test_no_server_is_started_where_it_could_listen_beyond_loopback(tmp_path):
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        pytest.skip("This machine has only loopback.")
    done = subprocess.run([*CLIENT, tmp_path / "no server", tmp_path, "none"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("The server would listen on more than loopback")
