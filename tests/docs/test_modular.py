"""modular.md: its code, its config table and its public names."""

import re
from pathlib import Path

import numpy as np
import pytest
from modular_agents import idle_agent

from tf2rl_offpolicy import modular
from tf2rl_offpolicy.modular._blueprint import PART_KEYS
from tf2rl_offpolicy.modular._config import COUNTERS, STANDARD_DEFAULTS, StandardKeys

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


def test_it_has_every_key_and_marks_the_fixed_ones():
    assert [key for key in (*STANDARD_DEFAULTS, *COUNTERS, *PART_KEYS) if f"`{key}`" not in PAGE] == []
    fixed = {key for key, field in StandardKeys.fields().items() if field.metadata["fixed"]}
    assert set(re.findall(r"`(\w+)` †", PAGE)) == fixed


def test_it_has_every_public_member(tmp_path):
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGE))))
    agent = idle_agent(tmp_path, logger=modular.Logger(console=False))
    things = [agent, *agent.module_dict.values(), modular.FunctionModule(abs), modular.Experience]
    members = {name for each in things for name in dir(each) if not name.startswith("_")}
    internal = """add_to_blueprint after_step assembly attach_to before_step core_logger default_settings follow_mode
        join_state network_names observations on_placeholders recorded_arguments return_range split_state
        start_in_agent"""  # What the agent and its modules call on each other.
    assert members - documented - set(internal.split()) == set()
