"""The code of docs/resume.md runs."""

import re
from pathlib import Path

import gymnasium as gym
import pytest
from model_tasks import assert_same, idle

PAGE = (Path(__file__).parents[2] / "docs" / "resume.md").read_text("utf-8")
RUN, STAGES, MAZE, LOGS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.filterwarnings("error::tf2rl_offpolicy.InexactResumeWarning")
def test_the_same_code_again_resumes_and_other_logs_can_be_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(RUN.replace("20_000", "20"), first := {})
    exec(RUN.replace("20_000", "30"), second := {})
    stored = second["model"].replay_buffer.to_arrays()
    assert_same({name: part[:20] for name, part in stored.items()}, first["model"].replay_buffer.to_arrays())
    assert (len(stored["reward"]), [each.name for each in Path("runs").iterdir()]) == (30, ["SAC_1"])

    exec(LOGS, second)
    second["model"].dump_logs()
    written = sorted(each.name.partition(".out")[0] for each in Path("logs").iterdir())
    assert written == ["events", "log.txt", "progress.csv", "progress.json"]


def test_the_maze_takes_back_its_state():
    exec(MAZE, names := {"gym": gym})
    maze = names["Maze"]()
    maze.set_state({"position": (1, 2), "steps": 3})
    assert (maze.position, maze.get_state()) == ((1, 2), {"position": (1, 2), "steps": 3})


def test_the_loop_trains_in_every_stage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(STAGES.replace("20_000", "4"), {"model": (model := idle("CartPole-v1"))})
    assert model.num_timesteps == 20
