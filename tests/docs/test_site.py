"""The site builds with no broken link, and its reference shows every public name and member."""

import ast
import functools
import inspect
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from ruamel.yaml import YAML

import tf2rl_offpolicy as rl
from tf2rl_offpolicy import goals, modular, sb3

ROOT = Path(__file__).parents[2]
PUBLIC = {
    (module, name): getattr(module, name)
    for module in (rl, goals, modular, sb3)
    for name in module.__all__
    if not name.startswith("_")
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    shutil.copy(ROOT / "mkdocs.yml", folder)
    for name in ("docs", "tf2rl_offpolicy"):
        shutil.copytree(ROOT / name, folder / name)
    subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=folder, check=True)
    return folder / "site"


@pytest.fixture(scope="module")
def words(site):
    pages = [*site.glob("reference/*.html"), site / "settings.html"]
    texts = (BeautifulSoup(page.read_text("utf-8"), "html.parser").article.get_text(" ") for page in pages)
    return set(re.findall(r"\w+", " ".join(texts)))


@functools.cache
def defined_by(cls):
    """The names in a class's body, and those that it stores on `self`."""
    nodes = ast.walk(ast.parse(inspect.getsource(cls)))
    stored = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return {*vars(cls), *(node.attr for node in stored if ast.unparse(node.value) == "self")}


def test_every_public_name_is_in_the_reference(words):
    assert [name for _, name in PUBLIC if name not in words] == []


def test_every_member_is_in_the_reference_unless_the_site_calls_it_internal(words):
    plugins = YAML(typ="safe").load(ROOT / "mkdocs.yml")["plugins"]
    hidden = [each[1:] for each in plugins[1]["mkdocstrings"]["handlers"]["python"]["options"]["filters"]]
    classes = {base for each in PUBLIC.values() if inspect.isclass(each) for base in each.__mro__}
    ours = [
        cls
        for cls in classes
        if cls.__module__.startswith(rl.__name__) and cls is not sb3.GoalSelectionStrategy
    ]
    assert {"best_mean_reward", "eval_freq"} <= defined_by(rl.EvalCallback) and "call_count" not in words
    missing = {(cls.__name__, name) for cls in ours for name in defined_by(cls) - words}
    assert {each for each in missing if not any(re.search(pattern, each[1]) for pattern in hidden)} == set()


def test_the_search_index_has_guides_and_docstrings(site):
    places = {each["location"] for each in json.loads((site / "search.json").read_text("utf-8"))["items"]}
    assert {"untuned.html#units", "reference/envs.html#tf2rl_offpolicy.VecNormalize.load"} <= places


def test_no_page_loads_anything_from_elsewhere(site):
    pages = "".join(page.read_text("utf-8") for page in site.rglob("*.html"))
    assert re.findall(r'<(?:script|link|img)[^>]*(?:src|href)="(?:https?:)?//[^"]*', pages) == []
