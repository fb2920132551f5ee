"""Which goal each curiosity picks, and what it does within an episode. No network is trained here."""

import numpy as np
import pytest
from goal_envs import Line, at

from tf2rl_offpolicy import DDPG, DummyVecEnv, UsageError, goals
from tf2rl_offpolicy.goals._scores import entropy_gain

GOALS = np.array([[1.0], [2.0], [3.0]])


class Table:
    """A density, or an interest, that is looked up by goal."""

    def __init__(self, module_name, values=(0.5, 0.25, 0.125)):
        self.module_name, self.values = module_name, np.log(values)

    def evaluate_log_density(self, samples):
        return self.values[samples[:, -1].astype(int) - 1]

    evaluate_log_interest = evaluate_log_density


def model_with(*parts, values=(-1, -2, -5), env=None, **settings):
    """Replay holds the achieved goals 1, 2 and 3, whose values are ``values``. Any other is worth -4."""
    options = {"policy_kwargs": {"net_arch": [2]}, "buffer_size": 500, "learning_starts": 10**6, "seed": 0}
    model = DDPG(
        "MlpPolicy", env or Line(), goal_curiosity=list(parts), random_exploration=0.5, **options, **settings
    )
    for step in range(3):
        model.replay_buffer.add(at(step), [0], -1, at(step + 1), False, truncated=step == 2)
    table = dict(zip((1, 2, 3), values, strict=True))
    model.trainer.run.explorer.guide._scene._values = lambda leaves: np.array(
        [table.get(g, -4.0) for g in leaves[1].ravel()]
    )
    return model


def picks(model, count=1):
    """The goals chosen for that many episodes, with their shares. None is the env's own."""
    chosen = [model.ag_curiosity.choose_goal(tuple(at(0).values())) for _ in range(count)]
    chosen = [goal if goal is None else goal.item() for goal in chosen]
    return {goal: chosen.count(goal) / count for goal in chosen}


def test_megas_scores():
    curiosity = model_with("mega", Table("ag_kde")).ag_curiosity
    assert curiosity.score_goals(GOALS, None, None) == pytest.approx(-np.array([1, 2, 4]) / 7)


@pytest.mark.parametrize(
    ("kind", "density"),
    [("mega", "ag_kde"), ("minkde", "ag_kde"), ("minrnd", "ag_rnd"), ("minflow", "ag_flow")],
)
@pytest.mark.parametrize(("cutoff", "goal"), [(-3, 2), (-6, 3), (-0.5, 1)])
def test_the_rarest_goal_within_the_cutoff_wins(kind, density, cutoff, goal):
    assert picks(model_with({"kind": kind, "initial_cutoff": cutoff}, Table(density))) == {goal: 1}


@pytest.mark.parametrize(
    ("options", "density", "shares"),
    [
        ({"kind": "randkde"}, "ag_kde", {1: 1 / 3, 2: 2 / 3}),
        ({"kind": "randrnd", "use_qcutoff": False}, "ag_rnd", {1: 1 / 7, 2: 2 / 7, 3: 4 / 7}),
        ({"kind": "randflow", "use_qcutoff": False}, "ag_flow", {1: 1 / 7, 2: 2 / 7, 3: 4 / 7}),
        ({"kind": "randkde", "use_qcutoff": False, "alpha": 0}, "ag_kde", {1: 1 / 3, 2: 1 / 3, 3: 1 / 3}),
        ({"kind": "randq", "use_qcutoff": False}, "unused", {1: 1 / 8, 2: 2 / 8, 3: 5 / 8}),
        ({"kind": "minq", "use_qcutoff": False}, "unused", {3: 1}),
        ({"kind": "minq"}, "unused", {2: 1}),
        ({"kind": "mega", "keep_dg_percent": 0.25}, "ag_kde", {2: 0.75, None: 0.25}),
    ],
)
def test_how_often_each_goal_is_picked(options, density, shares):
    assert picks(model_with(options, Table(density)), 500) == pytest.approx(shares, abs=0.06)


def test_positive_values_still_give_negative_scores():
    assert model_with("minq").ag_curiosity.score_goals(GOALS, None, np.array([3.0, 1, 2])).tolist() == [
        0,
        -2,
        -1,
    ]


def test_interest_and_desired_goals_outweigh_rarity():
    assert picks(model_with("mega", Table("ag_kde"), Table("ag_interest", (8, 1, 1)))) == {1: 1}
    with np.errstate(divide="ignore"):
        desired = Table("dg_kde", (1, 0, 0))
    assert picks(model_with({"kind": "mega", "dg_score_multiplier": 3}, Table("ag_kde"), desired)) == {1: 1}
    model = model_with("mega", Table("ag_kde"), desired)
    assert picks(model) == {2: 1}
    model.ag_curiosity.dg_score_multiplier = 3
    assert picks(model) == {1: 1}


def test_goaldisc_picks_the_goal_of_even_chances():
    predictor = Table("success_predictor")
    chances = np.array([0.95, 0.1, 0.45])
    predictor.predict = lambda observations: chances[observations["desired_goal"][:, 0].astype(int) - 1]
    model = model_with("goaldisc", predictor)
    assert picks(model) == {3: 1}
    assert model.ag_curiosity.score_goals(GOALS, {**at(0), "desired_goal": GOALS}, None) == pytest.approx(
        [-0.05, -0.1, -0.45]
    )
    assert played(model, 3) == [3, 3, 3]


def test_goaldisc_asks_its_predictor_and_tells_it_how_episodes_went():
    model = model_with("goaldisc")
    predictor, starts = model.success_predictor, [at(0, goal) for goal in (1, 2, 3)]
    best = 1 + abs(predictor.predict(starts) - 0.5).argmin()
    assert played(model, 3) == [best] * 3
    assert predictor.get_state()["history"][-1].tolist() == [True]


class Reliable:
    """A joint density by which each goal that is pursued is also achieved."""

    module_name = "bgag_kde"

    def evaluate_log_density(self, pairs):
        return np.where(pairs[:, 0] == pairs[:, 1], 0.0, -np.inf)


def test_entropy_gain_picks_the_best_allowed_goal_though_its_score_is_positive():
    assert entropy_gain(np.array([0.1, 0.0]), 0.001) == pytest.approx([1.297602, np.log(1000)], abs=1e-6)
    model = model_with("entropygainscore", Table("ag_kde", (4, 2, 1)), Reliable())
    scores = model.ag_curiosity.score_goals(GOALS, None, None)
    assert scores == pytest.approx(-entropy_gain(np.array([4.0, 2, 1]), 1 / 3) / 10) and scores.min() > 0
    assert picks(model) == {2: 1}


def test_the_cutoff_follows_the_success_rate():
    curiosity = model_with("mega", Table("ag_kde"), gamma=0.98).ag_curiosity
    assert curiosity._floor() == pytest.approx(-27.714980, abs=1e-6)
    assert model_with("minq", gamma=1).ag_curiosity._floor() == -40
    seen = []
    for successes, least in [(7, -4.5), (10, -4.5), (10, -99), (5, -99), (3, -99), (0, -9), (0, -9), (0, -9)]:
        for episode in range(10):
            curiosity.remember(episode < successes)
        curiosity._adapt(least)
        seen.append((curiosity.cutoff, len(curiosity._window)))
    assert seen == [(-4, 0), (-4.5, 0), (-5.5, 0), (-5.5, 10), (-4.5, 0), (-3.5, 0), (-3, 0), (-3, 0)]
    assert curiosity._least == curiosity._floor()


@pytest.mark.parametrize(
    ("divergence", "cutoff", "alpha", "shares"),
    [(2, -6, 1, {None: 1}), (4, -6, 1, {None: 1}), (13, -6, 0.1, {None: 0.1, 3: 0.9}), (2, -3, 0, {2: 1})],
)
def test_omega_keeps_the_envs_goal_if_it_is_covered_and_within_reach(divergence, cutoff, alpha, shares):
    model = model_with({"kind": "omega", "initial_cutoff": cutoff, "density_module": "own"}, Table("own"))
    model.curiosity_alpha._divergence = lambda: divergence
    assert None not in picks(model, 20)
    model.trainer.run.explorer.guide.optimize(100)
    assert picks(model, 300) == pytest.approx(shares, abs=0.05)
    assert model.curiosity_alpha.alpha == pytest.approx(alpha)


def test_omegas_divergence_is_the_log_of_the_share_that_covers_the_desired_goal():
    model = model_with("omega")
    for _ in range(3):
        model.replay_buffer.add(at(0), [0], -1, at(1000), True)
    assert model.curiosity_alpha._divergence() == pytest.approx(np.log(2), abs=0.05)


def played(model, steps):
    model.learn(steps)
    buffer = model.replay_buffer
    return buffer.stored_goals("bg", np.arange(3, len(buffer))).ravel().tolist()


def test_each_step_is_stored_with_the_goal_of_its_own_episode_and_the_policy_sees_it():
    model = model_with("minq", values=(-1, -2, -2.5), env=Line(2, offset=50))
    goal_by_episode, shown = iter([[7.0], None, [9.0]]), []
    model.ag_curiosity.choose_goal = lambda state: (goal := next(goal_by_episode)) and np.array(goal)
    explorer = model.trainer.run.explorer
    query = explorer._query
    explorer._query = lambda inputs: shown.append(inputs[1].item()) or query(inputs)
    assert played(model, 6) == shown == [7, 7, -1000, -1000, 9, 9]
    assert set(model.replay_buffer.to_arrays()["observation.desired_goal"][3:, 0]) == {-1000}


@pytest.mark.parametrize(
    ("options", "termination", "pursued"),
    [
        ({"direct_overshoots": True}, "success", [1, 2, 3, 3]),
        ({"direct_overshoots": True, "use_qcutoff": False}, "success", [1, 2, 3, 3]),
        ({"direct_overshoots": True}, "never", [1, 1, 1, 1]),
    ],
)
def test_a_goal_that_is_reached_moves_on(options, termination, pursued):
    curiosity = {"kind": "minq", "overshoot_goal_percent": 1, "initial_cutoff": -9, **options}
    model = model_with(curiosity, env=Line(4), replay_buffer_kwargs={"termination": termination})
    model.ag_curiosity.choose_goal = lambda state: np.array([1.0])
    assert played(model, 4) == pursued


def test_overshoots_lie_within_one_and_a_half_steps():
    curiosity = model_with("minq").ag_curiosity
    curiosity._pick = lambda state, proposals, *_, **__: seen.extend(proposals[:, 0]) or 0
    seen = []
    curiosity.overshoot(tuple(at(5).values()), np.array([5.0]), np.array([2.0]))
    assert seen[:2] == [5, 7] and len(seen) == 100
    assert (min(seen), max(seen)) == pytest.approx((2, 8), abs=0.3)


def test_a_hit_cuts_this_episode_short_and_not_the_next():
    model = model_with({"kind": "minq", "go_reset_percent": 1}, env=Line(5))
    model.ag_curiosity.choose_goal = lambda state: np.array([2.0])
    model.learn(8)
    stored = model.replay_buffer.to_arrays()
    assert stored["next_observation.achieved_goal"][3:, 0].tolist() == [1, 2, 3, 101, 102, 103, 104, 105]
    assert np.flatnonzero(stored["truncated"][3:]).tolist() == [2, 7]
    assert list(model.ag_curiosity._outcomes) == [True, False]
    with pytest.raises(UsageError, match="only learn can do"):
        model.explore(at(0))


def test_each_hit_adds_to_the_chance_of_a_uniform_action():
    model = model_with({"kind": "minq", "go_eexplore": 0.1}, env=DummyVecEnv([Line] * 3)).learn(3)
    guide, leaves = model.trainer.run.explorer.guide, (np.zeros((3, 1)),) * 3
    for lane, hits in enumerate([0, 1, 3]):
        guide._open[lane].hits = hits
    varied = np.mean([guide.vary(leaves, np.full((3, 1), 2.0))[:, 0] != 2 for _ in range(2000)], 0)
    assert 0.5 + 0.5 * varied == pytest.approx([0.5, 0.6, 0.8], abs=0.02)


def test_a_curiosity_of_your_own_sees_goals_observations_and_values():
    class Nearest(goals.AchievedGoalCuriosity):
        def score_goals(self, goals, observations, values):
            assert np.array_equal(observations["desired_goal"], goals) and len(values) == 20
            return abs(goals - observations["achieved_goal"])[:, 0]

    curiosity = Nearest(20)
    first, second = model_with(curiosity), model_with(curiosity)
    assert picks(first) == picks(second) == {1: 1}
    assert first.ag_curiosity is curiosity is not second.ag_curiosity


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (["omgea"], "Did you mean 'omega'"),
        ([{"num_sampled_ags": 5}], "needs the key 'kind'"),
        ([{"kind": "mega", "curiosity_beta": 1}], "has no setting 'curiosity_beta'"),
        ([{"kind": "mega", "go_eexplore": 2}], "go_eexplore must be"),
        ([{"kind": "mega", "density_module": "ag_kd"}], "Did you mean 'ag_kde'"),
        ([{"kind": "mega", "interest_module": "mine"}], "no part named 'mine'"),
        ([{"kind": "goaldisc", "use_qcutoff": True}], "has no Q cutoff"),
        ([{"kind": "mega", "cutoff_success_threshold": [0.7, 0.3]}], "two rising shares"),
        (["omega", Table("ag_kde")], "must be a RawKernelDensity"),
        (["mega", "minq"], "two parts named 'ag_curiosity'"),
        ([goals.QAchievedGoalCuriosity], "must be a name such as 'omega'"),
        ([goals.CuriosityAlphaMixtureModule()], "needs a curiosity beside it"),
    ],
)
def test_bad_curiosities(parts, message):
    with pytest.raises(UsageError, match=message):
        model_with(*parts)
