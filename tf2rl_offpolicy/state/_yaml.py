"""YAML as people write it. It never runs code, and its size is bounded before it is expanded.

YAML 1.1 takes ``1e-3`` for text, ``010`` for 8, ``1:30`` for 90 and the key ``on`` for True. So this module
decides for itself what an unquoted value is, and ``dump`` quotes by the same rules.
"""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Any

import yaml

from tf2rl_offpolicy._errors import MissingFileError, UsageError
from tf2rl_offpolicy.state._text import open_text, ungrouped

_MOST_BYTES = 1 << 20
_MOST_NODES = 20_000
_DEEPEST = 32

_TAG = "tag:yaml.org,2002:"
_NULLS = ("", "~", "null", "Null", "NULL", "None")
_INTEGER = re.compile(r"[-+]?(\d+(_\d+)*|0x[\da-fA-F]+|0o[0-7]+|0b[01]+)")
_FLOAT = re.compile(r"[-+]?((\d+(_\d+)*(\.[\d_]*|,\d+)?|\.\d+)(e[-+]?\d+)?|\.inf|\.nan)", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"[-+]?(?!0)(\d{1,3},\d{3}|\d{2,3}\.000)")
_CURLY = re.compile(r"[“”„‘’‚«]\s?(.*?)\s?[“”‘’»]")
_OUR_KWARGS = ("policy_kwargs", "replay_buffer_kwargs")


class _LimitError(yaml.YAMLError): ...


def _refuse(node: Any, problem: str) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _kind(text: str) -> str:
    """What an unquoted value is."""
    if text in _NULLS:
        return "null"
    if text.lower() in yaml.SafeLoader.bool_values:
        return "bool"
    number = ungrouped(text)[0]
    if _INTEGER.fullmatch(number):
        return "int"
    return "float" if _FLOAT.fullmatch(number) else "merge" if text == "<<" else "str"


class _Resolver(yaml.resolver.BaseResolver):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return _TAG + _kind(value)
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]


class _Dumper(_Resolver, yaml.SafeDumper):
    def represent_text(self, text: str) -> Any:
        return self.represent_scalar(_TAG + "str", text, "'" if _CURLY.fullmatch(text) else None)


_Dumper.add_representer(str, _Dumper.represent_text)


class _Loader(_Resolver, yaml.SafeLoader):
    _depth = _nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth, self._nodes = self._depth + 1, self._nodes + 1
        if self._depth > _DEEPEST:
            raise _LimitError(f"it is nested over {_DEEPEST} levels deep")
        if self._nodes > _MOST_NODES:
            raise _LimitError(f"it has over {_MOST_NODES:,} values")
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(node, yaml.ScalarNode) and node.style is None:
            if curly := _CURLY.fullmatch(node.value):
                node.tag, node.value, node.style = _TAG + "str", curly[1], '"'
            elif isinstance(parent, yaml.MappingNode) and index is None and node.tag == _TAG + "bool":
                node.tag = _TAG + "str"  # A key.
        return node

    def construct_document(self, node: Any) -> Any:
        waiting, nodes, characters = [(node, 1)], 0, 0
        while waiting:  # An alias counts each time that it is used.
            (each, depth), nodes = waiting.pop(), nodes + 1
            if isinstance(each, yaml.ScalarNode):
                characters += len(each.value)
            else:
                is_mapping = isinstance(each, yaml.MappingNode)
                parts = [part for pair in each.value for part in pair] if is_mapping else each.value
                (_check_mapping if is_mapping else _check_sequence)(each)
                waiting += [(part, depth + 1) for part in parts]
            if nodes + len(waiting) > _MOST_NODES or characters > _MOST_BYTES or depth > _DEEPEST:
                raise _LimitError(
                    f"it expands to over {_MOST_NODES:,} values, {_MOST_BYTES >> 20} MiB or {_DEEPEST} levels"
                )
        return super().construct_document(node)

    def construct_plain(self, node: Any) -> Any:
        text = self.construct_scalar(node)
        kind, number = node.tag.removeprefix(_TAG), ungrouped(text)[0].lower()
        if _kind(text) not in (kind, "int" if kind == "float" else kind):
            raise _refuse(node, f"{text!r} is not of the type {kind}")
        if kind == "bool":
            return self.bool_values[text.lower()]
        if _AMBIGUOUS.fullmatch(number):
            whole, rest = re.split("[.,]", number)
            pair = f", or [{whole}, {rest}] for a list" * ("," in number and rest[0] != "0")
            raise _refuse(
                node, f"{text} is ambiguous. Write {whole}{rest} or {float(f'{whole}.{rest}')}{pair}"
            )
        if kind == "int":
            return int(number, 0 if number.lstrip("+-")[:2] in ("0x", "0o", "0b") else 10)
        return float(re.sub(r"_|\.(?=inf|nan)", "", number).replace(",", "."))


_Loader.yaml_constructors = {
    **{
        tag: yaml.SafeLoader.yaml_constructors[tag]
        for tag in (None, *(_TAG + kind for kind in ("null", "str", "seq", "map")))
    },
    **{_TAG + kind: _Loader.construct_plain for kind in ("bool", "int", "float")},
}


def _is_one_number(left: Any, right: Any) -> bool:
    """Whether only a comma parts two runs of digits. Inside brackets, that comma ends a value."""
    return (
        left.end_mark.index + 1 == right.start_mark.index
        and left.tag == _TAG + "int"
        and isinstance(right, yaml.ScalarNode)
        and re.fullmatch(r"\d+([eE][-+]?\d+)?", right.value) is not None
    )


def _refuse_comma(left: Any, right: Any) -> yaml.YAMLError:
    return _refuse(
        left,
        f"{left.value},{right.value} is ambiguous inside brackets. Write {left.value}.{right.value} for one "
        "number, or put a space after the comma for two",
    )


def _check_sequence(node: Any) -> None:
    pairs = list(itertools.pairwise(node.value))
    tight = [_is_one_number(*pair) for pair in pairs]
    paired = len(tight) > 1 and tight == [True, False] * (len(tight) // 2) + [True]  # As in [0,5, 0,25].
    for (left, right), is_tight in zip(pairs, tight, strict=True):
        if is_tight and (paired or re.match(r"0\d", right.value)):
            raise _refuse_comma(left, right)


def _check_mapping(node: Any) -> None:
    for (_, left), (right, value) in itertools.pairwise(node.value):
        if value.value == "" and _is_one_number(left, right):
            raise _refuse_comma(left, right)
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise _refuse(key, f"it gives {key.value!r} twice")
            seen.add(key.value)


def _load(text: str) -> Any:
    """YAML forbids tabs. They are taken where every usual tab width that makes sense gives the same values."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        if "'\\t'" not in str(error.problem):
            raise
        readings, errors = [], []
        for width in (2, 4, 8):
            try:
                readings.append(yaml.load(text.expandtabs(width), _Loader))
            except yaml.MarkedYAMLError as other:
                errors.append(other)
        if not readings:
            raise errors[0] from None
        if any(repr(reading) != repr(readings[0]) for reading in readings):
            error.problem = "its meaning depends on the width of a tab. Indent with spaces only"
            raise
        return readings[0]


def parse(text: str, source: str) -> Any:
    # As pasted from a web page or a chat.
    cleaned = re.sub(r"^```\w*$|\u200b", "", text.replace("\N{NO-BREAK SPACE}", " "), flags=re.MULTILINE)
    try:
        return _load(cleaned)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark and "\n" in text.strip() else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        if mark and (typed := re.search(r"^ *([A-Za-z_]\w*)( *=|:(?=\S)) *(\S+)", cleaned, re.MULTILINE)):
            problem += f". Write '{typed[1]}: {typed[3]}', with a colon and a space"
        raise UsageError(f"{source}{where} is not valid YAML: {problem}.") from None


def setting_name(key: str) -> str:
    """``Learning-Rate`` is ``learning_rate``. In a dotted key, the arguments of the user's code stay as typed."""
    head, dot, rest = key.partition(".")
    head = re.sub(r"[-\s]+", "_", head.strip().lower())
    return head + dot + (rest if not rest or _is_the_users(head) else setting_name(rest))


def _is_the_users(name: str) -> bool:
    return name == "versions" or (name.endswith("_kwargs") and name not in _OUR_KWARGS)


def _as_settings(values: dict[Any, Any], source: Path) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for key, value in values.items():
        name = setting_name(str(key))
        if name in named:
            raise UsageError(f"{source} gives {name!r} twice, once as {key!r}.")
        named[name] = value
        if any(map(_is_the_users, name.split("."))):
            continue
        if isinstance(value, dict):
            named[name] = _as_settings(value, source)
        elif isinstance(value, str) and _kind(value) in ("int", "float") and not name.endswith("_key"):
            named[name] = parse(value, f"{source} ({name})")  # A number in quotes.
    return named


def read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise MissingFileError(f"There is no file {path}.")
    if path.stat().st_size > _MOST_BYTES:
        raise UsageError(f"{path} is over {_MOST_BYTES >> 20} MiB, the limit for a config file.")
    with open_text(path) as file:
        values = parse(file.read(), str(path))
    if not isinstance(values, (dict, type(None))):
        raise UsageError(f"{path} must hold settings, one on each line, as in 'gamma: 0.98'.")
    return _as_settings(values or {}, path)


def dump(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)
