"""modular.md: its code, and the keys that only it lists."""

import re
from pathlib import Path

import numpy as np
import pytest

from tf2rl_offpolicy.modular._blueprint import PART_KEYS
from tf2rl_offpolicy.modular._config import COUNTERS

PAGE = (Path(__file__).parents[2] / "docs" / "modular.md").read_text("utf-8")


def test_the_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, agents = {}, []
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(block.replace("15_000", "5").replace("eval(10)", "eval(1)") + "agent.train(1)", names)
        agents.append(names["agent"])
    assert [type(each.model).__name__ for each in agents] == ["TD3", "SAC", "DDPG"]
    assert [each.config.env_steps for each in agents] == [6, 1, 1]
    assert (tmp_path / "models" / "pendulum" / "1" / "saved_model.pb").exists()

    _, shaped, omega = agents
    step = shaped.env.experience(np.zeros((1, 1)))
    step.reward[:], step.trajectory_over[:] = 2, True
    shaped.process_experience(step)
    assert shaped.replay_buffer.buffer.to_arrays()["reward"][-1] == 2.5
    assert (omega.ag_curiosity.num_sampled_ags, omega.model.target_clip) == (100, pytest.approx((-50, 0)))


def test_it_names_the_keys_that_are_no_settings():
    assert [key for key in (*COUNTERS, *PART_KEYS) if f"`{key}`" not in PAGE] == []
