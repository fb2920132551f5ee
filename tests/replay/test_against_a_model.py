"""Replay against a list of transitions that shares nothing and links nothing."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from counting_envs import Pictures, fingerprint, through_a_file
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from tf2rl_offpolicy.envs import DummyVecEnv, VecFrameStack
from tf2rl_offpolicy.replay import PrioritizedReplayBuffer, ReplayBuffer
from tf2rl_offpolicy.replay._priorities import Priorities
from tf2rl_offpolicy.replay._storage import ONGOING, TERMINATED, TRUNCATED, bytes_per_step
from tf2rl_offpolicy.state._tree import Table

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)
kinds = st.sampled_from(["step"] * 6 + ["terminate", "truncate", "gap", "cut", "still"])
events = st.lists(st.tuples(st.integers(0, 2), kinds), min_size=12, max_size=50)
SPACE = spaces.Tuple([spaces.Box(0, 1e6, (3, 64)), spaces.Discrete(10**6)])


@dataclasses.dataclass
class Row:
    lane: int
    first: tuple
    second: tuple
    reward: float
    ending: int


def leaves(frames):
    return np.repeat(np.array(frames, np.float32)[:, None], 64, 1), np.int64(frames[-1])


def new_buffer(capacity, stacked, seed=0):
    buffer = PrioritizedReplayBuffer(capacity, 0.7, SPACE, spaces.Discrete(1000), seed=seed)
    buffer._stacking = {0: (0, 3)} if stacked else {}
    return buffer


class Model:
    def __init__(self, capacity):
        self.capacity, self.rows, self.shown, self.clock = capacity, [], {}, 0

    def play(self, lane, kind, *buffers):
        self.clock += 2
        if kind == "cut":
            own = [row for row in self.rows if row.lane == lane]
            if own and own[-1].ending == ONGOING:
                own[-1].ending = TRUNCATED
            for buffer in buffers:
                buffer.cut_episodes(lane)
            return
        first = self.shown[lane] if lane in self.shown and kind != "gap" else (0, 0, self.clock)
        second = (*first[1:], first[-1] if kind == "still" else self.clock + 1)
        ending = {"terminate": TERMINATED, "truncate": TRUNCATED}.get(kind, ONGOING)
        self.shown[lane] = second  # Even after an ending: equal observations must not join two episodes.
        for buffer in buffers:
            buffer.store_row(lane, leaves(first), len(self.rows), self.clock, leaves(second), ending)
        self.rows.append(Row(lane, first, second, self.clock, ending))

    def check(self, buffer, steps, gamma=0.9):
        held = range(max(0, len(self.rows) - self.capacity), len(self.rows))
        assert len(buffer) == len(held)
        if not held:
            return
        expected = []
        for index in held:
            run = [self.rows[index]]
            for row in (row for row in self.rows[index + 1 :] if row.lane == run[0].lane):
                if len(run) == steps or run[-1].ending != ONGOING or row.first != run[-1].second:
                    break
                run.append(row)
            reward = sum(gamma**i * row.reward for i, row in enumerate(run))
            discount = gamma ** len(run) * (run[-1].ending != TERMINATED)
            expected.append((*leaves(run[0].first), *leaves(run[-1].second), index, reward, discount))
        *exact, reward, discount = map(np.array, zip(*expected, strict=True))
        batch = buffer.view_rows(np.array(held) % self.capacity, gamma, steps)
        assert fingerprint([*batch.observation, *batch.next_observation, batch.action]) == fingerprint(exact)
        assert np.allclose([batch.reward, batch.discount], [reward, discount], rtol=1e-6, atol=0)
        assert batch.reward.dtype == batch.discount.dtype == np.float32


@quick
@given(st.integers(1, 16), st.booleans(), st.integers(1, 5), events)
def test_every_row_matches_the_model_after_every_event(capacity, stacked, steps, script):
    model, buffer = Model(capacity), new_buffer(capacity, stacked)
    for lane, kind in script:
        model.play(lane, kind, buffer)
        model.check(buffer, steps)
    if buffer._storage:
        store, used = buffer._storage.observations, buffer._storage.slots[: len(buffer)]
        assert store.slots.live().tolist() == np.unique(used).tolist()
        for name, frames in store._frames.items():
            assert frames._slots.live().tolist() == np.unique(store.slots.columns[name][used]).tolist()


@quick
@given(st.integers(1, 16), st.booleans(), events, st.integers(0, 30))
def test_a_restored_buffer_carries_on_bit_for_bit(capacity, stacked, script, stop):
    model, buffers = Model(capacity), [new_buffer(capacity, stacked)]
    for time, (lane, kind) in enumerate(script):
        if time == stop % len(script):
            buffers.append(new_buffer(capacity, stacked, seed=1))
            buffers[1].set_state(through_a_file(buffers[0].get_state()))
        model.play(lane, kind, *buffers)
        if model.rows:
            batches = [buffer.sample(3) for buffer in buffers]
            assert fingerprint(batches[0]) == fingerprint(batches[-1])
            for buffer in buffers:
                buffer.update_priorities(batches[0].indices, batches[0].rewards % 7 + 0.1)
    assert fingerprint(buffers[0].get_state()) == fingerprint(buffers[1].get_state())
    model.check(buffers[1], 3)


@pytest.mark.parametrize(
    ("capacity", "levels"), [(5, 1), (2048, 1), (131_072, 1), (131_073, 2), (4_200_000, 3)]
)
@pytest.mark.parametrize("filled", [1.0, 0.37])
def test_the_tree_finds_what_a_cumulative_sum_finds(capacity, levels, filled):
    rng = np.random.default_rng(capacity)
    mass = rng.integers(1, 9, max(1, int(capacity * filled))).astype(float)
    tree = Priorities(capacity, 1.0)
    tree.set_state({"mass": mass, "largest": 8.0, "alpha": 1.0})
    rows = np.unique(rng.integers(len(mass), size=200))
    mass[rows] = rng.integers(1, 5000, len(rows))
    # With a total that is a power of two, the shares at the very edges of rows are exact.
    mass[rows[0]] += 2 ** int(mass.sum()).bit_length() - mass.sum()
    tree.update(rows, mass[rows])
    running = mass.cumsum()
    shares = np.concatenate([[0, 1], rng.random(2000), running[rows] / running[-1]])
    expected = running.searchsorted(shares * running[-1], side="right").clip(max=len(mass) - 1)
    assert len(tree._levels) == levels
    assert tree.find(shares).tolist() == expected.tolist()


@quick
@given(
    st.integers(1, 40),
    st.sampled_from([0.0, 0.6, 1.0]),
    st.lists(
        st.sampled_from(["add", "sample"]) | st.tuples(st.integers(0, 39), st.floats(1e-3, 1e3)), min_size=20
    ),
)
def test_priorities_and_weights_match_a_plain_list(capacity, alpha, script):
    buffer, priorities, largest, added = PrioritizedReplayBuffer(capacity, alpha, seed=0), {}, 1.0, 0
    for event in ["add", *script, "sample"]:
        if event == "add":
            buffer.add(0.0, 0, 0.0, 0.0, False)
            priorities[added % capacity], added = largest, added + 1
        elif event == "sample":
            mass, batch = np.array(list(priorities.values())) ** alpha, buffer.sample(8, 0.5)
            assert np.allclose(batch.weights, (mass[batch.indices] / mass.min()) ** -0.5, rtol=1e-12, atol=0)
            ends = mass.cumsum() / mass.sum()
            assert (ends[batch.indices] >= np.arange(8) / 8).all()
            assert ((ends - mass / mass.sum())[batch.indices] <= np.arange(1, 9) / 8).all()
        else:
            row, priority = event[0] % len(priorities), event[1]
            buffer.update_priorities([row], [priority])
            priorities[row], largest = priority, max(largest, priority)


def stacked_env(how, shape, length):
    if how == "vector":
        return VecFrameStack(DummyVecEnv([lambda i=i: Pictures(shape, length + i) for i in range(2)]), 4)
    stack = gym.wrappers.FrameStackObservation
    return DummyVecEnv(
        [lambda i=i: stack(Pictures(shape, length + i), 4, padding_type=how) for i in range(2)]
    )


def collect(env, capacity, steps):
    buffer = ReplayBuffer(capacity, env.observation_space, env.action_space)
    buffer._stacking = env.frame_stacking()
    env.seed(0)
    shown, observations = {}, env.reset()
    for step in range(steps):
        following, _, dones, infos = env.step(np.zeros(2, int))
        for i in range(2):
            second = infos[i]["terminal_observation"] if dones[i] else following[i]
            row = buffer.store_row(
                i, (observations[i],), 0, step, (second,), TERMINATED if dones[i] else ONGOING
            )
            shown[row] = observations[i], second
        observations = following
    return buffer, np.array(list(shown.values()))


@pytest.mark.parametrize("length", [1, 6])
@pytest.mark.parametrize(
    ("how", "shape"),
    [("vector", (16, 16, 3)), ("vector", (3, 16, 16)), ("reset", (16, 16)), ("zero", (16, 16, 3))],
)
def test_sampled_stacks_are_what_the_env_showed(how, shape, length):
    buffer, shown = collect(stacked_env(how, shape, length), 101, 130)
    batch = buffer.view_rows(np.arange(101), 1.0, 1)
    assert buffer._storage.stacking
    assert np.array_equal(batch.observation[0], shown[:, 0])
    assert np.array_equal(batch.next_observation[0], shown[:, 1])


def bytes_held(node):
    if isinstance(node, Table):
        return len(node.stamps) * node.row_bytes
    return sum(map(bytes_held, node.values())) if isinstance(node, dict) else getattr(node, "nbytes", 0)


@pytest.mark.parametrize(("how", "shape"), [("vector", (84, 84, 1)), ("reset", (84, 84))])
def test_a_step_of_stacked_frames_takes_about_one_frame_however_often_the_ring_wraps(how, shape):
    buffer, _ = collect(stacked_env(how, shape, 100), 400, 700)
    assert 7056 < bytes_held(buffer.get_state()) / 400 <= 7500
    assert bytes_per_step(buffer._codec.leaves, 8, buffer._stacking) == pytest.approx(7100, abs=50)
