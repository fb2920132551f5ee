import math

import pytest

from tf2rl_offpolicy import UsageError
from tf2rl_offpolicy.state import _yaml

TEXT = """# Réglages
learning_rate: 1e-3
buffer_size: 1e6
steps: 1_000_000
double_q: TRUE
dueling: yes
seed: None
env_kwargs: {site: Orléans – nord}
"""
VALUES = {
    "learning_rate": 0.001,
    "buffer_size": 1e6,
    "steps": 10**6,
    "double_q": True,
    "dueling": True,
    "seed": None,
    "env_kwargs": {"site": "Orléans – nord"},
}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", newline="\n"):
        (tmp_path / "c.yaml").write_text(text, encoding, newline=newline)
        return _yaml.read(tmp_path / "c.yaml")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them_give_the_same_values(encoding, newline, read):
    assert read(TEXT, encoding, newline) == VALUES


SPELLINGS = {
    **dict.fromkeys(["1000000", "1_000_000"], 10**6),
    **dict.fromkeys(["0.001", "1e-3", "1E-03", ".001", "+1.e-3", "0.00_1"], 0.001),
    "-.5": -0.5,
    **dict.fromkeys(["no", "Off", "fAlse"], False),
    **{
        text: text for text in ["1:30", "2024-01-31", "=", "1.2.3", "e5", "0.9,", "none", "5%", "7_", "1,2,3"]
    },
    "9.810": 9.81,
    "010": 10,
    "08": 8,
    "0x10": 16,
    "-.inf": -math.inf,
    "'0,5'": "0,5",
    "[64,64]": [64, 64],
    "[256,256,128, 64]": [256, 256, 128, 64],
    "{on: off, 1: 2}": {"on": False, 1: 2},
}


@pytest.mark.parametrize("text", SPELLINGS)
def test_a_value_means_what_a_person_meant(text):
    assert repr(_yaml.parse(f"a: {text}", "text")["a"]) == repr(SPELLINGS[text])


REFUSED = {
    **dict.fromkeys(
        ["1,000,000", "1.000.000", "1 000 000", "1'000'000", "1,234.5", "1.234,5"], "is ambiguous"
    ),
    **dict.fromkeys(["0,001", "1,0e-3", "-0,5", "−0.5", "50,000", "100.000", "256,256"], "is ambiguous"),
    **dict.fromkeys(["„relu“", "‘010’", "[1, “episode”]"], "has curly quotes"),
    **dict.fromkeys(
        ["{start: 0,001, end: 0}", "{a: 0,5}", "[0,05]", "[0,5, 0,25]"], "a comma between digits is ambiguous"
    ),
    **dict.fromkeys(["1\xa0", "\u200b1"], "no-break or zero-width space"),
}


@pytest.mark.parametrize("text", REFUSED)
def test_what_yaml_would_misread_is_refused_unless_it_is_in_quotes(text, read):
    with pytest.raises(UsageError, match=rf"c\.yaml, line 2.*{REFUSED[text]}"):
        read(f"a: 1\nenv_kwargs: {text}")
    assert read(f'env_kwargs: {{a: "{text}"}}') == {"env_kwargs": {"a": text}}


def test_what_is_dumped_is_read_back_as_it_was():
    values = {
        "text": [*SPELLINGS, *REFUSED, "?x", ":x"],
        "values": [*SPELLINGS.values(), 1e-5, 100.0, 1e22, None, "", "None"],
    }
    assert repr(_yaml.parse(_yaml.dump(values), "text")) == repr(values)


def test_a_small_number_is_dumped_with_the_point_that_yaml_1_1_needs():
    assert _yaml.dump({"a": [1e-6]}) == "a: [1.0e-06]\n"


def test_aliases_and_merges_are_expanded(read):
    assert read("a: &one 1\nb: {<<: {c: 2}, d: *one}") == {"a": 1, "b": {"c": 2, "d": 1}}


def test_the_case_of_a_key_counts_only_in_arguments_for_the_users_code(read):
    text = "Learning Rate: {Start: 1}\nPOLICY-KWARGS: {Net_Arch: [8]}\nEnv_Kwargs: {Kp: 1, kp: {Max T: 2}}"
    assert read(text) == {
        "learning_rate": {"start": 1},
        "policy_kwargs": {"net_arch": [8]},
        "env_kwargs": {"Kp": 1, "kp": {"Max T": 2}},
    }
    assert _yaml.setting_name("Policy-Kwargs.Net-Arch") == "policy_kwargs.net_arch"
    assert _yaml.setting_name("ENV_KWARGS.Gains.Kp") == "env_kwargs.Gains.Kp"


def test_a_quoted_number_is_a_number_unless_it_is_a_name_or_for_the_users_code(read):
    values = read("gamma: '0.5'\naction_mask_key: '0'\nenv_kwargs: {line: '07'}")
    assert values == {"gamma": 0.5, "action_mask_key": "0", "env_kwargs": {"line": "07"}}


LAUGHS = "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(12))
CHAIN = "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: !!python/object/apply:builtins.print [1]", "constructor"),
        ("a: !!timestamp soon", "constructor"),
        ("a: !!bool perhaps", "perhaps"),
        ("a: !!int [1]", "expected a scalar"),
        (LAUGHS, "expands to over"),
        (CHAIN, "expands to over"),
        ("a: &a [*a]", "expands to over"),
        (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 200}]", "expands to over"),
        ("a: " + "[" * 5000, "32 levels"),
        ("a:\n" + "- 1\n" * 30_000, "has over 20,000 values"),
        ("#" * (2 << 20), "over 1 MiB"),
        ("gamma: 0.9\ngamma: 0.8", "line 2.*'gamma' twice"),
        ("gamma: 0.9\nGamma: 0.8", "'gamma' twice"),
        ("a: {<<: {b: 1}, c: 2, c: 3}", "'c' twice"),
        ("a:\n  b:\n\tc: 1", "line 3.*Replace its tabs with spaces"),
        ("a:\t1", "Replace its tabs with spaces"),
        ("```yaml\na: 1\n```\n", "line 1.*found character '`'"),
        ("a:\xa01\nb: 2", "Write 'a: 1', with a colon and a plain space"),
        ("b:\n\xa0\xa0c: 2", "line 2.*no-break"),
        ("a: 1\n\tb: 2", "line 2"),
        ("steps: 5\ngamma = 0.9\nseed: 1", "Write 'gamma: 0.9'"),
        ("steps: 5\ngamma:0.9\nseed: 1", "Write 'gamma: 0.9'"),
        ("a: \0", "unacceptable character.*Save it as UTF-8"),
        ("- 1", "must hold settings"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_bad_file_is_named_with_the_cause(text, message, read):
    with pytest.raises(UsageError, match=rf"c\.yaml.*{message}"):
        read(text)
