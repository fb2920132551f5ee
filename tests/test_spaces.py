import json
import types

import numpy as np
import pytest
from counting_envs import fingerprint
from gymnasium import spaces

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import NonFiniteError, UsageError
from tf2rl_offpolicy._spaces import (
    Observations,
    require_finite,
    require_same_spaces,
    same_layout,
    space_from_json,
    space_to_json,
)

FOUR = spaces.Box(-np.inf, np.inf, (4,))
NESTED = spaces.Dict([("z", FOUR), ("a", spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary(2)]))])


def box(low, high, dtype=np.float32):
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_squashed_actions_span_each_dimensions_bounds(dtype):
    actions, squashed = (
        Actions(box([0, -3], [10, -1], dtype)),
        np.array([[-1, -1], [0, 0], [1, 1]], np.float32),
    )
    assert fingerprint(actions.to_env(squashed)) == fingerprint(np.array([[0, -3], [5, -2], [10, -1]], dtype))
    assert fingerprint(actions.from_env(actions.to_env(squashed))) == fingerprint(squashed)


def test_actions_convert_between_env_and_model_units():
    assert Actions(box([0], [10])).to_env(np.array([[0.5]])).tolist() == [[7.5]]
    assert Actions(box([0], [10])).from_env([2])[0] == pytest.approx([-0.6])
    assert Actions(box([0], [100])).from_env([75]).tolist() == [[0.5]]


def test_a_dimension_without_width_gives_its_one_value():
    actions = Actions(box([2, 0], [2, 1]))
    assert actions.to_env(np.array([[0.3, 1]])).tolist() == [[2, 1]]
    assert actions.from_env([2, 1]).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    "space",
    [
        box([0.1, -0.7], [0.3, 1e-3], np.float64),
        spaces.Box(-0.4, 0.1, (2, 3)),
        spaces.Discrete(3, start=-1),
        spaces.Discrete(3, start=2, dtype=np.uint8),
    ],
)
def test_every_action_is_in_its_space_and_converts_back(space):
    actions = Actions(space)
    drawn = actions.uniform(np.random.default_rng(0), 50)
    drawn = drawn if actions.discrete else np.concatenate([drawn, np.sign(drawn)])
    assert all(space.contains(action) for action in actions.to_env(drawn))
    assert np.allclose(actions.from_env(actions.to_env(drawn)), drawn, atol=1e-6)


@pytest.mark.parametrize("bound", [np.inf, 3.4e38])
def test_unbounded_actions_are_refused_by_dimension(bound):
    with pytest.raises(ValueError, match="dimension 1"):
        Actions(box([-1, -bound], [1, bound]))


@pytest.mark.parametrize(
    ("space", "action", "message"),
    [
        (spaces.Discrete(3, start=-1), [0, 2], "2 in row 1 is outside"),
        (spaces.Discrete(3), 0.5, "outside"),
        (box([0], [1]), [np.nan], "outside"),
        (box([0], [1]), "left", "does not fit"),
        (box([0, 0], [1, 1]), [0, 0, 0], "does not fit"),
        (box([0, 0], [1, 1]), [[0, 0], [0]], "does not fit"),
        (spaces.MultiDiscrete([2, 2]), [0, 2], "outside"),
        (spaces.Text(3), "abc", "not supported"),
        (spaces.Box(0, 3, (1,), np.int64), [0], "not supported"),
    ],
)
def test_an_illegal_action_is_refused(space, action, message):
    with pytest.raises(UsageError, match=message):
        Actions(space).from_env(action)


@pytest.mark.parametrize(
    ("shape", "rows", "single"), [((4,), 1, True), ((1, 4), 1, False), ((4, 4), 4, False)]
)
def test_one_observation_is_told_from_a_batch(shape, rows, single):
    (batch,), found = Observations(FOUR).as_batch(np.zeros(shape).tolist())
    assert (batch.shape, found) == ((rows, 4), single)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (FOUR, np.zeros(5), r"shape \(5,\). Pass \(4,\), or a batch \(n, 4\)"),
        (FOUR, (np.zeros(4), {}), r"pair of env\.reset"),
        (FOUR, None, "must be numbers"),
        (FOUR, [[0, 0, 0, 0], [0]], "must be numbers"),
        (spaces.Discrete(3, start=5), 4, "outside its space"),
        (NESTED, {"z": np.zeros(4)}, "lacks 'a.0'"),
        (NESTED, {"z": np.zeros((2, 4)), "a": (5, [0, 1])}, "different batch sizes"),
        (spaces.Text(3), "abc", "not supported"),
        (spaces.Dict(), {}, "empty"),
    ],
)
def test_a_bad_observation_is_refused(space, observation, message):
    with pytest.raises(UsageError, match=message):
        Observations(space).as_batch(observation)


def test_nested_observations_come_apart_and_together():
    codec = Observations(NESTED)
    NESTED.seed(0)
    samples = [NESTED.sample() for _ in range(3)]
    assert [leaf.field for leaf in codec.leaves] == ["observation.z", "observation.a.0", "observation.a.1"]
    assert [leaf.input_name for leaf in codec.leaves] == ["z", "a.0", "a.1"]
    assert fingerprint(codec.row(codec.stack(samples), 2)) == fingerprint(samples[2])
    assert fingerprint(codec.as_batch(samples)) == fingerprint((codec.split(codec.stack(samples)), False))


@pytest.mark.parametrize(("shape", "first"), [((84, 84, 4), False), ((4, 84, 84), True), ((3, 3, 3), False)])
def test_the_channels_of_an_image_are_found(shape, first):
    (leaf,) = Observations(spaces.Box(0, 255, shape, np.uint8)).leaves
    assert (leaf.is_image, leaf.channels_first) == (True, first)


def test_huge_values_are_finite_and_a_nan_is_located():
    batch = np.full((3, 2), 3e38, np.float32)
    require_finite(batch, "observation")
    batch[1, 1] = np.nan
    with pytest.raises(NonFiniteError, match="the observation of env 1 is nan"):
        require_finite(batch, "observation")


@pytest.mark.parametrize(
    "space",
    [
        NESTED,
        box([-np.inf, 0.1], [1e-3, np.inf]),
        box([0.1], [1 / 3], np.float64),
        spaces.Box(0, 255, (8, 8, 3), np.uint8),
        spaces.Box(-1, 1, ()),
        spaces.Box(0, 1, (2,), np.bool_),
        spaces.Box(-np.inf, np.inf, (2,), np.int64),
        spaces.MultiDiscrete([[2, 3]], np.int32, start=[[1, -1]]),
        spaces.MultiBinary([2, 3]),
    ],
)
def test_a_space_survives_strict_json(space):
    rebuilt = space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False)))
    assert same_layout(rebuilt, space)
    assert space_to_json(rebuilt) == space_to_json(space)


def test_a_space_too_large_to_build_is_refused():
    with pytest.raises(ValueError, match="elements"):
        space_from_json({**space_to_json(FOUR), "shape": [10**6, 10**6]})


def test_an_env_with_other_spaces_is_refused_with_both():
    env = types.SimpleNamespace(observation_space=FOUR, action_space=spaces.Discrete(2))
    with pytest.raises(UsageError, match=r"action space is Discrete\(2\), but the model's is Discrete\(3\)"):
        require_same_spaces(env, FOUR, spaces.Discrete(3))
