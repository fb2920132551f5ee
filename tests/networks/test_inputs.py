import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from serving_tools import box

from tf2rl_offpolicy import UsageError
from tf2rl_offpolicy.networks._inputs import Inputs


def pixels(*shape, high=255):
    return box(*shape, low=0, high=high, dtype=np.uint8)


@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (spaces.Discrete(3, start=5), 6, [0, 1, 0]),
        (spaces.MultiDiscrete([2, 3], start=[-1, 4]), [-1, 6], [1, 0, 0, 0, 1]),
        (spaces.MultiDiscrete([[2], [2]]), [[1], [0]], [0, 1, 1, 0]),
        (spaces.MultiBinary(3), [1, 0, 1], [1, 0, 1]),
        (box(), 0.5, [0.5]),
        (box(2, dtype=np.float64), [0.25, -1], [0.25, -1]),
        (pixels(2), [255, 51], [255, 51]),
        (pixels(1, 2), [[255, 51]], [[1, 0.2]]),
        (pixels(1, 2, 1), [[[255], [51]]], [[[1], [0.2]]]),
        (pixels(1, 2, 2), [[[0, 51], [102, 255]]], [[[0], [0.2]], [[0.4], [1]]]),
        (pixels(1, 2, 1, high=1), [[[1], [0]]], [[[1], [0]]]),
    ],
)
def test_each_kind_of_observation_is_encoded_as_float32(space, observation, expected):
    inputs = Inputs(space)
    found = inputs([tf.constant(np.array([observation], space.dtype))])
    assert (found.dtype, inputs.shape, found.shape[1:]) == (
        tf.float32,
        np.shape(expected),
        np.shape(expected),
    )
    np.testing.assert_allclose(found[0], expected, atol=1e-7)


def test_images_can_be_left_unscaled():
    found = Inputs(pixels(1, 1, 1), normalize_images=False)([tf.constant([[[[51]]]], tf.uint8)])
    assert found.numpy().item() == 51


def test_nested_spaces_become_a_flat_dict():
    space = spaces.Dict({"a": spaces.Tuple([spaces.Discrete(2), box(3)]), "b": spaces.Dict({"c": box(1)})})
    assert Inputs(space).shape == {"a.0": (2,), "a.1": (3,), "b.c": (1,)}


def test_two_parts_with_one_name_are_refused():
    with pytest.raises(UsageError, match=r"both named 'a\.b'"):
        Inputs(spaces.Dict({"a.b": box(1), "a": spaces.Dict({"b": box(1)})}))
