"""A run that is broken off and started again ends as an unbroken one does."""

import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from counting_envs import Counting, Walk, fingerprint
from resumable_runs import (
    TINY,
    TOTAL,
    At,
    checkpoint_steps,
    checkpoints,
    contents,
    dqn,
    events,
    fail,
    killed_at,
    learn,
    outcome,
    rows,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.training import _signals

pytestmark = pytest.mark.filterwarnings("error::tf2rl_offpolicy.InexactResumeWarning")
TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """With no checkpoints at all, which therefore must not change a run either."""
    folder = tmp_path_factory.mktemp("unbroken")
    return outcome(dqn(folder).learn(TOTAL, log_interval=1), folder)


def finish(folder, first_step, **options):
    watcher = At()
    model = learn(dqn(folder, **options), folder, watcher)
    assert watcher.seen[0] == first_step
    return outcome(model, folder)


def test_runs_that_are_sent_sigkill_end_bit_for_bit_as_unbroken_ones():
    options = ["--steps", "500", "--kills", "3", "--only", "dqn-lander", "sac-pendulum"]
    command = [sys.executable, TESTS.parent / "benchmarks" / "faults.py", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^6 kills, .* 2 of 2 runs are identical", done.stdout, re.MULTILINE)


def test_logs_continue_as_one_curve_over_several_kills(tmp_path, unbroken):
    for step in (40, 97, 99, 195):
        killed_at(step, dqn(tmp_path), tmp_path)
    assert finish(tmp_path, 151) == unbroken
    logged = rows(tmp_path / "progress.csv")
    ends = np.cumsum([int(row["l"]) for row in rows(tmp_path / "0.monitor.csv")]).tolist()
    assert [int(row["time/total_timesteps"]) for row in logged] == sorted({*ends, TOTAL})
    curve = EventAccumulator(str(tmp_path)).Reload().Scalars("rollout/ep_rew_mean")
    assert [(each.step, each.value) for each in curve] == [
        (int(row["time/total_timesteps"]), np.float32(row["rollout/ep_rew_mean"])) for row in logged
    ]


def test_tensorboard_log_stays_in_its_run_and_leaves_other_runs_alone(tmp_path):
    def model(root):
        return rl.DQN("MlpPolicy", "CartPole-v1", tensorboard_log=tmp_path / root, **TINY)

    killed_at(90, model("logs"), tmp_path)
    model("logs").learn(TOTAL, log_interval=1)
    learn(model("logs"), tmp_path)
    assert sorted(path.name for path in (tmp_path / "logs").iterdir()) == ["DQN_1", "DQN_2"]
    assert events(tmp_path / "logs" / "DQN_1") == events(tmp_path / "logs" / "DQN_2") != []

    (tmp_path / "other").mkdir()
    others = contents((tmp_path / "logs" / "DQN_2").rename(tmp_path / "other" / "DQN_1"))
    learn(model("other"), tmp_path)
    assert others.items() <= contents(tmp_path / "other").items()


SECOND_HALF = """
import pathlib, sys, numpy as np
from resumable_runs import dqn, learn
folder = pathlib.Path(sys.argv[1])
model = dqn(folder, exploration_fraction=1.0, exploration_final_eps=0.1)
seen = {}
def watch(*_):
    seen[model.num_timesteps] = model.exploration_rate
learn(model, folder, watch, total=1000)
np.savez(folder / "result.npz", first=min(seen), epsilon=seen[750], **model.get_parameters())
"""


def test_schedules_carry_on_in_a_new_process(tmp_path):
    settings = {"exploration_fraction": 1.0, "exploration_final_eps": 0.1}
    whole = dqn(tmp_path / "whole", **settings).learn(1000, log_interval=1)
    half = learn(dqn(tmp_path, **settings), tmp_path, At(500), total=1000)
    assert half.exploration_rate == pytest.approx(0.55)
    path = os.pathsep.join(map(str, (TESTS, *sys.path)))
    subprocess.run(
        [sys.executable, "-c", SECOND_HALF, tmp_path], env={**os.environ, "PYTHONPATH": path}, check=True
    )
    result = dict(np.load(tmp_path / "result.npz"))
    assert (result.pop("first"), result.pop("epsilon")) == (501, pytest.approx(0.325))
    assert fingerprint(result) == fingerprint(whole.get_parameters())
    logged = rows(tmp_path / "progress.csv")
    assert logged == rows(tmp_path / "whole" / "progress.csv")
    for row in logged[3:]:
        expected = 0.4 + 0.6 * int(row["time/total_timesteps"]) / 1000
        assert float(row["train/prioritized_replay_beta"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_writes_a_checkpoint_and_exits_even_if_it_comes_twice(
    tmp_path, unbroken, capsys, number, raised
):
    def send():
        signal.raise_signal(number)
        signal.raise_signal(number)

    handler = signal.getsignal(number)
    with pytest.raises(raised) as caught:
        learn(dqn(tmp_path), tmp_path, At(72, send))
    assert raised is KeyboardInterrupt or caught.value.code == 143
    assert "Stopped at step 72" in capsys.readouterr().err
    assert signal.getsignal(number) == handler
    assert finish(tmp_path, 73) == unbroken


def test_a_second_ctrl_c_leaves_at_once_with_the_earlier_checkpoint(tmp_path, unbroken, monkeypatch):
    monkeypatch.setattr(_signals, "_ECHO_SECONDS", 0.0)
    with pytest.raises(KeyboardInterrupt):
        learn(dqn(tmp_path), tmp_path, At(72, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]))
    assert finish(tmp_path, 51) == unbroken


def test_the_users_own_signal_handler_runs_once_the_checkpoint_is_written(tmp_path):
    found = []
    before = signal.signal(signal.SIGTERM, lambda *_: found.append(checkpoint_steps(tmp_path)))
    try:
        with pytest.raises(SystemExit):
            learn(dqn(tmp_path), tmp_path, At(7, lambda: signal.raise_signal(signal.SIGTERM)))
    finally:
        signal.signal(signal.SIGTERM, before)
    assert found == [[0, 7]]


def test_a_run_in_another_thread_writes_checkpoints(tmp_path):
    thread = threading.Thread(target=learn, args=(dqn(tmp_path), tmp_path), kwargs={"total": 10})
    thread.start()
    thread.join()
    assert checkpoint_steps(tmp_path) == [0, 10]


def test_a_callbacks_exception_keeps_everything_up_to_its_step(tmp_path, unbroken):
    episode_end = int(unbroken["progress.csv"][1]["time/total_timesteps"])
    for step in sorted({episode_end, 132, 133}):
        with pytest.raises(RuntimeError, match="on fire"):
            learn(dqn(tmp_path), tmp_path, At(step, fail))
        assert checkpoint_steps(tmp_path)[-1] == step
    assert finish(tmp_path, 134) == unbroken


class Spoiled(gym.Wrapper):
    """Its step number ``at`` goes wrong, after the env has moved."""

    def __init__(self, env, at=None, how=lambda *_: fail()):
        super().__init__(env)
        self.steps = 0
        self.spoil = lambda *result: how(*result) if self.steps == at else result

    def step(self, action):
        self.steps += 1
        return self.spoil(*self.env.step(action))


def test_an_envs_exception_keeps_everything_up_to_its_step(tmp_path, unbroken):
    episode_end = int(unbroken["progress.csv"][1]["time/total_timesteps"])
    for step in sorted({episode_end, 133, 134}):  # Updates come with the action of step 133.
        with pytest.raises(RuntimeError, match="on fire"):
            learn(dqn(tmp_path, wrapper=lambda env, at=step: Spoiled(env, at)), tmp_path)
        assert checkpoint_steps(tmp_path)[-1] == step - 1
    assert finish(tmp_path, 134, wrapper=Spoiled) == unbroken


def test_the_same_model_can_be_called_again_when_one_of_several_envs_has_raised(tmp_path):
    expected = outcome(dqn(tmp_path / "whole", envs=3).learn(TOTAL, log_interval=1), tmp_path / "whole")
    faults = [RuntimeError("once")]

    def once(*result):
        if faults:
            raise faults.pop()
        return result

    steps = iter([None, 41, None])
    model = dqn(tmp_path, envs=3, wrapper=lambda env: Spoiled(env, next(steps), once))
    with pytest.raises(RuntimeError, match="once"):
        learn(model, tmp_path)
    assert checkpoint_steps(tmp_path)[-1] == 120
    assert outcome(learn(model, tmp_path), tmp_path) == expected


@pytest.mark.parametrize(
    ("how", "diagnosis"),
    [
        (lambda seen, *rest: (seen * np.nan, *rest), "step 77.*observation"),
        (lambda seen, _, *rest: (seen, np.inf, *rest), "step 77.*reward"),
    ],
    ids=["observation", "reward"],
)
def test_what_is_not_finite_stops_the_run_and_replaces_no_checkpoint(tmp_path, how, diagnosis):
    model = dqn(tmp_path, wrapper=lambda env: Spoiled(env, 77, how))
    before = {}
    with pytest.raises(rl.NonFiniteError, match=diagnosis):
        learn(model, tmp_path, At(76, lambda: before.update(contents(tmp_path / "checkpoints"))))
    assert checkpoint_steps(tmp_path) == [0, 50]
    assert contents(tmp_path / "checkpoints") == before


def test_a_diverging_loss_stops_the_run_with_a_diagnosis_and_replaces_no_checkpoint(tmp_path):
    model, before = dqn(tmp_path, learning_starts=75, learning_rate=1e30, gradient_steps=2), {}
    with pytest.raises(rl.NonFiniteError, match=r"diverged at step 76.*loss is (inf|nan).*rate 1e\+30"):
        learn(model, tmp_path, At(75, lambda: before.update(contents(tmp_path / "checkpoints"))))
    assert checkpoint_steps(tmp_path) == [0, 50]
    assert contents(tmp_path / "checkpoints") == before


def test_weights_that_are_not_finite_never_reach_a_checkpoint(tmp_path, unbroken):
    model = dqn(tmp_path)

    def poison():
        model.set_parameters({name: value * np.nan for name, value in model.get_parameters().items()})

    with pytest.raises(rl.NonFiniteError, match=r"step 100: q_net/\S+ is not finite"):
        learn(model, tmp_path, At(100, poison))
    assert finish(tmp_path, 51) == unbroken


def test_an_unknown_env_warns_is_never_replayed_and_keeps_all_else(tmp_path):
    with pytest.warns(rl.InexactResumeWarning, match="cannot be resumed exactly.*get_state") as caught:
        first = learn(dqn(tmp_path, lambda: Counting(7)), tmp_path, At(73))
    assert [each.filename for each in caught if each.category is rl.InexactResumeWarning] == [
        learn.__code__.co_filename
    ]
    env, found = Counting(7), {}
    model = dqn(tmp_path, lambda: env)

    class Start(At):
        def _on_training_start(self):
            found.update(calls=(env.resets, env.steps), weights=fingerprint(model.get_parameters()))

    with pytest.warns(rl.InexactResumeWarning, match="resumed at step 73, but not exactly: Counting"):
        learn(model, tmp_path, Start(), total=TOTAL)
    assert found == {"calls": (1, 0), "weights": fingerprint(first.get_parameters())}
    assert env.steps == TOTAL - 73
    stored = model.replay_buffer.to_arrays()
    assert (stored["next_observation"] == stored["observation"] + 1).all()
    assert stored["next_observation"][stored["truncated"]].tolist() == [[3]]
    assert [row["l"] for row in rows(tmp_path / "0.monitor.csv")] == ["7"] * (73 // 7 + 127 // 7)

    before = contents(tmp_path)
    with pytest.raises(rl.UsageError, match=r"Counting has no get_state.*strict_resume"):
        learn(dqn(tmp_path, lambda: Counting(7)), tmp_path, strict_resume=True)
    assert contents(tmp_path) == before


def test_strict_resume_refuses_an_unknown_env_before_its_first_step(tmp_path):
    env = Counting()
    with pytest.raises(rl.UsageError, match=r"Counting has no get_state.*strict_resume"):
        learn(dqn(tmp_path, lambda: env), tmp_path, strict_resume=True)
    assert (env.resets, env.steps, checkpoints(tmp_path)) == (0, 0, [])


def test_an_env_that_opts_in_is_exact_even_with_no_seed(tmp_path):
    whole = tmp_path / "whole"
    learn(dqn(tmp_path, lambda: Walk(9), seed=None), tmp_path, At(1), strict_resume=True)
    (whole / "checkpoints").mkdir(parents=True)
    for path in checkpoints(tmp_path):
        (whole / "checkpoints" / path.name).write_bytes(path.read_bytes())
    expected = finish(whole, 2, env=lambda: Walk(9), seed=None)
    killed_at(120, dqn(tmp_path, lambda: Walk(9), seed=None), tmp_path, strict_resume=True)
    assert finish(tmp_path, 101, env=lambda: Walk(9), seed=None) == expected


def test_other_library_versions_are_reported(tmp_path, monkeypatch):
    learn(model := dqn(tmp_path), tmp_path, total=5)
    monkeypatch.setattr(gym, "__version__", "99.0")
    with pytest.raises(rl.UsageError, match=r"gymnasium was \S+, and is now 99.0"):
        learn(model, tmp_path, total=10, strict_resume=True)
    with pytest.warns(rl.InexactResumeWarning, match=r"gymnasium was \S+, and is now 99.0"):
        assert learn(model, tmp_path, total=10).num_timesteps == 10


class Diary(rl.BaseCallback):
    """Notes every event, changes a setting on the way, and logs from the start on."""

    def __init__(self):
        super().__init__()
        self.events = ""

    def _on_training_start(self):
        self.logger.record("diary/opened", 1)
        self.logger.dump(0)
        self.logger.record("mine", rl.HParam({"colour": "red"}, {"diary/score": 7.0}), "csv")

    def _on_rollout_start(self):
        self.events += "("

    def _on_step(self):
        self.events += "."
        self.logger.record_mean("diary/calls", self.n_calls)
        if self.num_timesteps == 30:
            self.model.learning_rate = 0.01

    def _on_rollout_end(self):
        self.events += ")"

    def get_state(self):
        return {"events": self.events}

    def set_state(self, state):
        self.events = state["events"]


def test_callbacks_keep_their_state_and_hear_of_each_event_once(tmp_path):
    def callbacks(folder):
        stop = rl.StopTrainingOnNoModelImprovement(50)
        paths = {"log_path": folder, "best_model_save_path": folder}
        evaluation = rl.EvalCallback(gym.make("CartPole-v1"), None, stop, 1, 35, verbose=0, **paths)
        return [Diary(), evaluation, rl.EveryNTimesteps(45, Diary())]

    def summary(folder):
        diary, evaluation, every = each = callbacks(folder)
        found = outcome(learn(dqn(folder), folder, each), folder)
        assert diary.events == "(....)" * 50
        assert (diary.n_calls, every.callback.n_calls, every.last_time_trigger) == (TOTAL, 4, 180)
        assert evaluation.evaluations_timesteps == [35, 70, 105, 140, 175]
        evaluations = fingerprint(dict(np.load(folder / "evaluations.npz")))
        return found, evaluations, evaluation.best_mean_reward, evaluation.callback.no_improvement_evals

    killed_at(3, dqn(tmp_path), tmp_path, callbacks(tmp_path))
    killed_at(75, dqn(tmp_path), tmp_path, callbacks(tmp_path))  # Back to the middle of a rollout.
    with pytest.raises(RuntimeError, match="on fire"):  # At the end of one.
        learn(dqn(tmp_path), tmp_path, [At(140, fail), *callbacks(tmp_path)])
    assert summary(tmp_path) == summary(tmp_path / "whole")
    assert rows(tmp_path / "progress.csv")[-1]["train/learning_rate"] == "0.01"


def test_other_settings_are_refused_with_every_difference(tmp_path):
    learn(dqn(tmp_path), tmp_path, total=10)
    other = dqn(tmp_path, envs=2, gamma=0.5, policy_kwargs={"net_arch": [4]}, verbose=1)
    td3 = rl.TD3("MlpPolicy", "Pendulum-v1", **TINY)
    before = contents(tmp_path)
    with pytest.raises(rl.UsageError, match=re.escape(str(tmp_path))) as caught:
        learn(other, tmp_path, total=5)
    assert str(caught.value).splitlines()[1:-1] == [
        "  n_envs: was 1, is now 2",
        "  gamma: was 0.99, is now 0.5",
        "  policy_kwargs: was '{net_arch: [8]}', is now '{net_arch: [4]}'",
        "  total steps: was 10, is now 5 (it may only grow)",
    ]
    with pytest.raises(rl.UsageError, match=r"algorithm: was 'DQN', is now 'TD3'\n  env: was 'CartPole-v1'"):
        learn(td3, tmp_path, total=10)
    assert contents(tmp_path) == before


def test_a_larger_total_extends_a_run_as_if_it_had_never_ended(tmp_path, unbroken):
    for total in (72, 101):  # With updates due, and in the middle of a rollout.
        assert learn(dqn(tmp_path, schedule_timesteps=TOTAL), tmp_path, total=total).num_timesteps == total
    assert finish(tmp_path, 102, schedule_timesteps=TOTAL) == unbroken


def test_the_same_call_on_a_finished_run_changes_nothing(tmp_path, unbroken):
    first = learn(dqn(tmp_path), tmp_path)
    before, watcher = contents(tmp_path / "checkpoints"), At()
    for model in (first, dqn(tmp_path)):
        assert outcome(learn(model, tmp_path, watcher), tmp_path) == unbroken
    assert (watcher.seen, contents(tmp_path / "checkpoints")) == ([], before)
    assert int(rows(tmp_path / "progress.csv", skip=())[-1]["time/fps"]) > 0


def test_further_training_of_a_loaded_model_resumes_to_the_same_total(tmp_path):
    dqn(tmp_path).learn(40).save(tmp_path / "model")

    def loaded():
        return rl.DQN.load(tmp_path / "model", "CartPole-v1")

    expected = loaded().learn(100, reset_num_timesteps=False).get_parameters()
    killed_at(120, loaded(), tmp_path, total=100, reset_num_timesteps=False)
    model = learn(loaded(), tmp_path, total=100, reset_num_timesteps=False)
    assert (model.num_timesteps, fingerprint(model.get_parameters())) == (140, fingerprint(expected))


def evaluating(**children):
    return rl.EvalCallback(gym.make("CartPole-v1"), n_eval_episodes=1, eval_freq=6, verbose=0, **children)


@pytest.mark.parametrize(
    "stopper",
    [
        lambda: rl.StopTrainingOnMaxEpisodes(1),
        lambda: evaluating(callback_on_new_best=rl.StopTrainingOnRewardThreshold(1)),
        lambda: evaluating(callback_after_eval=rl.StopTrainingOnNoModelImprovement(0)),
    ],
    ids=["episodes", "threshold", "no improvement"],
)
def test_a_run_that_has_met_its_goal_stays_stopped(tmp_path, stopper):
    model = learn(dqn(tmp_path), tmp_path, stopper())
    steps, expected = model.num_timesteps, outcome(model, tmp_path)
    assert outcome(learn(model, tmp_path, stopper()), tmp_path) == expected
    with pytest.warns(rl.InexactResumeWarning, match="which this call lacks"):
        assert steps < learn(model, tmp_path).num_timesteps == TOTAL
