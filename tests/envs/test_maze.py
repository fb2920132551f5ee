import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tf2rl_offpolicy.envs._maze import PointMaze
from tf2rl_offpolicy.envs._maze_layout import Layout

# (0, 0) is open to the east only, and the way to (2, 1) goes through (1, 0) and (1, 1).
SMALL = "E+.\nEE."


def at(x, y, goal=(2, 1), layout=SMALL, **options):
    env = PointMaze(layout, **options)
    env.reset(seed=0)
    env.set_state({**env.get_state(), "position": [x, y], "cell": [round(x), round(y)], "goal": goal})
    return env


def moved(env, *action):
    return env.step(np.array(action, np.float32))[0]["observation"].tolist()


def test_it_is_a_sound_gymnasium_env():
    check_env(gym.make("tf2rl_offpolicy:PointMaze-v0").unwrapped)


def test_a_wall_stops_the_point_and_it_slides_on():
    x, y = moved(at(0, 0), -0.95, 0.3)
    assert -0.5 <= x <= -0.49
    assert y == pytest.approx(0.3)


def test_a_corner_stops_both_motions():
    assert moved(at(0, 0), -0.95, -0.8) == pytest.approx([-0.495, -0.495], abs=0.005)


def test_a_slide_goes_through_an_opening_and_does_not_turn_into_the_next():
    assert moved(at(0.3, 0.4), 0.9, 0.9) == pytest.approx([1.2, 0.495], abs=0.005)


def test_one_move_crosses_two_openings_and_is_at_most_095_long():
    assert moved(at(0.4, 0.2), 0.5, 7) == pytest.approx([0.9, 1.15])


def test_the_point_never_passes_a_wall():
    env, rng = PointMaze("EN.\n.E."), np.random.default_rng(0)
    env.reset(seed=0)
    # Whole and half steps meet borders and corners exactly.
    actions = [*rng.uniform(-1, 1, (3000, 2)), *rng.choice([-0.5, 0, 0.5], (3000, 2))]
    places = np.array([moved(env, *action) for action in actions])
    assert {tuple(cell) for cell in np.round(places).tolist()} == {(0, 0), (1, 0), (1, 1), (2, 1)}


def test_starts_and_goals_fill_their_cells_but_keep_off_the_walls():
    env = PointMaze(SMALL)
    env.reset(seed=0)
    first = [env.reset()[0] for _ in range(2000)]
    starts, goals = (np.array([each[key] for each in first]) for key in ("observation", "desired_goal"))
    assert [*starts.min(0), *starts.max(0)] == pytest.approx([-0.45, -0.45, 0.5, 0.45], abs=0.005)
    assert [*goals.min(0), *goals.max(0)] == pytest.approx([1.5, 0.675, 2.325, 1.325], abs=0.005)


@pytest.mark.parametrize("test", [False, True])
def test_the_goal_is_reached_within_015_and_ends_only_a_test(test):
    env = at(2, 1, goal=(2.2, 1), test=test)
    assert env.step([0.049, 0])[1:] == (-1, False, False, {"is_success": False})
    assert env.step([0.002, 0])[1:] == (0, test, False, {"is_success": True})
    achieved, desired = np.array([[0, 0.149], [0, 0.151]]), np.zeros((2, 2))
    assert env.compute_reward(achieved, desired, None).tolist() == [0, -1]
    assert env.compute_terminated(achieved, desired, None).tolist() == [test, False]
    assert env.compute_reward(achieved[1], desired[1], {}) == -1


def test_episodes_are_truncated_after_50_steps():
    env = at(0, 0)
    assert [env.step([0, 0])[3] for _ in range(50)] == [False] * 49 + [True]


def test_no_observation_shares_memory_with_the_env():
    env = at(0, 0)
    for part in env.step([0, 0])[0].values():
        part += 1
    assert [part.tolist() for part in env.step([0, 0])[0].values()] == [[0, 0], [0, 0], [2, 1]]


@pytest.mark.parametrize("seed", range(4))
def test_a_generated_maze_is_a_tree_with_a_long_path(seed):
    maze = Layout(PointMaze(maze_seed=seed).layout)
    assert len(maze.east) + len(maze.north) == 99
    assert len(maze.distances()) == 100
    assert maze.distances()[9, 9] >= 22
    assert maze.text != PointMaze(maze_seed=seed + 1).layout


def test_the_default_maze_stays_the_same():
    assert PointMaze().layout.split()[::3] == ["EE+EE.+EE.", "NNE.++.N+N", "+E+.+EE+EN", "E..E.E.EE."]


@pytest.mark.parametrize(
    "data",
    [
        b"E+.\nEE.",
        b"E+.\r\nEE.\r\n\r\n",
        b"E+.\rEE.\r",
        b"\n  E + . \n\te e .\n",
        *(SMALL.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be")),
    ],
)
def test_a_layout_file_may_be_saved_in_any_usual_way(tmp_path, data):
    (file := tmp_path / "maze.txt").write_bytes(data)
    assert PointMaze(file).layout == PointMaze(str(file)).layout == SMALL


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "E+.\nEX."}, "'X' at x=1, y=1"),
        ({"layout": "E+.\nE."}, "2 cells at y=1, but 3"),
        ({"layout": "EE.\nE+."}, "outer wall at x=1, y=1"),
        ({"layout": "EE.\nEE."}, "no path"),
        ({"layout": ""}, "empty"),
        ({"layout": "missing.txt"}, "no layout file 'missing.txt'"),
        ({"layout": 3}, "layout must be"),
        ({"layout": SMALL, "maze_seed": 1}, "Leave one out"),
        ({"render_mode": "human"}, "'rgb_array'"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        PointMaze(**options)


@pytest.mark.parametrize("action", [[np.nan, 0], [0, np.inf], [0.1], [[0.1, 0.1]], None])
def test_a_bad_action_is_refused(action):
    with pytest.raises(ValueError, match="two finite numbers"):
        at(0, 0).step(action)


def test_a_state_carries_on_exactly_but_only_in_its_own_maze():
    one, other = PointMaze(), PointMaze()
    one.reset(seed=1)
    actions = np.random.default_rng(0).uniform(-1, 1, (60, 2))
    for action in actions[:30]:
        one.step(action)
    other.set_state(one.get_state())
    other.np_random.bit_generator.state = one.np_random.bit_generator.state
    np.testing.assert_equal(*([env.step(action) for action in actions[30:]] for env in (one, other)))
    with pytest.raises(ValueError, match="another maze"):
        PointMaze(maze_seed=1).set_state(one.get_state())


def test_the_picture_has_y_upwards():
    image = at(0, 0, render_mode="rgb_array").render()
    assert (image.shape, image.dtype) == ((108, 156, 3), np.uint8)

    def colour(x, y):
        return image[int(78 - 48 * y), int(30 + 48 * x)].tolist()

    assert colour(0, 0) == [30, 100, 200]
    assert colour(2, 1) == [230, 120, 20]
    assert colour(0, 0.5) == [40, 40, 40]
    assert colour(1, 0.5) == [255, 255, 255]
