"""TFLite and ONNX exports, run as their users run them, against the model and its SavedModel."""

import io
import json
import logging
import os
import sys
from typing import Any, NamedTuple

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from serving_tools import Task, batch_of, box, inputs_of, signatures

from tf2rl_offpolicy import DQN, SAC, TD3, ActWrapper, DummyVecEnv, ExportError, VecNormalize
from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import MissingExtraError
from tf2rl_offpolicy.serving import _conversion, _onnx, _saved_model, _tflite
from tf2rl_offpolicy.serving._signatures import Arithmetic, Signature, uniform_by_row

CONVERTED = ("tflite", "onnx")
PLANT = spaces.Dict(
    {
        "pressure": box(2, low=1e6 - 0.01, high=1e6 + 0.01, dtype=np.float64),
        "depth": box(low=-3e8 - 1, high=-3e8 + 1, dtype=np.float64),
        "strain": box(1, low=-1e-3, high=1e-3, dtype=np.float64),
        "speed": box(1, low=1e6 - 1, high=1e6 + 1),
        "ticks": box(1, low=2**40, high=2**40 + 9, dtype=np.int64),
    }
)
VALVES = spaces.Box(np.array([0, -0.3, 1e6 - 0.01, 0]), np.array([10, -0.1, 1e6 + 0.01, 0]), dtype=np.float64)
BOARD = spaces.Dict(
    {
        "mask": spaces.MultiBinary(4),
        "action": spaces.Discrete(4, start=-1),
        "self": spaces.MultiDiscrete([2, 3], start=[5, -1]),
        "größe/a b": spaces.Dict({"x": box(2)}),
    }
)
GOALS = spaces.Dict({key: box(2) for key in ("achieved_goal", "desired_goal", "observation")})


def make(kind, env, policy="MlpPolicy", network=None, **settings):
    network = {"net_arch": [8], **(network or {})}
    return kind(policy, env, buffer_size=8, policy_kwargs=network, seed=0, jit_compile=False, **settings)


def plant():
    env = VecNormalize(DummyVecEnv([lambda: Task(PLANT, VALVES)]))
    env.clip_raw_obs = 2**40 + 5
    for key, values in batch_of(PLANT, 50).items():
        env.obs_rms[key].mean, env.obs_rms[key].var = (f(values, 0, np.float64) for f in (np.mean, np.var))
    return make(SAC, env, "MultiInputPolicy", use_sde=True)


def board():
    env = Task(BOARD, spaces.Discrete(4, start=-1))
    model = make(
        DQN, env, "MultiInputPolicy", action_mask_key="mask", noisy=True, n_quantiles=3, dueling=True
    )
    model.act(env.reset()[0], update_eps=0.3)
    return model


class Encoder(keras.Model):
    """It has no use for ``achieved_goal``."""

    def __init__(self, shape):
        super().__init__()
        layers = keras.layers
        norm = layers.BatchNormalization(moving_mean_initializer="random_normal", gamma_initializer="uniform")
        self.trunk = keras.Sequential([layers.Dense(8, "gelu"), norm, layers.Dropout(0.5)])

    def call(self, x, training=False):
        return self.trunk(tf.concat([x["observation"], x["desired_goal"]], 1), training=training)


MODELS = {
    "plant": plant,
    "board": board,
    "encoder": lambda: make(
        TD3, Task(GOALS, box(2, 2, low=3, high=50)), "MultiInputPolicy", {"encoder": Encoder}
    ),
    "images in bfloat16": lambda: make(
        *(SAC, Task(box(2, 36, 36, low=0, high=255, dtype=np.uint8)), "CnnPolicy"),
        {"features_extractor_kwargs": {"features_dim": 8}},
        precision="bfloat16",
    ),
}
every_export = pytest.mark.parametrize(("name", "format"), [(n, f) for n in MODELS for f in CONVERTED])


def run(file, feeds):
    """With nothing of this package, and ``feeds`` by the names of the contract."""
    if file.suffix == ".onnx":
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        feeds = {"observation.action" if key == "action" else key: part for key, part in feeds.items()}
        return dict(zip([each.name for each in session.get_outputs()], session.run(None, feeds), strict=True))
    if "self" in feeds:  # LiteRT's signature runner takes its inputs as keywords.
        return _tflite.runner(file, "sample" if "seed" in feeds else "serving_default")(feeds)
    return Interpreter(str(file)).get_signature_runner()(**feeds)


class Exported(NamedTuple):
    model: Any
    files: dict

    def observations(self, count):
        return batch_of(self.model.act.observation_space, count, count)

    def feeds(self, count):
        inputs = inputs_of(self.observations(count))
        return {name: part for name, part in inputs.items() if name != "achieved_goal"}

    def assert_close(self, found, expected):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        space = self.model.action_space
        width = space.high - space.low if isinstance(space, spaces.Box) else 1
        assert (abs(found - expected) <= (1e-5 if self.model.precision == "float32" else 1e-2) * width).all()


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    found = {}
    for name, build in MODELS.items():
        model, folder, file = build(), tmp_path_factory.mktemp("modèles x"), io.BytesIO()
        model.act.save(file)
        sources = {"tflite": model, "onnx": model}
        sources[CONVERTED[len(found) % 2]] = ActWrapper.load(file)
        found[name] = Exported(
            model, {format: each.export(folder, format) for format, each in sources.items()}
        )
    return found


@every_export
@pytest.mark.parametrize("count", [1, 30])
def test_the_runtime_gets_the_models_actions(exports, name, format, count):
    each = exports[name]
    found, observations = run(each.files[format], each.feeds(count)), each.observations(count)
    each.assert_close(found["action"], each.model.act(observations, stochastic=False))
    assert all(action in each.model.action_space for action in found["action"])
    assert found.keys() == ({"action", "q_values"} if name == "board" else {"action"})
    if name == "board":
        each.assert_close(found["q_values"], each.model.q_values(observations))


@every_export
def test_a_seed_samples_the_same_action_as_in_the_saved_model(exports, name, format):
    each = exports[name]
    feeds = {**each.feeds(30), "seed": np.int64([*range(-14, 14), -(2**63), 2**63 - 1])}
    found = run(each.files[format].with_stem("sample"), feeds)["action"]
    each.assert_close(found, _saved_model.runner(each.files[format].parent, "sample")(feeds)["action"])
    assert (found != run(each.files[format], each.feeds(30))["action"]).any()


@pytest.mark.parametrize("format", CONVERTED)
def test_differences_that_a_float32_cannot_hold_move_the_action(exports, format):
    feeds = {key: part[:1].repeat(2, 0) for key, part in exports["plant"].feeds(1).items()}
    feeds["pressure"] = np.array([[1e6 - 0.005] * 2, [1e6 + 0.005] * 2])
    low, high = run(exports["plant"].files[format], feeds)["action"]
    assert abs(high - low)[0] > 0.05
    assert abs(high - low)[2] > 1e-4


@every_export
def test_the_returned_file_lies_in_a_version_that_a_server_can_load_too(exports, name, format):
    file = exports[name].files[format]
    assert file.parts[-2:] == (str(CONVERTED.index(format) + 1), f"model.{format}")
    assert signatures(file.parent).keys() >= {"serving_default", "sample"}
    manifest = json.loads((file.parent / "assets.extra" / "manifest.json").read_text())
    assert (manifest["exported_as"], manifest["inputs"].keys()) == (format, exports[name].feeds(1).keys())


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("stem", "key"), [("model", "serving_default"), ("sample", "sample")])
def test_all_formats_have_the_same_names_dtypes_and_free_batch_axis(exports, name, stem, key):
    files = {format: file.with_stem(stem) for format, file in exports[name].files.items()}
    saved, lite = signatures(files["onnx"].parent)[key], Interpreter(str(files["tflite"]))
    runner, graph = lite.get_signature_runner(key), onnx.load(files["onnx"]).graph
    onnx.checker.check_model(files["onnx"], full_check=True)
    for infos, details, values in (
        (saved.inputs, runner.get_input_details(), graph.input),
        (saved.outputs, runner.get_output_details(), graph.output),
    ):
        wanted = {
            name: (tf.as_dtype(info.dtype).as_numpy_dtype, [dim.size for dim in info.tensor_shape.dim])
            for name, info in infos.items()
        }
        assert wanted == {name: (each["dtype"], [*each["shape_signature"]]) for name, each in details.items()}
        assert wanted == {
            each.name.removeprefix("observation."): (
                onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type),
                [
                    -1 if dim.dim_param == "batch" else dim.dim_value
                    for dim in each.type.tensor_type.shape.dim
                ],
            )
            for each in values
        }
    model = schema.Model.GetRootAs(files["tflite"].read_bytes())
    assert {model.OperatorCodes(i).CustomCode() for i in range(model.OperatorCodesLength())} == {None}
    assert {node.domain for node in graph.node} == {""}


def test_a_key_that_the_policy_does_not_read_is_in_no_request(exports):
    folder = exports["encoder"].files["onnx"].parent
    example = json.loads((folder / "assets.extra" / "example_request.json").read_text())["instances"][0]
    assert (
        example.keys() == set(signatures(folder)["serving_default"].inputs) == {"observation", "desired_goal"}
    )
    warm_up = (folder / "assets.extra" / "tf_serving_warmup_requests").read_bytes()
    assert (b"desired_goal" in warm_up, b"achieved_goal" in warm_up) == (True, False)


@pytest.fixture(scope="module")
def small():
    return make(DQN, Task())


@pytest.mark.parametrize("format", CONVERTED)
def test_an_export_is_silent_and_leaves_logging_as_it_was(small, format, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    small.export(tmp_path, format)
    os.write(2, b"still open")
    assert capfd.readouterr() == ("", "still open")
    assert (logging.root.handlers, logging.root.manager.disable) == ([], 0)


@pytest.mark.parametrize("format", CONVERTED)
def test_a_conversion_that_changes_the_result_is_caught(small, format, tmp_path, monkeypatch):
    monkeypatch.setitem(_conversion.STAND_INS, "Relu", lambda x: tf.nn.relu(x) + 0.01)
    with pytest.raises(ExportError, match=f"The {format} export's .* differs from the policy's"):
        small.export(tmp_path, format)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("format", CONVERTED)
def test_an_op_that_a_format_lacks_is_named(format, tmp_path):
    model = make(DQN, Task(), network={"activation_fn": tf.math.bessel_i0e})
    with pytest.raises(
        ExportError, match=r"nothing was written: .* op for the network's BesselI0e\. Use other"
    ):
        model.export(tmp_path, format)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("format", "module"),
    [("tflite", "ai_edge_litert.interpreter"), ("onnx", "onnxruntime"), ("onnx", "tf2onnx")],
)
def test_a_missing_extra_is_named_before_any_work(small, format, module, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delattr(_saved_model, "write")
    with pytest.raises(MissingExtraError, match=rf'pip install "tf2rl_offpolicy\[{format}\]"'):
        small.export(tmp_path, format)


def test_onnx_runtimes_telemetry_is_off_when_it_is_imported(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    seen = []
    monkeypatch.setattr(_onnx, "import_extra", lambda *_: seen.append(os.environ["ORT_DISABLE_TELEMETRY"]))
    _onnx.converter()
    assert seen == ["1", "1"]


@pytest.mark.parametrize("op", _conversion.STAND_INS)
def test_a_stand_in_computes_its_op(op):
    ends = np.geomspace(2.0**-24, 0.5, 500)
    x = np.float32([*ends, *(1 - ends)] if op == "Ndtri" else [*np.linspace(-9, 9, 999), -200, 200])
    expected = getattr(tf.raw_ops, op)(**{"features" if op == "Softplus" else "x": np.float64(x)})
    np.testing.assert_allclose(_conversion.STAND_INS[op](tf.constant(x)), expected, rtol=1e-6, atol=1e-6)


def test_tflite_gets_float64_results_without_float64_arithmetic(tmp_path):
    mean, std = np.array([1e6, -1e6 - 0.3, 0, 2.0**30, 123456.789]), np.array([0.01, 0.01, 1e-9, 1, 1e-4])
    x = mean + std * np.random.default_rng(0).normal(size=(200, 5))
    x[0], x[1, 2] = mean, 1e300
    action = np.float32(np.linspace(-1, 1, 200)[:, None].repeat(4, 1))

    def function(x, action, arithmetic=_tflite.WithoutFloat64()):  # noqa: B008
        standard = tf.clip_by_value(arithmetic.standardize(x, mean, std), -10, 10)
        return {"standard": standard, "moved": arithmetic.rescale(action, Actions(VALVES))}

    specs = {"x": tf.TensorSpec([None, 5], tf.float64), "a": tf.TensorSpec([None, 4])}
    (file := tmp_path / "model.tflite").write_bytes(
        _tflite.convert("serving_default", Signature(specs, function))
    )
    found, expected = run(file, {"x": x, "a": action}), function(x, action, Arithmetic())
    assert found["standard"][0].tolist() == [0] * 5
    np.testing.assert_allclose(found["standard"][:, :4], expected["standard"][:, :4], atol=1e-5)
    assert (abs(found["moved"] - expected["moved"]) <= 1e-7 * (VALVES.high - VALVES.low)).numpy().all()
    assert all(each in VALVES for each in found["moved"])


@pytest.mark.parametrize("step", [1, 2**31, -(2**40)])
def test_a_rows_numbers_are_uniform_and_independent_of_each_other_and_of_the_next_seeds(step):
    numbers = uniform_by_row(tf.constant(np.arange(40_001) * step), 3).numpy()
    assert 0 < numbers.min() < numbers.max() < 1
    columns = np.concatenate([numbers[:-1], numbers[1:]], 1).T
    for i, j in zip(*np.triu_indices(6, 1), strict=True):
        counts = np.histogram2d(columns[i], columns[j], 10, [(0, 1)] * 2)[0]
        assert 50 < ((counts - 400) ** 2 / 400).sum() < 160  # χ² with 99 degrees of freedom.
