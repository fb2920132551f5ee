import itertools
import sys

import numpy as np
import pytest
from counting_envs import fingerprint
from goal_envs import FAR, Line, at, goal_space, on_goal
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from tf2rl_offpolicy import DummyVecEnv, HerReplayBuffer, NonFiniteError, UsageError
from tf2rl_offpolicy.replay import _entropy
from tf2rl_offpolicy.replay._hindsight import PrioritizedHerReplayBuffer, shares_of
from tf2rl_offpolicy.state import _archive

ALWAYS = 10**9  # As n_sampled_goal.


def make(size=100, env=None, **options):
    options = options if env else {"compute_reward": on_goal, **options}
    vector = env and DummyVecEnv([lambda: env])
    return HerReplayBuffer(size, goal_space(), spaces.Discrete(2), vector, seed=0, **options)


def play(buffer, path, goal=FAR, reward=0.0, done=False, finish=True, info=None):
    for step, (before, after) in enumerate(itertools.pairwise(path), 2):
        last = finish and step == len(path)
        buffer.add(at(before, goal), 0, reward, at(after, goal), done and last, info, truncated=last)
    return buffer


def batch(buffer, row, count=1, gamma=0.9, steps=1):
    return buffer.training_batch(np.full(count, row), gamma, steps)


def goals(buffer, row, count=4000):
    drawn = batch(buffer, row, count)
    assert np.array_equal(drawn.observation[1], drawn.next_observation[1])
    values, counts = np.unique(drawn.observation[1], return_counts=True)
    return dict(zip(values.tolist(), (counts / count).tolist(), strict=True))


def reloaded(buffer, tmp_path, **options):
    _archive.write(tmp_path / "replay.zip", "replay", buffer.get_state())
    other = make(buffer.buffer_size, **options)
    other.set_state(_archive.read(tmp_path / "replay.zip", "replay"))
    return other


@pytest.mark.parametrize(
    ("strategy", "shares"),
    [
        ("rfaab_1_4_3_1_1", (0.1, 0.4, 0.3, 0.1, 0.1)),
        ("future_4", (0.2, 0.8, 0, 0, 0)),
        ("future", (0.2, 0.8, 0, 0, 0)),
        ("futureactual_2_2", (0.2, 0.4, 0.4, 0, 0)),
        ("futureachieved_1_2", (0.25, 0.25, 0, 0.5, 0)),
        ("rfaa_0_1_2_1", (0, 0.25, 0.5, 0.25, 0)),
    ],
)
def test_the_odds_of_a_mixture(strategy, shares):
    assert shares_of(strategy) == pytest.approx(shares)


@pytest.mark.parametrize(
    ("strategy", "row", "expected"),
    [
        ("final", 0, {3: 1}),
        ("final", 2, {3: 1}),
        ("future", 2, {3: 1}),
        ("future", 0, {1: 1 / 3, 2: 1 / 3, 3: 1 / 3}),
        ("FUTURE", 1, {2: 1 / 2, 3: 1 / 2}),
        ("episode", 2, {1: 1 / 3, 2: 1 / 3, 3: 1 / 3}),
    ],
)
def test_goals_from_the_same_episode(strategy, row, expected):
    buffer = play(make(goal_selection_strategy=strategy, n_sampled_goal=ALWAYS), [0, 1, 2, 3])
    assert goals(play(buffer, [10, 11]), row) == pytest.approx(expected, abs=0.03)


def test_a_one_step_episode_is_relabelled_to_a_success():
    samples = play(make(n_sampled_goal=ALWAYS), [0, 1]).sample(5)
    assert samples.observations["desired_goal"].tolist() == [[1]] * 5
    assert samples.rewards.tolist() == [1] * 5


def test_an_open_episode_keeps_its_goal_until_it_is_cut():
    buffer = play(make(), [0, 1], finish=False)
    assert goals(buffer, 0) == {FAR: 1}
    buffer.cut_episodes()
    assert goals(buffer, 0) == pytest.approx({1: 0.8, FAR: 0.2}, abs=0.03)


def test_a_gap_ends_an_episode():
    buffer = play(play(make(n_sampled_goal=ALWAYS), [0, 1], finish=False), [5, 6, 7])
    assert goals(buffer, 0) == {1: 1}


def test_each_source_of_a_mixture_has_its_share():
    buffer = make(goal_selection_strategy="rfaab_1_4_3_1_1", future_warm_up=1)
    buffer.pursued[0] = np.float32([50])
    assert goals(play(buffer, [0, 1], goal=70), 0) == {1: 1}
    buffer.pursued[0] = np.float32([51])
    play(buffer, [1, 2], goal=71)
    expected = {1: 0.4 + 0.05, 2: 0.05, 50: 0.1 + 0.05, 51: 0.05, 70: 0.15, 71: 0.15}
    assert goals(buffer, 0, 20_000) == pytest.approx(expected, abs=0.01)


def test_a_pursued_goal_gets_its_own_reward_without_relabelling():
    buffer = make(env=Line(), n_sampled_goal=0)
    buffer.pursued[0] = np.float32([1])
    drawn = batch(play(buffer, [0, 1], reward=-1), 0)
    assert (drawn.observation[1].item(), drawn.reward.item()) == (1, 0)


def test_the_envs_own_reward_stays_with_its_own_goal():
    drawn = batch(play(make(env=Line()), [0, 1], reward=-7), 0, 200)
    assert set(zip(drawn.observation[1].ravel(), drawn.reward, strict=True)) == {(1, 0), (FAR, -7)}


class Paying(Line):
    compute_reward = staticmethod(on_goal)


class Batched(Paying):
    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)


class OneAnswer(Paying):
    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) < 0.5)


class OneGoal(Paying):
    def compute_terminated(self, achieved, desired, info):
        return achieved.item() == desired.item()


class Endless(Paying):
    def compute_terminated(self, achieved, desired, info):
        return False


@pytest.mark.parametrize(
    ("env", "termination", "target"),
    [
        (Batched, "auto", 1),
        (OneAnswer, "auto", 1),
        (OneGoal, "auto", 1),
        (Endless, "auto", 5.5),
        (Paying, "auto", 5.5),
        (Paying, "success", 1),
        (Batched, "never", 5.5),
        (Batched, "stored", 5.5),
    ],
)
def test_a_relabelled_success_ends_the_episode_where_a_real_one_would(env, termination, target):
    drawn = batch(play(make(env=env(), termination=termination), [0, 1, 2]), 0, 100)
    targets, succeeded = drawn.reward + drawn.discount * 5, drawn.observation[1].ravel() == 1
    assert targets[succeeded] == pytest.approx(target) and succeeded.any()
    assert targets[~succeeded] == pytest.approx(4.5)


@pytest.mark.parametrize(("goal", "discount"), [(1, 0.9), (FAR, 0)])
def test_only_an_ending_that_the_goal_caused_goes_with_the_goal(goal, discount):
    buffer = make(env=Batched(), n_sampled_goal=0)
    buffer.pursued[0] = np.float32([9])
    assert batch(play(buffer, [0, 1], goal, done=True), 0).discount == pytest.approx(discount)


@pytest.mark.parametrize(
    ("termination", "expected"),
    [
        ("never", {1: (-1.71, 0.729, 3), 2: (-1.81, 0.729, 3), 3: (-1.9, 0.729, 3), 4: (-2.71, 0.729, 3)}),
        ("success", {1: (0, 0, 1), 2: (-1, 0, 2), 3: (-1.9, 0, 3), 4: (-2.71, 0.729, 3)}),
    ],
)
def test_n_step_returns_are_recomputed_step_by_step(termination, expected):
    buffer = play(make(env=Line(), n_sampled_goal=ALWAYS, termination=termination), [0, 1, 2, 3, 4])
    drawn = batch(buffer, 0, 50, steps=3)
    found = np.column_stack([drawn.reward, drawn.discount, drawn.next_observation[0]])
    assert found == pytest.approx(np.array([expected[goal] for goal in drawn.observation[1].ravel()]))


def test_shaping_pays_for_getting_closer():
    buffer = play(make(env=Line(), n_sampled_goal=0, reward_shaping=0.5), [0, 1], goal=4, reward=-1)
    assert batch(buffer, 0).reward == pytest.approx(-1 + 0.5 * (4 - 0.9 * 3))


def test_infos_reach_compute_reward_and_are_saved(tmp_path):
    options = {
        "copy_info_dict": True,
        "compute_reward": lambda a, g, infos: [i.get("cost", -1) for i in infos],
    }
    buffer = make(3, **options)
    for info in ({"cost": 9}, {"cost": 0, "note": "text"}, {"cost": 0.5}, {}):
        play(buffer, [0, 1], info=info)
    for each in (buffer, reloaded(buffer, tmp_path, **options)):
        assert each.training_batch(np.arange(3), 1.0, 1).reward.tolist() == [-1, 0, 0.5]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=150), st.integers(12, 20))
def test_picks_stay_within_an_episode_over_lanes_wraps_and_restores(script, size):
    buffer, episodes, counts, began = make(size), [0, 1, 2], [0, 0, 0], {}
    for step, (lane, ends) in enumerate(script):
        for stale in [each for each, first in began.items() if step - first >= size]:
            buffer.cut_episodes(stale)
            del began[stale]
            episodes[stale] += 3
        began.setdefault(lane, step)
        buffer.lanes, place = [lane], 1000 * episodes[lane] + counts[lane]
        buffer.add(at(place), 0, 0, at(place + 1), ends)
        counts[lane] += 1
        if ends:
            del began[lane]
            episodes[lane] += 3
        if step % 37 == 36:
            buffer.set_state(buffer.get_state())
    rows = np.repeat(np.arange(len(buffer)), size)
    achieved, shares = (
        buffer.stored_goals("ag", rows).ravel(),
        np.tile(np.arange(size) + 0.5, len(buffer)) / size,
    )
    for strategy in ("future", "final", "episode"):
        picked, finished = buffer._index.pick(rows, strategy, shares)
        assert finished.tolist() == [place // 1000 not in episodes for place in achieved]
        for row in np.unique(rows[finished]):
            own = achieved[rows == row][0]
            mates = sorted({place for place in achieved if place // 1000 == own // 1000})
            expected = {"future": mates[mates.index(own) :], "final": mates[-1:], "episode": mates}[strategy]
            assert np.unique(buffer.stored_goals("ag", picked[rows == row])).tolist() == expected


def test_priorities_pick_the_steps_and_hindsight_the_goals():
    buffer = PrioritizedHerReplayBuffer(
        10,
        1.0,
        observation_space=goal_space(),
        compute_reward=on_goal,
        goal_selection_strategy="final",
        seed=0,
    )
    play(buffer, [0, 1, 2]).update_priorities([0, 1], [1, 3])
    samples = buffer.sample(4000, beta=1.0)
    assert samples.indices.mean() == pytest.approx(0.75, abs=0.01)
    assert samples.weights == pytest.approx(np.where(samples.indices, 1 / 3, 1))
    assert (samples.observations["desired_goal"][samples.indices == 0] == 2).mean() == pytest.approx(
        0.8, abs=0.04
    )


def test_exporting_transitions_relabels_nothing_and_prefilling_them_makes_episodes():
    buffer = play(make(), [0, 1, 2])
    before, log = fingerprint(buffer.get_state()), buffer.to_arrays()
    assert log["observation.desired_goal"].tolist() == [[FAR]] * 2
    assert fingerprint(buffer.get_state()) == before
    other = make(goal_selection_strategy="final", n_sampled_goal=ALWAYS)
    other.prefill({**log, "truncated": [False, False]})
    assert goals(other, 0) == {2: 1}


def test_entropy_priorities_by_hand():
    entropy = _entropy.entropies(np.array([2.0, 5, 8]), 2, 9)
    assert entropy == pytest.approx([0, 1 / 3, 2 / 3])
    assert _entropy.chances(entropy, "dense", 1.0) == pytest.approx([0, 0.334860, 0.665140], abs=1e-6)
    assert _entropy.chances(np.array([0.1, 0.4]), "none", 0.99) == pytest.approx([0.2, 0.8])
    assert _entropy.chances(np.zeros(4), "dense", 1.0) == pytest.approx([0.25] * 4)
    assert _entropy.entropies(np.array([2.0, 2]), 2, 0).tolist() == [0, 0]


def test_rare_episodes_are_replayed_most_also_after_a_wrap_and_a_restore(tmp_path):
    options, rng = {"prioritized_mode": "mep", "refit_every": 300}, np.random.default_rng(0)
    buffer = make(400, **options)
    assert len(play(buffer, [0, 1], finish=False).sample(3).rewards) == 3  # Before any episode or fit.
    for episode in range(150):
        play(buffer, rng.normal(size=3 + episode % 3).tolist())
        buffer.sample(1)
    play(buffer, [0, 40, -40])
    other = reloaded(buffer, tmp_path, **options)
    rows = buffer.draw_rows(1, 50_000, 0)[0]
    assert np.array_equal(rows, other.draw_rows(1, 50_000, 0)[0])
    counts = np.bincount(buffer._index._last[rows], minlength=400)
    assert counts[buffer.pos - 1] == pytest.approx(2 * 50_000 / len(buffer._index.finished()), rel=0.15)


def test_mep_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.mixture", None)
    with pytest.raises(UsageError, match=r'pip install "tf2rl_offpolicy\[mep\]"'):
        make(prioritized_mode="mep")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal_selection_strategy": "futur"}, "Did you mean 'future'"),
        ({"goal_selection_strategy": "rfaab_1_4_3"}, "no goal_selection_strategy 'rfaab_1_4_3'"),
        ({"goal_selection_strategy": "rfaa_0_0_0_0"}, "no goal_selection_strategy"),
        ({"goal_selection_strategy": "future_-1"}, "no goal_selection_strategy"),
        ({"goal_selection_strategy": "future_2", "n_sampled_goal": 8}, "n_sampled_goal has no effect"),
        ({"n_sampled_goals": 8}, "Did you mean 'n_sampled_goal'"),
        ({"temperature": 2}, "unless prioritized_mode='mep'"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(UsageError, match=message):
        make(**options)


def test_bad_spaces_and_rewards():
    space = goal_space()
    with pytest.raises(UsageError, match="lacks 'achieved_goal' and 'desired_goal'"):
        HerReplayBuffer(10, space["observation"])
    with pytest.raises(UsageError, match=r"shape \(1,\) and desired_goal \(2,\)"):
        HerReplayBuffer(10, spaces.Dict({**space, "desired_goal": spaces.Box(0, 1, (2,))}))
    with pytest.raises(UsageError, match="no env to ask for rewards"):
        play(HerReplayBuffer(10, space), [0, 1]).sample(1)
    with pytest.raises(UsageError, match=r"for 8 goals its result has shape \(\)"):
        play(make(compute_reward=lambda a, g, i: -np.linalg.norm(a - g)), [0, 1]).sample(8)
    with pytest.raises(NonFiniteError, match="compute_reward"):
        play(make(compute_reward=lambda a, g, i: a[:, 0] * np.nan), [0, 1]).sample(8)


def test_an_episode_longer_than_the_buffer_is_refused_and_nothing_is_lost():
    buffer = play(make(3), [0, 1, 2, 3], finish=False)
    with pytest.raises(UsageError, match="episode is longer than the replay buffer: 3 steps"):
        play(buffer, [3, 4])
    assert buffer.to_arrays()["observation.achieved_goal"].ravel().tolist() == [0, 1, 2]


def test_a_setting_can_be_read_and_a_change_is_refused():
    buffer = make(n_sampled_goal=2)
    with pytest.raises(AttributeError, match="no setter"):
        buffer.n_sampled_goal = 8
    assert (buffer.n_sampled_goal, buffer.termination) == (2, "auto")
