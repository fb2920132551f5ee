"""Modules, the config and files, on agents that have no networks."""

import copy
import json
import shutil
from pathlib import Path

import pytest

from tf2rl_offpolicy._errors import InexactResumeWarning
from tf2rl_offpolicy.modular import Agent, Config, FunctionModule, Module, config_to_agent
from tf2rl_offpolicy.state import _archive


class Counter(Module):
    config_defaults = {"stride": 1, "marks": [3]}  # noqa: RUF012

    def __init__(self, name="counter", events=None, needs=None):
        super().__init__(name, needs, locals())
        self.events, self.count = [] if events is None else events, 0

    def _setup(self):
        self.events.append((self.module_name, "setup", list(self.module_dict)))

    def new_task(self):
        self.events.append((self.module_name, "new_task"))

    def _process_experience(self, experience):
        self.events.append((self.module_name, experience, self.config.env_steps))

    def _optimize(self):
        self.count += self.config.stride

    def get_state(self):
        return {"count": self.count}

    def set_state(self, state):
        self.count = state["count"]


class Diary(Module):
    text = ""

    def save(self, folder):
        Path(folder, "pages").mkdir()
        Path(folder, "pages", "1.txt").write_text(self.text)

    def load(self, folder):
        self.text = Path(folder, "pages", "1.txt").read_text()


@pytest.fixture
def make(tmp_path):
    return lambda **entries: config_to_agent({"parent_folder": tmp_path, "agent_name": "a", **entries})


def test_nested_modules_are_found_and_the_rest_is_the_config(make):
    agent = make(any_key=[Counter("one"), [[Counter("two")], []]], none=[], marks=[], stride=2)
    assert list(agent.module_dict) == ["one", "two"]
    assert (agent.config.stride, agent.config["marks"], agent.config.gamma) == (2, [], 0.99)
    assert agent.one.two is agent.two
    assert not {"any_key", "none"} & agent.config.keys()
    written = json.loads(Path(agent.agent_folder, "config.json").read_text())
    assert written["modules"]["two"]["arguments"]["name"] == "two"
    assert written["config"]["stride"] == 2


def test_all_are_attached_before_each_is_set_up_and_hooks_run_in_order(make):
    events = []
    agent = make(modules=[Counter("one", events, ["two"]), Counter("two", events)])
    agent.process_experience("step")
    agent.optimize()
    assert events == [
        *(("one", "setup", ["one", "two"]), ("one", "new_task")),
        *(("two", "setup", ["one", "two"]), ("two", "new_task")),
        *(("one", "step", 1), ("two", "step", 1)),
    ]
    assert (agent.config.env_steps, agent.config.opt_steps, agent.two.count) == (1, 1, 1)


def test_a_replaced_module_is_silent_and_a_refused_one_changes_nothing(make):
    old, new = Counter(), Counter("other")
    agent = make(old=old)
    agent.set_module("counter", new)
    with pytest.raises(ValueError, match="needs one named 'env'"):
        agent.set_module("counter", Counter(needs=["env"]))
    agent.optimize()
    assert (agent.counter, old.count, new.count) == (new, 0, 1)
    with pytest.raises(ValueError, match="set_module"):
        agent.counter = Counter()


def test_a_module_without_an_agent_lacks_attributes_in_the_usual_way():
    assert not hasattr(Counter(), "config")
    assert copy.deepcopy(Counter()).count == 0


def test_a_function_is_a_module_under_its_own_name(make):
    assert make(f=FunctionModule(abs), g=FunctionModule(lambda x: 2 * x, "double")).abs.double(-3) == -6


class Uninitialised(Module):
    def __init__(self):
        pass


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"stride": 2}, "config_defaults"),
        ({"gamma": 0.9}, "sets gamma, which has no effect"),
        ({"gamma": 2}, "gamma must be"),
        ({"parent_folder": None}, "needs parent_folder"),
        ({"a": Counter}, r"Make one: Counter\(...\)"),
        ({"a": [Module("a"), 3]}, "3 is among the modules"),
        ({"a": Module("b"), "b": Module("b")}, "Two modules are named 'b'"),
        ({"a": Module("save")}, "cannot be named 'save'"),
        ({"a": Uninitialised()}, r"must call super\(\).__init__"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(make, tmp_path, entries, message):
    with pytest.raises(ValueError, match=message):
        make(**entries)
    assert not list(tmp_path.iterdir())


def test_a_module_serves_one_agent(make):
    module = make(counter=Counter()).counter
    with pytest.raises(ValueError, match="in another agent"):
        make(counter=module, agent_name="b")


def test_a_change_to_the_config_is_checked_as_a_whole(make):
    config = make(counter=Counter()).config
    for change, message in (
        ({"strides": 2}, "Did you mean"),
        ({"seed": 1}, "cannot"),
        ({"gamma": 0}, "no effect"),
    ):
        with pytest.raises(ValueError, match=message):
            config.update(stride=5, **change)
    assert (config.stride, config.gamma) == (1, 0.99)
    free = copy.deepcopy(config)
    free.anything = 3
    assert free == Config(config, anything=3)


def test_each_unnamed_agent_gets_a_folder_of_its_own(tmp_path):
    names = {Agent([], {"parent_folder": tmp_path}).agent_name for _ in range(2)}
    assert names == {path.name for path in tmp_path.glob("agent_*")}
    assert len(names) == 2


def test_a_new_agent_resumes_from_its_folder(make, tmp_path):
    (tmp_path / "a" / "checkpoint").mkdir(parents=True)
    agent = make(counter=Counter(), diary=Diary("diary"))
    agent.optimize()
    agent.diary.text = "Dear diary"
    agent.save()
    agent.optimize()
    agent.save("later")
    again = make(counter=Counter(), diary=Diary("diary"))
    assert (again.counter.count, again.config.opt_steps, again.diary.text) == (1, 1, "Dear diary")
    again.load("later")
    assert again.counter.count == 2
    with pytest.raises(FileNotFoundError, match="no complete checkpoint"):
        again.load("missing")


def test_a_new_config_outranks_the_saved_one_and_a_warning_says_so(make):
    make(counter=Counter(), stride=2).save()
    with pytest.warns(InexactResumeWarning, match="'extra' is new; stride was 2, and is now 3"):
        assert make(counter=Counter(), extra=Module("extra"), stride=3).config.stride == 3


def test_what_a_hook_has_set_in_the_config_is_state(make):
    class Schedule(Counter):
        def _optimize(self):
            self.config.stride *= 2

    agent = make(counter=Schedule())
    agent.optimize()
    agent.save()
    agent.optimize()
    agent.load()
    assert agent.config.stride == make(counter=Schedule()).config.stride == 2


def test_an_interrupted_third_checkpoint_leaves_the_second(make, tmp_path, monkeypatch):
    agent, folder = make(counter=Counter()), tmp_path / "safe"
    with pytest.raises(FileNotFoundError):
        agent.load_from_checkpoint(folder)

    def advance():
        agent.optimize()
        Path(agent.agent_folder, "notes.txt").write_text(str(agent.counter.count))
        agent.save_checkpoint(folder)

    def interrupted(*arguments):
        put_state(*arguments)
        raise KeyboardInterrupt

    advance()
    advance()
    put_state = _archive.Writer.put_state
    with monkeypatch.context() as patch:
        patch.setattr(_archive.Writer, "put_state", interrupted)
        with pytest.raises(KeyboardInterrupt):
            advance()
    other = make(counter=Counter(), agent_name="b")
    other.load_from_checkpoint(folder)
    assert (other.counter.count, (tmp_path / "b" / "notes.txt").read_text()) == (2, "2")
    advance()
    assert [path.name[:17] for path in sorted(folder.glob("*.zip"))] == [
        "checkpoint-000002",
        "checkpoint-000003",
    ]


def test_an_agent_saved_by_the_first_release_loads(make, tmp_path):
    folder = tmp_path / "old"
    shutil.copytree(Path(__file__).with_name("saved_v1"), folder)
    agent = make(counter=Counter(), diary=Diary("diary"))
    agent.load_from_checkpoint(folder)
    assert (agent.counter.count, agent.config.opt_steps, agent.diary.text) == (1, 1, "Dear diary")
    assert (tmp_path / "a" / "notes.txt").read_text() == "1"
