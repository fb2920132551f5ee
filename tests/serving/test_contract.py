"""The serving contract, for every kind of policy and observation."""

import json
import sys
from typing import Any, NamedTuple

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from serving_tools import Task, batch_of, box, inputs_of, meta_graph, run_in_c, signatures

from tf2rl_offpolicy import DQN, SAC, TD3, ActWrapper, DummyVecEnv, NormalActionNoise, VecNormalize

BOUNDS = spaces.Box(np.float32([0, -3]), np.float32([10, -1]))
ODD_KEYS = spaces.Dict(
    {
        "Arm angle": box(2),
        "Position": box(),
        "arm": spaces.Dict({"grip": spaces.MultiBinary(2), "gears": spaces.MultiDiscrete([2, 3])}),
        "3d/view": box(2, 2, dtype=np.float64),
    }
)
UNSPELLABLE = spaces.Dict({key: box(1) for key in ("class", "größe", "a b", "a_b", "A_b", "Seed", "self")})


@tf.function(jit_compile=True)
def compiled_swish(x):
    return x * tf.sigmoid(x)


def encoder(shape):
    layers = keras.layers
    return keras.Sequential(
        [keras.Input(shape), layers.Dense(8), layers.BatchNormalization(momentum=0.5), layers.Dropout(0.5)]
    )


def trained(kind, env, policy="MlpPolicy", network=None, **settings):
    if kind is TD3:
        settings["action_noise"] = NormalActionNoise(0, 0.2)
    common = {"buffer_size": 64, "learning_starts": 8, "batch_size": 4, "train_freq": 4, "jit_compile": False}
    network = {"net_arch": [8, 8], **(network or {})}
    return kind(policy, env, policy_kwargs=network, seed=0, **common, **settings).learn(20)


def normalized():
    env = Task(box(3, low=980, high=1020), box(1, low=0, high=50))
    return VecNormalize(DummyVecEnv([lambda: env]))


MODELS = {
    "dqn": lambda: trained(DQN, "CartPole-v1", dueling=True, exploration_final_eps=0.3),
    "sac": lambda: trained(SAC, Task(action_space=BOUNDS)),
    "td3": lambda: trained(TD3, Task(box(3, dtype=np.float64), box(2, 2, dtype=np.float64))),
    "gsde and normalisation": lambda: trained(SAC, normalized(), use_sde=True),
    "odd keys": lambda: trained(DQN, Task(ODD_KEYS), "MultiInputPolicy"),
    "unspellable keys": lambda: trained(DQN, Task(UNSPELLABLE), "MultiInputPolicy"),
    "tuple": lambda: trained(DQN, Task(spaces.Tuple([spaces.Discrete(4, start=5), box(2)]))),
    "discrete": lambda: trained(DQN, Task(spaces.Discrete(4, start=5), spaces.Discrete(3, start=-1))),
    "images": lambda: trained(
        DQN,
        Task(box(2, 36, 36, low=0, high=255, dtype=np.uint8)),
        "CnnPolicy",
        {"features_extractor_kwargs": {"features_dim": 8}},
    ),
    "batch norm and dropout": lambda: trained(DQN, Task(), network={"encoder": encoder}),
    "a layer that forces xla": lambda: trained(DQN, Task(), network={"activation_fn": compiled_swish}),
    "bfloat16": lambda: trained(DQN, Task(), "LnMlpPolicy", precision="bfloat16"),
}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
every_model = pytest.mark.parametrize("name", MODELS)


class Exported(NamedTuple):
    model: Any
    folder: Any

    def observations(self, count):
        space = self.model.act.observation_space
        return batch_of(box(4) if self.model.get_env().get_attr("spec")[0] else space, count, count)

    def seen_by_predict(self, observations):
        normalizer = self.model.get_vec_normalize_env()
        return normalizer.normalize_obs(observations) if normalizer else observations


def example_inputs(folder):
    """``example_request.json`` as TF Serving reads it: a list of rows, each a value or an object of them."""
    body = json.loads((folder / "assets.extra" / "example_request.json").read_text())
    assert body.keys() == {"instances"}
    rows = [row if isinstance(row, dict) else {"observation": row} for row in body["instances"]]
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    models = {name: make() for name, make in MODELS.items()}
    return {name: Exported(each, each.export(tmp_path_factory.mktemp("m"))) for name, each in models.items()}


@pytest.fixture(scope="module")
def served(exports):
    if sys.platform != "linux":
        pytest.skip("The names of TensorFlow's libraries are those on Linux.")
    requests = {}
    for name, each in exports.items():
        for count in (1, 7):
            requests[name, count] = (each.folder, "serving_default", inputs_of(each.observations(count)))
        requests[name, "example"] = (each.folder, "serving_default", example_inputs(each.folder))
        inputs = {**inputs_of(each.observations(7)), "seed": np.arange(7) - 3}
        for key, rows in {"all": slice(None), "reversed": slice(None, None, -1), "one": slice(4, 5)}.items():
            requests[name, key] = (each.folder, "sample", {k: part[rows] for k, part in inputs.items()})
    return run_in_c(requests)


@every_model
@pytest.mark.parametrize("count", [1, 7])
def test_the_c_loader_gets_the_trained_policys_actions(exports, served, name, count):
    each, found = exports[name], served[name, count]
    observations = each.seen_by_predict(each.observations(count))
    expected = each.model.predict(observations, deterministic=True)[0]
    assert each.model.n_updates == 3
    assert (found["action"].shape, found["action"].dtype) == (expected.shape, each.model.action_space.dtype)
    np.testing.assert_allclose(found["action"], expected, atol=1e-5, rtol=0)
    assert found.keys() == ({"action", "q_values"} if isinstance(each.model, DQN) else {"action"})
    if "q_values" in found:
        # On a CPU with bfloat16 instructions, a server fuses ops and so rounds less often.
        atol = 2**-7 if name == "bfloat16" else 1e-5
        np.testing.assert_allclose(found["q_values"], each.model.q_values(observations), atol=atol, rtol=0)


@every_model
def test_the_example_request_has_three_raw_observations_and_gets_three_actions(exports, served, name):
    actions = served[name, "example"]["action"]
    assert len(actions) == 3
    assert all(action in exports[name].model.action_space for action in actions)


@every_model
def test_a_sampled_action_depends_on_its_own_row_and_seed_alone(exports, served, name):
    actions = served[name, "all"]["action"]
    assert all(action in exports[name].model.action_space for action in actions)
    np.testing.assert_allclose(served[name, "reversed"]["action"][::-1], actions, atol=1e-5)
    np.testing.assert_allclose(served[name, "one"]["action"], actions[4:5], atol=1e-5)


@every_model
def test_inputs_have_the_spaces_dtypes_and_everything_has_a_free_batch_axis(exports, name):
    found = signatures(exports[name].folder)
    wanted = {
        key: (part.dtype, part.shape[1:]) for key, part in inputs_of(exports[name].observations(2)).items()
    }
    for key, extra in (("serving_default", {}), ("sample", {"seed": (np.int64, ())})):
        assert wanted | extra == {
            key: (tf.as_dtype(info.dtype).as_numpy_dtype, tuple(d.size for d in info.tensor_shape.dim[1:]))
            for key, info in found[key].inputs.items()
        }
        for info in (*found[key].inputs.values(), *found[key].outputs.values()):
            first, *rest = (dim.size for dim in info.tensor_shape.dim)
            assert first == -1
            assert -1 not in rest


@every_model
def test_an_export_has_the_serve_tag_stock_ops_and_no_forced_xla(exports, name):
    graph = meta_graph(exports[name].folder)
    functions = graph.graph_def.library.function
    ops = {node.op for node in (*graph.graph_def.node, *(n for f in functions for n in f.node_def))}
    assert list(graph.meta_info_def.tags) == ["serve"]
    assert [op for op in ops if not hasattr(tf.raw_ops, op) or "PyFunc" in op or "Xla" in op] == []
    assert b"_XlaMustCompile" not in graph.SerializeToString()


@pytest.mark.parametrize(("name", "network"), [("dqn", "q_net/"), ("sac", "actor/"), ("td3", "actor/")])
def test_an_export_holds_the_acting_weights_once_and_no_others(exports, name, network):
    stored = tf.train.list_variables(str(exports[name].folder / "variables" / "variables"))
    parameters = exports[name].model.get_parameters()
    assert sorted(shape for key, shape in stored if key != "_CHECKPOINTABLE_OBJECT_GRAPH") == sorted(
        list(value.shape) for key, value in parameters.items() if key.startswith(network)
    )


@pytest.mark.parametrize("name", ["dqn", "sac", "odd keys", "tuple", "a layer that forces xla"])
def test_python_loads_an_export_and_calls_it_by_the_same_names(exports, name):
    each = exports[name]
    observations = each.observations(5)
    inputs = {key: tf.constant(part) for key, part in inputs_of(observations).items()}
    found = tf.saved_model.load(str(each.folder)).signatures["serving_default"](**inputs)
    np.testing.assert_allclose(found["action"], each.model.act(observations, stochastic=False), atol=1e-5)


@every_model
def test_a_saved_act_wrapper_acts_like_its_model(exports, name, tmp_path):
    each = exports[name]
    each.model.act.save(tmp_path / "act")
    loaded, observations = ActWrapper.load(tmp_path / "act"), each.observations(7)
    expected = each.model.predict(each.seen_by_predict(observations), deterministic=True)[0]
    np.testing.assert_allclose(loaded(observations, stochastic=False), expected, atol=1e-5)
    assert all(action in each.model.action_space for action in loaded(observations))


@every_model
def test_warm_up_records_are_requests_for_both_signatures(exports, name):
    logs = pytest.importorskip("tensorflow_serving.apis.prediction_log_pb2")
    folder = exports[name].folder
    records = tf.data.TFRecordDataset(str(folder / "assets.extra" / "tf_serving_warmup_requests"))
    requests = [logs.PredictionLog.FromString(raw).predict_log.request for raw in records.as_numpy_iterator()]
    assert [request.model_spec.signature_name for request in requests] == ["serving_default", "sample"]
    for request in requests:
        wanted = signatures(folder)[request.model_spec.signature_name].inputs
        assert request.inputs.keys() == wanted.keys()
        for key, tensor in request.inputs.items():
            assert tensor.dtype == wanted[key].dtype
            assert tf.TensorShape(wanted[key].tensor_shape).is_compatible_with(tf.make_ndarray(tensor).shape)


def test_the_manifest_describes_spaces_versions_and_training(exports):
    manifest = json.loads((exports["dqn"].folder / "assets.extra" / "manifest.json").read_text())
    assert manifest["version"] == 2
    assert (manifest["algorithm"], manifest["env"], manifest["steps"]) == ("DQN", "CartPole-v1", 20)
    assert manifest["inputs"] == {"observation": {"dtype": "float32", "shape": [None, 4]}}
    assert manifest["observation_space"]["shape"] == [4]
    assert manifest["action_space"] == {"type": "Discrete", "n": 2, "start": 0, "dtype": "int64"}
    assert manifest["versions"]["tensorflow"] == tf.__version__
    assert manifest["wrappers_outside"] == []
    assert manifest["exploration"] == pytest.approx(0.3)


def test_the_manifest_names_the_wrappers_that_stay_outside_from_the_inside_out(tmp_path):
    env = gym.wrappers.FlattenObservation(gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 2))
    folder = DQN("MlpPolicy", VecNormalize(DummyVecEnv([lambda: env])), buffer_size=8).export(tmp_path)
    manifest = json.loads((folder / "assets.extra" / "manifest.json").read_text())
    assert manifest["wrappers_outside"] == ["FrameStackObservation", "FlattenObservation"]
    assert manifest["normalizes_observations"]


def samples(each, count=20_000):
    observation = each.observations(1)
    sample = tf.saved_model.load(str(each.folder)).signatures["sample"]
    found = sample(observation=tf.repeat(observation, count, 0), seed=tf.range(count, dtype=tf.int64))
    return observation, found["action"].numpy()


def test_dqn_samples_epsilon_greedily(exports):
    observation, actions = samples(exports["dqn"])
    greedy = exports["dqn"].model.predict(observation, deterministic=True)[0]
    assert np.mean(actions != greedy) == pytest.approx(0.3 / 2, abs=0.01)


def test_sac_samples_its_squashed_gaussian_with_independent_components(exports):
    observation, actions = samples(exports["sac"])
    mean, log_std = np.split(exports["sac"].model.actor(observation).numpy()[0], 2)
    noise = (np.arctanh(((actions - [5, -2]) / [5, 1]).clip(-1 + 1e-7, 1 - 1e-7)) - mean) / np.exp(log_std)
    np.testing.assert_allclose(noise.mean(0), 0, atol=0.03)
    np.testing.assert_allclose(np.cov(noise.T), np.eye(2), atol=0.04)
    assert np.mean(abs(noise) > 1.96) == pytest.approx(0.05, abs=0.005)
    assert abs(np.corrcoef(noise[1:, 0], noise[:-1, 0])[0, 1]) < 0.03  # Of neighbouring seeds.


def test_td3_samples_with_the_scale_of_its_action_noise(exports):
    observation, actions = samples(exports["td3"])
    noise = actions - exports["td3"].model.predict(observation, deterministic=True)[0]
    np.testing.assert_allclose(noise.mean(0), 0, atol=0.01)
    np.testing.assert_allclose(noise.std(0), 0.2, atol=0.01)
