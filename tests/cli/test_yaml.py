import pytest

from tf2rl_offpolicy import UsageError
from tf2rl_offpolicy.cli import _yaml

TEXT = "# Réglages\nlearning_rate: 1e-3\nbuffer_size: 1e6\nsteps: 1_000_000\ndouble_q: TRUE\ndueling: yes\nseed: None\n"
VALUES = {
    "learning_rate": 0.001,
    "buffer_size": 1e6,
    "steps": 10**6,
    "double_q": True,
    "dueling": True,
    "seed": None,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_people_save_them_give_the_same_values(encoding, newline, tmp_path):
    (tmp_path / "c.yaml").write_text(TEXT, encoding, newline=newline)
    assert _yaml.read(tmp_path / "c.yaml") == VALUES


def test_no_break_spaces_are_spaces():
    assert _yaml.parse("a:\xa01\nb:\n\xa0\xa0c: 2", "text") == {"a": 1, "b": {"c": 2}}


LAUGHS = "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: !!python/object/apply:builtins.print [1]", "constructor"),
        (LAUGHS, "expands to over"),
        ("a: &a [*a]", "expands to over"),
        ("a: " + "[" * 5000, "nested over"),
        ("gamma: 0.9\ngamma: 0.8", "'gamma' twice"),
        ("a: 1\n\tb: 2", "line 2"),
        ("- 1", "must hold settings"),
        ("#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_with_the_cause(text, message, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UsageError, match=rf"c\.yaml.*{message}"):
        _yaml.read(tmp_path / "c.yaml")
