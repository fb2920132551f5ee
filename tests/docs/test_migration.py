"""migration.md and other-libraries.md: their code, and what they tell a user to write."""

import re
import shutil
from pathlib import Path

import pytest
from sb3_cases import READINGS, VALVES, Noise

import tf2rl_offpolicy as rl
from tf2rl_offpolicy import deepq, sb3

ROOT = Path(__file__).parents[2]
SB3, PAGE = ((ROOT / "docs" / f"{name}.md").read_text("utf-8") for name in ("migration", "other-libraries"))


def test_a_script_and_the_files_of_stable_baselines3_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script, files = re.findall(r"```python\n(.*?)```", SB3, re.DOTALL)
    exec(re.sub(r"\d_000", "3", script), names := {})
    assert names["SAC"] is rl.SAC and names["model"].num_timesteps == 3
    for suffix, name in ((".zip", "sb3_model"), (".pkl", "vecnormalize")):
        shutil.copy(ROOT / "tests" / "sb3" / "files" / f"sac-normalized{suffix}", f"{name}{suffix}")
    names["env"] = lambda: Noise(READINGS, VALVES)
    exec(files.replace('"Pendulum-v1"', "env").replace("1_000", "0"), names)
    assert names["model"].num_timesteps == 60 and Path("models/pendulum/1").is_dir()


def test_the_code_runs_and_leaves_the_files_of_the_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    baselines, yarll = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(baselines.replace("100_000", "3"), names := {})
    assert names["act"]([[0, 0, 0, 0]] * 2, stochastic=False).tolist() in ([0, 0], [1, 1])  # It has no seed.
    exec(yarll.replace("20_000", "3, n_test_episodes=1, n_hidden_units=4"), names)
    assert names["act"]([0, 0, 0], stochastic=False).tolist() == [0]
    folder = tmp_path / "runs" / "pendulum"
    written = {path.relative_to(folder).as_posix() for path in folder.glob("[ct]*/*")}
    written |= {path.name for path in folder.glob("t*")}
    assert written == {
        "checkpoints/actor_best",
        "checkpoints/actor_ep0",
        "checkpoints/actor_final",
        "test_results.csv",
        "test_rewards.txt",
    }
    assert all(f"`{name}`" in PAGE for name in written) and list(folder.glob("resume/*step-3.zip"))


def test_the_settings_of_stable_baselines_2_give_its_sac():
    keywords = re.search(r"SB2's are `(.*?)`", PAGE)[1]
    model = eval(f"rl.SAC('MlpPolicy', 'Pendulum-v1', {keywords})")
    assert (model.replay_buffer.buffer_size, model.batch_size) == (50_000, 64)
    assert [each.shape[-1] for each in model.value.get_weights()[::2]] == [64, 64, 1]


@pytest.mark.parametrize("name", ["NStepReplayBuffer", "StackedObservations", "should_collect_more_steps"])
def test_what_is_said_to_be_missing_is(name):
    assert f"`{name}`" in SB3 and not hasattr(sb3, name)


def test_the_deepq_module_has_the_names_of_the_top_level():
    assert [name for name in deepq.__all__ if getattr(deepq, name) is not getattr(rl, name)] == []
    assert len(deepq.__all__) == 8
