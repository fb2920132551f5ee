"""docs/api.md has every public name, member and argument, and its code runs."""

import ast
import functools
import importlib
import inspect
import math
import pkgutil
import re
from pathlib import Path

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.replay._hindsight import HindsightSettings

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
WORDS = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGE))))
NOT_MADE_BY_USERS = ("ActWrapper", "ExportedPolicy", "Logger")
# Members that other parts of the package call. Any other that the page leaves out is an oversight.
INTERNAL = {
    "VecEnv": """call_count call_one describe_envs frame_stacking give_wrapper_statistics is_monitor only_reset
        records_episodes restore_envs snapshot_envs start_recording state_names take_settings text_keys took_step_back
        truncate_next wrapper_statistics""",
    "Normalizer": """describe from_description is_fresh keep_raw normalize_leaves pooled_leaves raw_observations scales
        start_observations start_returns take_statistics""",
    "VecNormalize": "around learn_from raw_finals take_step",
    "ReplayBuffer": """connect cut_episodes draw_rows ends_with_log lane rebuild_indices rebuilding_on_interrupt
        release require_room set_priorities store_row
        take_spaces training_batch use_env view_rows""",
    "HerReplayBuffer": "goal_rules hindsight_settings pursued stored_goals",
    "Monitor": "allow_next_reset leave_file log_episode",
    "VecMonitor": "is_monitor log_episode",
    "MemberVecEnv": "reset_some",
    "ExpertDataset": "first_rows row_batches split_rows",
    "OffPolicyAlgorithm": "trainer",
    "BaseCallback": "child_callbacks keeps_run_stopped",
    "ProgressBarCallback": "close_bar",
    "HParam": "plain_values",
    "Video": "pixels",
    "Log": "about",
    "Logger": "clear has_lost_row",
    "ActWrapper": "acting origin graph_inputs greedy_outputs has_wrapper_statistics takes_raw_observations",
    "ExportedPolicy": "has_wrapper_statistics takes_raw_observations",
}


def public():
    return {name: getattr(rl, name) for name in rl.__all__}


@functools.cache
def defined_by(cls):
    nodes = ast.walk(ast.parse(inspect.getsource(cls)))
    stored = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return {*vars(cls), *(node.attr for node in stored if ast.unparse(node.value) == "self")}


def members(cls):
    """The names that our own classes define, in their bodies or on `self`, less those that they call internal."""
    ours = [each for each in cls.__mro__ if each.__module__.startswith(rl.__name__)]
    internal = {name for each in ours for name in INTERNAL.get(each.__name__, "").split()}
    return {name for each in ours for name in defined_by(each) if not name.startswith("_")} - internal


def methods(cls):
    return {name: each for name in members(cls) if inspect.isroutine(each := getattr(cls, name, None))}


def parameters(function):
    return {name: each for name, each in inspect.signature(function).parameters.items() if name != "self"}


def test_every_name_of_every_public_module_is_listed():
    found = pkgutil.walk_packages(rl.__path__, f"{rl.__name__}.")
    modules = [rl, *(importlib.import_module(each.name) for each in found if "._" not in each.name)]
    assert rl.goals in modules
    names = [(module.__name__, name) for module in modules for name in module.__all__]
    assert [(module, name) for module, name in names if name not in WORDS] == []


def test_every_member_of_a_public_class_is_listed():
    classes = {name: each for name, each in public().items() if inspect.isclass(each)}
    assert {"best_mean_reward", "on_step"} <= members(rl.EvalCallback)
    listed = WORDS | HindsightSettings.fields().keys()  # Settings have a page of their own.
    assert {name: gap for name, cls in classes.items() if (gap := members(cls) - listed)} == {}


def test_every_argument_of_a_function_a_class_or_a_models_method_is_listed():
    """The models' own are settings, which have a page of their own."""
    things = {f"model.{name}": each for name, each in methods(rl.DQN).items()}
    for name, each in public().items():
        left_out = inspect.isclass(each) and issubclass(each, (rl.OffPolicyAlgorithm, Exception))
        if callable(each) and not left_out and name not in NOT_MADE_BY_USERS:
            things[name] = each
    assert {name: gap for name, each in things.items() if (gap := parameters(each).keys() - WORDS)} == {}


def fits(written, function):
    """It may leave out the end, and `...` stands for the start."""
    names = {"inf": math.inf, "DEEPQ_CONFIG": rl.DEEPQ_CONFIG}
    shown, real = parameters(eval(f"lambda {written.replace('...', '*')}: 0", names)), parameters(function)
    by_position = [name for name, each in shown.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    return by_position == list(real)[: len(by_position)] and all(
        name in real
        and each.kind is real[name].kind
        and (each.default is each.empty or each.default == real[name].default)
        for name, each in shown.items()
    )


def test_each_signature_in_a_tables_first_column_is_the_codes():
    known = [(name, each) for name, each in public().items() if callable(each)]
    known += [pair for _, cls in known if inspect.isclass(cls) for pair in methods(cls).items()]
    calls = re.findall(r"[`.](\w+)\(([^`]*)\)`", " ".join(re.findall(r"(?m)^\| ([^|]+)", PAGE)))
    assert len(calls) > 100
    assert not fits("env_id, seed=None", rl.make_vec_env)
    assert [
        f"{name}({written})"
        for name, written in calls
        if not any(fits(written, each) for key, each in known if key == name)
    ] == []


def test_the_code_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    first, second = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(first.replace("20_000", "20"), {})
    mean, std = ast.literal_eval(capsys.readouterr().out)
    assert -2000 < mean < 0 < std
    assert rl.SAC.load("pendulum").num_timesteps == 20
    exec(second.replace("5000", "120"), names := {})
    assert (names["model"].num_timesteps, names["model"].n_updates) == (120, 5)
