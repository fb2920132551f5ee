"""Play an episode with a policy that TF Serving holds. It needs nothing of tf2rl_offpolicy.

    python examples/serving/client.py models/cartpole/1 --name cartpole [--grpc] [--explore]

The version folder is read only for its manifest. ``--grpc`` needs ``pip install tensorflow-serving-api``.
"""

import argparse
import http.client
import json
from pathlib import Path

import gymnasium as gym
import numpy as np

TIMEOUT = 10  # Seconds.


def rest(address, name, version, only_output):
    connection = http.client.HTTPConnection(address, timeout=TIMEOUT)  # One for all requests.
    url = f"/v1/models/{name}/versions/{version}:predict" if version else f"/v1/models/{name}:predict"

    def predict(signature, inputs):
        body = {"signature_name": signature, "inputs": {key: part.tolist() for key, part in inputs.items()}}
        connection.request("POST", url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        answer = json.load(connection.getresponse())
        if "error" in answer:
            raise SystemExit(f"The server answered: {answer['error']}")
        outputs = answer["outputs"]  # The server leaves out the name of an only output.
        return outputs if isinstance(outputs, dict) else {only_output: outputs}

    return predict


def over_grpc(address, name, version):
    import grpc
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    service = prediction_service_pb2_grpc.PredictionServiceStub(channel)

    def predict(signature, inputs):
        request = predict_pb2.PredictRequest(model_spec={"name": name, "signature_name": signature})
        if version:
            request.model_spec.version.value = version
        for key, part in inputs.items():
            request.inputs[key].CopyFrom(tf.make_tensor_proto(part))
        try:
            outputs = service.Predict(request, TIMEOUT).outputs
        except grpc.RpcError as error:
            raise SystemExit(f"The server answered: {error.details()}") from None
        return {key: tf.make_ndarray(part) for key, part in outputs.items()}

    return predict


def named(observation, path=()):
    """The parts of an observation, by the names that an export gives them."""
    if not isinstance(observation, dict | tuple):
        from_dict = path and isinstance(path[0], str)
        return {
            ".".join(map(str, path)) if from_dict else "_".join(map(str, ("observation", *path))): observation
        }
    parts = observation.items() if isinstance(observation, dict) else enumerate(observation)
    return {name: value for key, part in parts for name, value in named(part, (*path, key)).items()}


def action_of(outputs, space, name="action"):
    """The first row's action. A Dict or Tuple action has an output for each part, such as ``action.valve``."""
    if isinstance(space, gym.spaces.Dict):
        return {key: action_of(outputs, part, f"{name}.{key}") for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(action_of(outputs, part, f"{name}.{i}") for i, part in enumerate(space))
    return np.array(outputs[name], space.dtype)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("export", type=Path, help="a version folder")
    parser.add_argument("--name", required=True, help="the model's name on the server")
    parser.add_argument("--address", help="default: 127.0.0.1:8501, or 127.0.0.1:8500 with --grpc")
    parser.add_argument("--version", type=int, help="default: the newest")
    parser.add_argument("--env", help="default: the one that the policy was trained on")
    parser.add_argument("--grpc", action="store_true")
    parser.add_argument("--explore", action="store_true", help="use the signature 'sample'")
    options = parser.parse_args()

    manifest = json.loads((options.export / "assets.extra" / "manifest.json").read_bytes())
    if not options.env and (manifest["wrappers_outside"] or not manifest["env"]):
        parser.error(f"pass --env, the id of an env that has the wrappers {manifest['wrappers_outside']}")
    if options.grpc:
        predict = over_grpc(options.address or "127.0.0.1:8500", options.name, options.version)
    else:
        predict = rest(
            options.address or "127.0.0.1:8501", options.name, options.version, manifest["outputs"][0]
        )

    env, rng = gym.make(options.env or manifest["env"]), np.random.default_rng(0)
    (observation, _), total, steps, done = env.reset(seed=0), 0.0, 0, False
    # A policy with history has a state, which the server does not keep. Zeros begin an episode.
    has_state = "next_state" in manifest["outputs"]
    state = np.zeros(manifest["inputs"]["state"]["shape"][1]) if has_state else None
    while not done:
        parts = named(observation)
        if has_state:  # A key of the observation that is spelt "state" gives way.
            parts = {**parts, "observation.state": parts.get("state"), "state": state}
        inputs = {key: np.array([parts[key]], each["dtype"]) for key, each in manifest["inputs"].items()}
        if options.explore:
            inputs["seed"] = rng.integers(2**53, size=1)
        outputs = predict("sample" if options.explore else "serving_default", inputs)
        state = outputs["next_state"][0] if has_state else None
        observation, reward, terminated, truncated, _ = env.step(action_of(outputs, env.action_space))
        total, steps, done = total + float(reward), steps + 1, terminated or truncated
    print(f"Return {total:.3f} in {steps} steps")


if __name__ == "__main__":
    main()
