import io
import json
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from serving_tools import Task, batch_of, box, same_weights

from tf2rl_offpolicy import (
    DQN,
    SAC,
    TD3,
    ActWrapper,
    DeepqLearner,
    DummyVecEnv,
    FileFormatError,
    UsageError,
    VecNormalize,
    load,
    mlp,
)
from tf2rl_offpolicy.state import _archive

OBSERVATIONS = batch_of(box(3), 20)
MANY = batch_of(box(3), 6000)
QUICK = {"max_timesteps": 30, "learning_starts": 10, "batch_size": 4, "jit_compile": False, "seed": 0}


def make(q_func=None, env=None, **config):
    return DeepqLearner(env or Task(), q_func or mlp([8]), {**QUICK, **config})


def reloaded(act):
    file = io.BytesIO()
    act.save(file)
    return ActWrapper.load(file)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("act") / "policy.zip"
    make().save(path)
    return path


@pytest.fixture(params=["live", "loaded"])
def form(request):
    return reloaded if request.param == "loaded" else lambda act: act


def test_epsilon_starts_at_zero_is_replaced_by_zero_or_more_and_kept_otherwise(form):
    act = form(make().act)
    greedy = act(MANY, stochastic=False)
    assert (greedy.shape, greedy.dtype) == ((6000,), np.int64)
    assert np.array_equal(act(MANY), greedy)
    assert np.mean(act(MANY, True, 0.6) != greedy) == pytest.approx(0.4, abs=0.03)
    assert np.mean(act(MANY, update_eps=-0.5) != greedy) == pytest.approx(0.4, abs=0.03)
    assert np.array_equal(act(MANY, False), greedy)
    np.testing.assert_allclose(np.bincount(act(MANY, update_eps=tf.constant(1.0))) / 6000, 1 / 3, atol=0.03)
    assert np.array_equal(act(MANY, update_eps=0), greedy)


def test_lists_other_dtypes_and_single_observations_are_taken(saved):
    act, whole = load(saved), np.int64([[1, 0, -1], [0, 1, 1]])
    expected = act(whole.astype(np.float32)).tolist()
    assert [act(each).tolist() for each in (whole, whole.tolist(), tf.constant(whole))] == [expected] * 3
    assert act(whole[1]).tolist() == expected[1]
    assert act(np.zeros((0, 3))).shape == (0,)


@pytest.mark.parametrize(
    ("observation", "keywords", "message"),
    [
        (np.zeros((2, 4)), {}, r"shape \(2, 4\)"),
        ([[0, np.nan, 0]], {}, "NaN"),
        (np.float32([0, np.inf, 0]), {}, "infinity"),
        ([[0, 1e300, 0]], {}, "cannot hold"),
        ((np.zeros(3), {}), {}, "env.reset"),
        (OBSERVATIONS, {"update_eps": 1.5}, "update_eps must be a number that is at most 1"),
        (OBSERVATIONS, {"update_eps": None}, "update_eps must be"),
        (OBSERVATIONS, {"update_eps": np.nan}, "update_eps must be"),
        (OBSERVATIONS, {"reset": True}, "param_noise=True"),
    ],
)
def test_a_mistaken_call_is_explained(saved, observation, keywords, message):
    with pytest.raises(UsageError, match=message):
        load(saved)(observation, **keywords)


def test_sac_has_no_epsilon_to_update(form):
    act = form(SAC("MlpPolicy", Task(action_space=box(1)), buffer_size=8, policy_kwargs={"net_arch": []}).act)
    with pytest.raises(UsageError, match="Leave update_eps out"):
        act(OBSERVATIONS, update_eps=0.1)


def test_for_td3_epsilon_is_the_scale_of_the_noise():
    model = TD3("MlpPolicy", Task(action_space=box(1)), buffer_size=8, policy_kwargs={"net_arch": []})
    noise = model.act(MANY / 10, update_eps=0.03) - model.act(MANY / 10, stochastic=False)
    assert noise.std() == pytest.approx(0.03, rel=0.05)


def test_a_wrapper_takes_raw_observations_and_follows_the_statistics():
    env = VecNormalize(DummyVecEnv([lambda: Task(box(3, low=980, high=1020), box(1, low=0, high=50))]))
    model = SAC("MlpPolicy", env, buffer_size=64, policy_kwargs={"net_arch": [8]}, seed=0)
    act, raw = model.act, 1000 + 20 * OBSERVATIONS
    before = act(raw, stochastic=False)
    model.learn(30)
    expected = model.predict(env.normalize_obs(raw), deterministic=True)[0]
    assert abs(expected - before).max() > 0.1
    for each in (act, reloaded(act)):
        np.testing.assert_allclose(each(raw, stochastic=False), expected, atol=1e-5)


def test_threads_may_share_a_wrapper(form):
    act = form(make().act)
    expected = act(MANY, stochastic=False)[:400].tolist()
    with ThreadPoolExecutor(4) as pool:
        assert [int(each) for each in pool.map(lambda row: act(row, False), MANY[:400])] == expected


def test_parameter_noise_and_its_epsilon_keep_to_the_mask(form):
    env = Task(spaces.Dict({"mask": spaces.MultiBinary(3), "x": box(3)}), spaces.Discrete(3, start=4))
    model = DQN("MultiInputPolicy", env, buffer_size=8, param_noise=True, action_mask_key="mask", seed=0)
    act, observations = form(model.act), {"mask": np.int8([[1, 0, 1]] * 6000), "x": MANY}
    assert set(act(observations)) <= set(act(observations, update_eps=1)) == {4, 6}


def noisy_learner(**config):
    """Its Q-values are all 0, so that the perturbed copy alone chooses the action."""
    network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, kernel_initializer="zeros")])
    return make(network, param_noise=True, **config), network


def noise_of(act):
    return act.get_state()["noise"]


def test_the_perturbed_copy_is_held_until_a_reset_and_greedy_calls_ignore_it(form):
    act = form(noisy_learner()[0].act)
    first = act(MANY)
    assert len(set(first)) > 1
    assert np.array_equal(act(MANY, update_param_noise_scale=True), first)
    assert not np.array_equal(act(MANY, reset=True), first)
    assert set(act(MANY, False)) == {0}


def test_the_keywords_set_the_threshold_and_move_the_scale_by_one_percent(form):
    act = form(noisy_learner()[0].act)
    act(OBSERVATIONS, update_param_noise_scale=True)
    assert (noise_of(act)["scale"], noise_of(act)["threshold"]) == (pytest.approx(0.0101), 0.05)
    act(OBSERVATIONS, update_param_noise_threshold=0, update_param_noise_scale=True)
    act(OBSERVATIONS, update_param_noise_threshold=-1, update_param_noise_scale=True)
    found = noise_of(reloaded(act))
    assert (found["scale"], found["threshold"]) == (pytest.approx(0.01 / 1.01), 0)


def test_a_noisy_wrapper_follows_training_and_adds_no_epsilon_unless_told():
    learner, network = noisy_learner(exploration_final_eps=0.5)
    learner.act(OBSERVATIONS, update_param_noise_threshold=0.2)
    act = learner.run()
    network.weights[1].assign([0, 50, 0])
    assert noise_of(act)["scale"] == pytest.approx(0.01 * 1.01**30)
    assert set(act(MANY)) == set(reloaded(act)(MANY)) == {1}
    act(OBSERVATIONS, update_eps=0.3)
    assert np.mean(reloaded(act)(MANY) != 1) == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("param_noise", [False, True])
def test_calling_the_wrapper_during_training_does_not_disturb_it(param_noise):
    plain, watched = make(param_noise=param_noise), make(param_noise=param_noise)
    watched.callback = lambda known, _: known["self"].act(known["obs"][None], update_eps=0.5) is None
    plain.run()
    watched.run()
    assert same_weights(plain.get_parameters(), watched.get_parameters())


class Scale(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.offset = tf.constant([0.25])  # A tensor that is not a weight.

    def build(self, shape):
        self.factor = self.add_weight((shape[-1],), "random_normal")

    def call(self, x):
        return tf.einsum("bi,i->bi", x, 20 * self.factor) + self.offset


class Subclassed(keras.Model):
    def __init__(self, actions):
        super().__init__()
        self.scale, self.drop, self.head = Scale(), keras.layers.Dropout(0.3), keras.layers.Dense(actions)

    def call(self, x, training=False):
        return self.head(self.drop(self.scale(x), training=training))


class Branching(Subclassed):
    @tf.function
    def call(self, x):
        if tf.reduce_max(x) > 1e6:
            x = tf.sign(x)
        return self.head(self.scale(x))


def functional(shape, actions):
    inputs = keras.Input(shape)
    hidden = keras.layers.BatchNormalization()(keras.layers.Lambda(lambda x: x * x - x)(inputs))
    return keras.Model(inputs, keras.layers.Dense(actions)(Scale()(hidden)))


def recurrent(shape, actions):
    layers = keras.layers
    return keras.Sequential(
        [keras.Input(shape), layers.Reshape((3, 1)), layers.GRU(4), layers.Dense(actions)]
    )


LOAD_AND_ACT = """
import json, sys
import tf2rl_offpolicy
acts = [tf2rl_offpolicy.load(path) for path in sys.argv[1:]]
observations = json.load(sys.stdin)
print(json.dumps([act(observations, stochastic=False).tolist() for act in acts]))
"""


def test_the_users_models_act_the_same_in_a_process_that_cannot_import_them(tmp_path):
    sequential = keras.Sequential([keras.layers.Dense(8, "tanh"), Scale(), keras.layers.Dense(3)])
    acts = []
    for q_func in (functional, recurrent, sequential, Subclassed(3), lambda _, actions: Branching(actions)):
        env = Task()
        env.lock = threading.Lock()
        acts.append(make(q_func, env, lr=lambda progress: 1e-3 * progress).run())
    paths = [tmp_path / f"{i}.zip" for i in range(len(acts) + 1)]
    for act, path in zip(acts, paths, strict=False):
        act.save(path)
    model = SAC("MlpPolicy", Task(action_space=box(2)), buffer_size=8, policy_kwargs={"net_arch": [4]})
    model.save(paths[-1])
    done = subprocess.run(
        [sys.executable, "-c", LOAD_AND_ACT, *paths],
        input=json.dumps(OBSERVATIONS.tolist()),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for act, found in zip([*acts, model.act], json.loads(done.stdout), strict=True):
        np.testing.assert_allclose(found, act(OBSERVATIONS, stochastic=False), atol=1e-6)


def test_save_uses_the_name_given_or_else_the_log_folder(tmp_path):
    learner = make(tensorboard_log=tmp_path, max_timesteps=5)
    with pytest.raises(UsageError, match="Pass a path"):
        make().act.save()
    learner.run().save()
    learner.act.save(tmp_path / "new" / "policy.pkl")
    for path in (tmp_path / "DQN_1" / "model", tmp_path / "new" / "policy.pkl"):
        assert np.array_equal(load(path)(MANY, False), learner.act(MANY, False))


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_a_cut_off_file_is_named(saved, tmp_path, kept):
    content = saved.read_bytes()
    (tmp_path / "cut.zip").write_bytes(content[: int(kept * len(content))])
    with pytest.raises(FileFormatError, match=r"cut\.zip"):
        load(tmp_path / "cut.zip")


def test_a_missing_file_a_newer_one_and_one_of_another_kind_are_named(saved, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        load(tmp_path / "nowhere")
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "newer.zip", "w") as new:
        new.writestr("data", json.dumps({**json.loads(old.read("data")), "version": 99}))
    with pytest.raises(FileFormatError, match=r"newer\.zip has format version 99"):
        load(tmp_path / "newer.zip")
    DQN("MlpPolicy", Task(), buffer_size=8).save_replay_buffer(tmp_path / "replay.zip")
    with pytest.raises(UsageError, match=r"replay\.zip is a file of the kind 'replay'"):
        load(tmp_path / "replay.zip")


def inside_a_branch(path):
    return tf.cond(tf.constant(True), lambda: (tf.io.write_file(path, "x"), 1)[1], lambda: 0)


@pytest.mark.parametrize(
    ("op", "add"),
    [
        ("WriteFile", lambda path: tf.io.write_file(path, "x")),
        ("WriteFile", inside_a_branch),
        ("ReadFile", tf.io.read_file),
        ("RandomUniform", lambda path: tf.random.uniform([])),
        ("PyFuncStateless", lambda path: tf.numpy_function(int, [], tf.int64, stateful=False)),
        (
            "ImmutableConst",
            lambda p: tf.raw_ops.ImmutableConst(dtype=tf.int8, shape=[], memory_region_name=p),
        ),
        ("DebugIdentity", lambda path: tf.raw_ops.DebugIdentity(input=1.0, debug_urls=[f"file://{path}"])),
    ],
)
def test_a_file_whose_graph_does_more_than_compute_is_refused(saved, tmp_path, op, add):
    state = _archive.read(saved, "act")
    graph = tf.compat.v1.GraphDef.FromString(state["sample"]["graph"].tobytes())
    with tf.Graph().as_default() as extra, tf.name_scope("extra"):
        add(str(tmp_path / "target"))
    graph.MergeFrom(extra.as_graph_def())
    state["sample"]["graph"] = np.frombuffer(graph.SerializeToString(), np.uint8)
    _archive.write(tmp_path / "edited.zip", "act", state)
    with pytest.raises(UsageError, match=rf"edited\.zip cannot be loaded: .* {op},"):
        load(tmp_path / "edited.zip")
    assert not (tmp_path / "target").exists()


def test_a_network_that_is_random_at_inference_is_neither_saved_nor_exported(tmp_path):
    noisy = keras.layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)))
    learner = make(keras.Sequential([keras.Input((3,)), noisy, keras.layers.Dense(3)]))
    for write in (learner.save, learner.export):
        with pytest.raises(UsageError, match="RandomStandardNormal"):
            write(tmp_path / "policy")
    assert list(tmp_path.iterdir()) == []
