import dataclasses
from pathlib import Path

import numpy as np
import pytest

from tf2rl_offpolicy import _settings as s
from tf2rl_offpolicy._errors import UsageError, suggest


@dataclasses.dataclass(frozen=True, kw_only=True)
class Base(s.Settings):
    size: int = s.setting(10, s.integer(1), "How many.", fixed=True)
    prioritized: bool = s.setting(False, s.flag, "Whether.")
    alpha: float = s.setting(0.6, s.fraction, "How much.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Child(Base):
    size: int = s.with_default(Base, "size", 20)


@pytest.mark.parametrize(
    ("check", "value", "normal"),
    [
        (s.integer(), 1e6, 1_000_000),
        (s.integer(), np.int32(3), 3),
        (s.fraction, 1, 1.0),
        (s.positive, np.float32(0.5), 0.5),
        (s.flag, np.True_, True),
        (s.flag, 0, False),
        (s.path, Path("a"), "a"),
        (s.sizes, np.array([64, 32]), (64, 32)),
        (s.optional(s.integer()), None, None),
        (s.either(s.one_of("auto"), s.positive), 2, 2.0),
    ],
)
def test_a_value_is_brought_to_its_normal_form(check, value, normal):
    assert repr(s.checked("x", value, check)) == repr(normal)


@pytest.mark.parametrize(
    ("check", "values", "wanted"),
    [
        (s.integer(1), [0, 1.5, True, "1", np.inf, 10**400], "a whole number of at least 1"),
        (s.fraction, [-0.1, 1.1, np.nan, None], "a number that is at least 0 and at most 1"),
        (s.positive, [0], "a number that is above 0"),
        (s.flag, ["False", 2, None], "True or False"),
        (s.sizes, [64, [0], "64", [[64]]], "a list of layer sizes, such as [64, 64]"),
        (s.one_of(1, "a"), [True, "b", np.ones(2)], "1 or 'a'"),
        (s.optional(s.text), [1], "a string, or None"),
        (s.function, [1], "a function"),
        (s.mapping, [[]], "a dict"),
        (s.path, [1], "a path"),
    ],
)
def test_a_bad_value_is_shown_with_what_was_wanted(check, values, wanted):
    for value in values:
        with pytest.raises(UsageError) as caught:
            s.checked("x", value, check)
        assert str(caught.value) == f"x must be {wanted}, but is {value!r}."


def test_settings_are_checked_and_inherit_their_checks():
    assert Child.create("Agent", {"alpha": 1}).as_dict() == {"size": 20, "prioritized": False, "alpha": 1.0}
    assert Child.fields()["size"].metadata["fixed"]
    with pytest.raises(UsageError, match="size must be"):
        dataclasses.replace(Child(), size=0)


@pytest.mark.parametrize("kind", [TypeError, ValueError])
def test_a_misspelt_setting_gets_a_suggestion(kind):
    with pytest.raises(kind, match=r"Agent has no setting 'Alpa'\. Did you mean 'alpha'\?"):
        Base.create("Agent", {"Alpa": 1})


def test_a_name_like_no_other_gets_the_list():
    assert suggest("zzz", ["b", "a"]) == "Choose from: a, b."


def test_a_setting_that_would_do_nothing_is_refused():
    Base().refuse_unused("prioritized", "alpha")
    Base(alpha=0.5, prioritized=True).refuse_unused("prioritized", "alpha")
    with pytest.raises(UsageError, match="alpha has no effect unless prioritized"):
        Base(alpha=0.5).refuse_unused("prioritized", "alpha")
