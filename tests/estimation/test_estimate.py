"""`estimate_value` on tasks whose values are known."""

import json
import math

import numpy as np
import pytest
from gymnasium import spaces
from log_tasks import detour, random_log
from model_tasks import Cue
from part_envs import Recall
from PIL import Image

from tf2rl_offpolicy import IQL, UsageError, estimate_value
from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._spaces import Observations
from tf2rl_offpolicy.estimation import _fitted_q, _intervals, _policies, _returns, _support
from tf2rl_offpolicy.logged._moments import Moments
from tf2rl_offpolicy.replay import _transitions


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    monkeypatch.setattr(_fitted_q, "UPDATES", 500)
    monkeypatch.setattr(_support, "UPDATES", 500)


def always(action):
    return lambda observations: np.full(len(observations), action)


def moments_of(log, env):
    observations, actions = Observations(env.observation_space), Actions(env.action_space)
    return Moments(_transitions.read(log, observations, actions), observations, actions), observations


@pytest.mark.parametrize(("action", "value", "verdict"), [(1, 4, "better"), (0, 2, "worse")])
def test_a_gain_and_a_loss_are_found(action, value, verdict):
    found = estimate_value(always(action), detour(8000, 0.5), gamma=0.5)
    assert (found.verdict, found.untried, found.starts) == (verdict, 0, "episodes")
    assert (found.value, found.doubly_robust) == pytest.approx((value, value), abs=0.15)
    assert found.logged_value == pytest.approx(3.2, abs=0.15)
    assert value - 0.5 < found.low < value < found.high < value + 0.5


def test_an_action_that_the_log_never_took_cannot_be_judged(tmp_path):
    found = estimate_value(always(1), detour(2000, 0), gamma=0.5, action_space=spaces.Discrete(2))
    assert (found.verdict, found.untried, found.low) == ("cannot tell", 1, -math.inf)
    assert (
        "has not tried" in str(found)
        and json.loads(json.dumps(found.as_dict(), allow_nan=False))["low"] is None
    )
    found.report(tmp_path / "report.png")
    assert len(Image.open(tmp_path / "report.png").getcolors(10**6)) > 100
    with pytest.raises(UsageError, match=r"must end in \.png"):
        found.report(tmp_path / "report.doc")


def test_box_actions_are_judged_in_any_units_and_only_within_the_log():
    """What the log shows after an episode's end, here far from all else, plays no part."""
    log = random_log(Cue(), 3000)  # The best action earns 0, and a uniform one −1.25.
    log = {**log, "observation": 1e4 + log["observation"], "reward": 1000 * log["reward"]}
    found = estimate_value(lambda seen: 5 + 2 * (seen - 1e4), log, gamma=1)
    assert (found.verdict, found.doubly_robust) == ("better", None)
    assert (found.value, found.logged_value) == pytest.approx((-200, -1250), abs=60)
    assert estimate_value(always(12.0), log, gamma=1).verdict == "cannot tell"


def test_a_policy_is_not_called_better_on_the_rows_that_it_learned_from():
    log, model = (
        detour(4000, 0.5),
        IQL("MlpPolicy", None, gamma=0.5, jit_compile=False, batch_size=64, seed=0),
    )
    assert estimate_value(model.fit(log, 300), log).verdict == "better"  # On the fifth that was held out.
    found = estimate_value(model.fit(log, 1, holdout=0), log)
    assert found.verdict == "cannot tell" and "very rows" in found.reasons[0]
    assert estimate_value(model.act, detour(4000, 0.5, seed=1)).verdict == "better"


def test_the_doubly_robust_sum_by_hand():
    """Both steps of the first episode follow the policy, with weights 2 and 8. The second leaves it at once."""
    log = {
        **{"observation": [[0], [1], [0]], "next_observation": [[1], [0], [1]], "action": [1, 1, 0]},
        **{
            "reward": [0] * 3,
            "terminated": [0, 1, 1],
            "truncated": [0] * 3,
            "action_probability": [0.5, 0.25, 0.5],
        },
    }
    moments, _ = moments_of(log, Recall())
    chosen, discount, values = np.ones(5, int), np.array([0.5, 0, 0]), np.array([10.0, 0, 20, 0, 0])
    found = _returns.doubly_robust(
        moments, chosen, discount, values, np.array([1.0, 3, 7]), np.array([0, 2]), np.array([0, 0, 1])
    )
    assert (found.value, found.is_informative) == (((10 + 2 * 1 + 0.5 * 8 * 3) + 20) / 2, False)


def test_a_policy_with_history_remembers_the_logged_past():
    env = Recall()
    model = IQL("MlpPolicy", env, history=3, jit_compile=False, batch_size=64, seed=0)
    log = random_log(env, 600)
    moments, observations = moments_of(log, env)
    chosen = _policies.greedy_actions(model.fit(log, 400).act, moments, observations, 3)
    assert chosen[2:600:3].tolist() == (log["observation"][::3, 0] > 0).tolist()


@pytest.mark.parametrize(("delay", "history"), [(0, 1), (3, 4)])
def test_dead_time_shows_in_the_history_that_is_needed(delay, history):
    push = np.random.default_rng(0).random((3000, 1), np.float32)
    level = np.vstack([np.zeros((1 + delay, 1), np.float32), push])[:3001]
    log = {"observation": level[:-1], "next_observation": level[1:], "action": push, "reward": level[1:, 0]}
    log |= {"terminated": [0] * 3000, "truncated": [0] * 3000}
    assert moments_of(log, Recall(discrete=False))[0].needed_history() == history


@pytest.mark.parametrize(("samples", "quantile"), [(2, 6.314), (5, 2.132), (10, 1.833), (1000, 1.646)])
def test_intervals_follow_students_t(samples, quantile):
    assert _intervals.half_width(1, samples) == pytest.approx(quantile, abs=0.004)


@pytest.mark.parametrize(
    ("policy", "steps", "options", "message"),
    [
        (always(1), 50, {}, "at least 100 transitions"),
        (always(1), 200, {"gamma": 1}, "only if episodes terminate"),
        (always(1), 200, {"gamma": 2}, "gamma must be"),
        (always(5), 200, {}, "outside Discrete"),
        (lambda seen: [1], 200, {}, "return an action for each row"),
        ("model.zip", 200, {}, "must be a model"),
    ],
)
def test_a_mistake_is_named(policy, steps, options, message):
    with pytest.raises(UsageError, match=message):
        estimate_value(policy, detour(steps, 0.5), **options)
