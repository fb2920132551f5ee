import keras
import numpy as np
import pytest

from tf2rl_offpolicy import UsageError, build_q_func, cnn_to_mlp, mlp


def shapes(model):
    return sorted(tuple(weight.shape) for weight in model.weights if weight.name == "kernel")


def inputs(*shape):
    return np.random.default_rng(0).standard_normal((5, *shape), np.float32)


def test_mlp_without_hidden_layers_is_linear():
    model, x = mlp()((4,), 2), inputs(4)
    kernel, bias = model.get_weights()
    np.testing.assert_allclose(model(x), x @ kernel + bias, atol=1e-6)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_mlp_is_dense_then_layer_norm_then_relu_then_a_linear_head(layer_norm):
    model, x = mlp([6], layer_norm)((2, 2), np.int64(3)), inputs(2, 2) / 100  # Small, so that epsilon shows.
    first, *_, last, _ = model.get_weights()
    hidden = x.reshape(5, 4) @ first
    if layer_norm:
        hidden = (hidden - hidden.mean(1, keepdims=True)) / np.sqrt(hidden.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(model(x), np.maximum(hidden, 0) @ last, atol=1e-5)


def test_weights_are_glorot_uniform_biases_zero_and_no_two_layers_or_models_alike():
    q_func = mlp([100, 100])
    (first, bias, second, *_), (other, *_) = (q_func((100,), 2).get_weights() for _ in range(2))
    limit = np.sqrt(6 / 200)
    assert 0.99 * limit < abs(first).max() <= limit
    assert first.std() == pytest.approx(limit / np.sqrt(3), rel=0.03)
    assert not bias.any()
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, other)


def test_cnn_to_mlp_pads_to_the_same_size_and_rectifies():
    model = cnn_to_mlp([(4, 3, 2), (5, 2, 1)], [7])((9, 9, 2), 3)
    assert shapes(model) == [(2, 2, 4, 5), (3, 3, 2, 4), (7, 3), (5 * 5 * 5, 7)]
    convolutions = [layer for layer in model.layers if isinstance(layer, keras.layers.Conv2D)]
    assert [layer.activation for layer in convolutions] == [keras.activations.relu] * 2


@pytest.mark.parametrize(("shape", "channels"), [((6, 6), 1), ((2, 6, 6), 2), ((6, 6, 2), 2)])
def test_convolutions_take_grey_frames_and_either_order_of_channels(shape, channels):
    assert shapes(cnn_to_mlp([(4, 3, 1)], [])(shape, 3)) == [(3, 3, channels, 4), (6 * 6 * 4, 3)]


def test_dueling_has_separate_hidden_layers_on_shared_features():
    model = cnn_to_mlp([(2, 3, 2)], [7], dueling=True, layer_norm=True)((4, 4, 1), 3)
    assert shapes(model) == [(3, 3, 1, 2), (7, 1), (7, 3), (8, 7), (8, 7)]
    assert sum(isinstance(layer, keras.layers.LayerNormalization) for layer in model.layers) == 2


def test_dueling_adds_the_value_to_the_centred_advantages():
    model = build_q_func("mlp", hiddens=[], num_layers=0)((2,), 3)
    for weight in model.weights:
        weight.assign({(1,): [1.0], (3,): [1.0, 2.0, 6.0]}.get(tuple(weight.shape), np.zeros(weight.shape)))
    assert model(inputs(2)).numpy().tolist() == [[-1, 0, 4]] * 5


def test_build_q_func_is_dueling_with_256_units_by_default():
    assert shapes(build_q_func("mlp")((4,), 2)) == [
        (4, 64),
        (64, 64),
        (64, 256),
        (64, 256),
        (256, 1),
        (256, 2),
    ]


@pytest.mark.parametrize(
    ("network", "options", "shape", "expected"),
    [
        ("mlp", {"num_layers": 1, "num_hidden": 5, "activation": "elu"}, (4,), [(4, 5), (5, 2)]),
        ("conv_only", {"convs": [(3, 2, 2)]}, (4, 4, 1), [(2, 2, 1, 3), (12, 2)]),
        (
            "cnn",
            {"features_dim": 9},
            (36, 36, 1),
            [(3, 3, 64, 64), (4, 4, 32, 64), (8, 8, 1, 32), (9, 2), (64, 9)],
        ),
        (
            lambda shape, units: keras.Sequential([keras.layers.Dense(units)]),
            {"units": 6},
            (4,),
            [(4, 6), (6, 2)],
        ),
        (keras.Sequential([keras.layers.Dense(7)]), {}, (4,), [(4, 7), (7, 2)]),
    ],
)
def test_build_q_func_takes_named_trunks_and_the_users_own(network, options, shape, expected):
    assert shapes(build_q_func(network, [], dueling=False, **options)(shape, 2)) == expected


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mlp(64), r"hiddens must be a list of layer sizes, such as \[64, 64\]"),
        (lambda: mlp([64, 0]), "hiddens must be"),
        (lambda: mlp([4], layer_norm="yes"), "layer_norm must be True or False"),
        (lambda: cnn_to_mlp([32, 8, 4], [4]), r"convs must be a list of \(filters, kernel size, stride\)"),
        (lambda: cnn_to_mlp([(32, 8, 4)], [4])((4,), 2), "needs images"),
        (lambda: cnn_to_mlp([(32, 8, 4)], [4])({"a": (8, 8, 1)}, 2), "MultiInputPolicy"),
        (lambda: build_q_func("cnn")((10, 10, 1), 2), "too small"),
        (lambda: build_q_func("mpl"), "Did you mean 'mlp'"),
        (lambda: build_q_func([64, 64]), "There is no network"),
        (lambda: build_q_func("cnn_lstm"), "Recurrent networks are not supported"),
        (lambda: build_q_func("mlp", num_layer=3), "Did you mean 'num_layers'"),
        (lambda: build_q_func("mlp", activation="rleu"), "activation must be a Keras activation"),
        (lambda: build_q_func(keras.Sequential(), units=3), "units has no effect"),
        (lambda: build_q_func(lambda shape: None)((4,), 2), "network must return a keras.Model"),
        (lambda: build_q_func(lambda shape: None, units=3)((4,), 2), r"network\(input_shape, units\)"),
    ],
)
def test_a_mistaken_network_is_explained(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
