"""The example client, against a stand-in for TF Serving on loopback that runs the real export."""

import functools
import http.server
import json
import re
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from gymnasium import spaces
from serving_tools import Task, box, signatures
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config import model_server_config_pb2

from tf2rl_offpolicy import DQN, SAC, TD3
from tf2rl_offpolicy.serving import _saved_model

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs" / "deployment.md").read_text("utf-8")
ARM = spaces.Dict({"arm": spaces.Dict({"angle": box(2, dtype=np.float64)}), "gear": spaces.Discrete(3)})
PLANT = spaces.Dict(state=box(2), gear=spaces.Discrete(3))
VALVES = spaces.Dict(mode=spaces.Discrete(3, start=1), valves=spaces.Tuple([box(1), box(2, low=3, high=9)]))


def paid(observation, action):
    return float(action["mode"] + 10 * action["valves"][0][0] + action["valves"][1][1])


class Server:
    """Answers as TF Serving's documentation says that it does, and is as strict about names and dtypes."""

    def __init__(self, root):
        self.root, self.runner, self.signatures_used = root, functools.cache(_saved_model.runner), set()

    def folder(self, name, version):
        found = list(self.root.glob(f"{name}/{version or '*'}"))
        if not found:
            raise LookupError("Servable not found")
        return max(found)

    def run(self, folder, signature, inputs):
        infos = signatures(folder)[signature].inputs
        assert {key: part.dtype for key, part in inputs.items()} == {
            key: tf.as_dtype(info.dtype).as_numpy_dtype for key, info in infos.items()
        }
        self.signatures_used.add(signature)
        return self.runner(folder, signature)(inputs)

    def post(self, url, body):
        folder = self.folder(*re.fullmatch(r"/v1/models/(\w+)(?:/versions/(\d+))?:predict", url).groups())
        infos = signatures(folder)[body["signature_name"]].inputs
        inputs = {
            k: np.array(v, tf.as_dtype(infos[k].dtype).as_numpy_dtype) for k, v in body["inputs"].items()
        }
        outputs = {
            key: part.tolist() for key, part in self.run(folder, body["signature_name"], inputs).items()
        }
        return {"outputs": outputs if len(outputs) > 1 else outputs["action"]}

    def Predict(self, request, context):
        spec, inputs = (
            request.model_spec,
            {key: tf.make_ndarray(part) for key, part in request.inputs.items()},
        )
        outputs = self.run(self.folder(spec.name, spec.version.value), spec.signature_name, inputs)
        return predict_pb2.PredictResponse(outputs={k: tf.make_tensor_proto(v) for k, v in outputs.items()})

    def __getattr__(self, name):  # The service's other methods.
        return None


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("models"))
    gym.register("ClientArm-v0", lambda: Task(ARM, box(2, low=3, high=9)))
    gym.register("ClientPlant-v0", lambda: Task(PLANT, VALVES, paid))
    small = {"buffer_size": 8, "policy_kwargs": {"net_arch": [8]}, "jit_compile": False, "seed": 0}
    models = {
        "cartpole": DQN("MlpPolicy", "CartPole-v1", **small),
        "arm": TD3("MultiInputPolicy", "ClientArm-v0", **small),
        "plant": SAC("MultiInputPolicy", "ClientPlant-v0", history=3, **small),
    }
    for name, model in models.items():
        model.export(server.root / name)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                status, answer = 200, server.post(self.path, body)
            except LookupError as error:
                status, answer = 404, {"error": str(error)}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as rest, ThreadPoolExecutor(1) as pool:
        threading.Thread(target=rest.serve_forever, args=(0.02,), daemon=True).start()
        rpc = grpc.server(pool)
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(server, rpc)
        server.ports = {"rest": rest.server_port, "grpc": rpc.add_insecure_port("127.0.0.1:0")}
        rpc.start()
        yield server, models
        rpc.stop(None).wait()
        rest.shutdown()
    del gym.registry["ClientArm-v0"], gym.registry["ClientPlant-v0"]


@pytest.fixture(params=["rest", "grpc"])
def client(request, served, monkeypatch, capsys):
    server, protocol = served[0], request.param

    def run(name, *options):
        address = ["--address", f"127.0.0.1:{server.ports[protocol]}", *["--grpc"] * (protocol == "grpc")]
        monkeypatch.setattr(
            sys, "argv", ["", str(server.root / name / "1"), "--name", name, *address, *options]
        )
        server.signatures_used.clear()
        runpy.run_path(str(ROOT / "examples" / "serving" / "client.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("name", "env_id"), [("cartpole", "CartPole-v1"), ("arm", "ClientArm-v0"), ("plant", "ClientPlant-v0")]
)
def test_the_client_earns_what_the_model_earns(client, served, name, env_id):
    env, rewards, ends = gym.make(env_id), [], ()
    (observation, _), state = env.reset(seed=0), None
    while not any(ends):
        action, state = served[1][name].predict(observation, state, deterministic=True)
        observation, reward, *ends, _ = env.step(action)
        rewards.append(reward)
    assert (
        client(name)
        == client(name, "--version", "1")
        == f"Return {sum(rewards):.3f} in {len(rewards)} steps\n"
    )


def test_the_client_explores_through_sample(client, served):
    assert client("arm") != client("arm", "--explore")
    assert served[0].signatures_used == {"sample"}


def test_the_client_passes_the_servers_error_on(client):
    with pytest.raises(SystemExit, match="Servable not found"):
        client("arm", "--version", "7")


def test_the_guides_grpc_code_gets_the_models_action(served):
    server, models = served
    code, names = re.search(r"```python\n(import grpc.*?)```", GUIDE, re.DOTALL)[1], {}
    code, count = re.subn(r"127\.0\.0\.1:\d+", f"127.0.0.1:{server.ports['grpc']}", code)
    assert count == 1
    exec(code.replace("timeout=1", "timeout=60"), names)  # This server loads a model on its first request.
    assert names["actions"].tolist() == models["cartpole"].act([[0, 0, 0.1, 0]], stochastic=False).tolist()


def test_the_guides_model_config_parses():
    text = re.search(r"```proto\n(model_config_list.*?)```", GUIDE, re.DOTALL)[1]
    (config,) = text_format.Parse(text, model_server_config_pb2.ModelServerConfig()).model_config_list.config
    assert set(config.version_labels.values()) == set(config.model_version_policy.specific.versions) == {1, 2}
