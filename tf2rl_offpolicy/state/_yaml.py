"""Settings in YAML 1.2, which ruamel.yaml parses. They never run code, and their size is bounded.

Some unquoted values differ from the standard's. ``None`` is null, and ``yes``, ``no``, ``on`` and ``off`` are truth
values. Dates are text. What looks like a number but would be text, such as ``0,5``, is refused.
"""

from __future__ import annotations

import io
import itertools
import re
from pathlib import Path
from typing import Any, ClassVar

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from tf2rl_offpolicy._errors import MissingFileError, UsageError
from tf2rl_offpolicy.state._text import open_text

_MOST_BYTES = 1 << 20
_MOST_NODES = 20_000
_DEEPEST = 32

_TAG = "tag:yaml.org,2002:"
_OUR_KWARGS = ("policy_kwargs", "replay_buffer_kwargs")  # Other `_kwargs` go to the user's code.
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?\.inf")
_LOCAL_NUMBER = (
    r"[-+]?\d+,\d+([eE][-+]?\d+)?|[−–]\d*\.?\d+"  # A decimal comma, or a typographic minus.
    r"|[-+]?[1-9]\d{0,2}(([,'’ ]\d{3})+([.,]\d+)?|(\.\d{3})+(,\d+|\.\d{3}))|[1-9]\d\d?\.000"  # Thousands.
)
_DIGIT_PAIRS = re.compile(r"\[\s*[-+]?\d+,\d+(,\s+[-+]?\d+,\d+)+\s*\]")
# Patterns of unquoted values that are refused, each with its message.
_MISTAKES = {
    _LOCAL_NUMBER: "is ambiguous. Write a number as -1234.5, a list as [1, 234], and text in quotes",
    r"[“”„‘’‚«].*[“”‘’»]": "has curly quotes. Use straight ones",
    r"[\xa0\u200b].*|.*[\xa0\u200b]|.*:\xa0.*": "has a no-break or zero-width space. Use plain spaces",
}


def _refusal(node: Any, problem: str) -> YAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


class _Resolver(VersionedResolver):
    """Gives each unquoted value its type. ``dump`` quotes any text that would get another type here."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        if kind is not ScalarNode or not implicit[0]:
            return tag
        if any(re.fullmatch(pattern, value) for pattern in _MISTAKES):
            return Tag(suffix=_TAG + "mistake")
        if value == "None":
            return Tag(suffix=_TAG + "null")
        if value.lower() in ("true", "false", "yes", "no", "on", "off"):
            return Tag(suffix=_TAG + "bool")
        # Text that stored config.yaml files have unquoted: 2024-01-31, a lone =, and names such as 1__2 or 7_.
        if tag in (_TAG + "timestamp", _TAG + "value") or re.search(r"(?<!\d)_|_(?!\d)", value):
            return self.DEFAULT_SCALAR_TAG
        return tag


class _TextResolver(VersionedResolver):
    """Leaves each value as the text that it is, unless it is empty or null."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        return (
            tag
            if kind is not ScalarNode or tag in (_TAG + "null", _TAG + "merge")
            else self.DEFAULT_SCALAR_TAG
        )


class _Composer(Composer):
    """Builds the tree of nodes, and checks each node at once, so that a file over the limits stops early."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._count = 0
        self._keys: set[tuple[MappingNode, str]] = set()

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._count += 1
        if self._count > _MOST_NODES or self.depth >= _DEEPEST:
            raise YAMLError(f"it has over {_MOST_NODES:,} values or {_DEEPEST} levels")
        node = super().compose_node(parent, index)
        is_key, mark = isinstance(parent, MappingNode) and index is None, node.start_mark
        if node.tag == _TAG + "mistake":
            problem = next(text for pattern, text in _MISTAKES.items() if re.fullmatch(pattern, node.value))
            raise _refusal(node, f"{node.value!r} {problem}")
        # Inside brackets a comma ends a value, which would split the numbers in [0,05], {a: 0,5} and [0,5, 0,25].
        around = mark.buffer[max(mark.pointer - 2, 0) : mark.pointer + 2]
        if re.match(r"\d,\d" if is_key else r"\d,0\d", around) or _DIGIT_PAIRS.match(
            mark.buffer, mark.pointer
        ):
            raise _refusal(node, "a comma between digits is ambiguous. Write a point, or a space after it")
        if is_key and node.tag == _TAG + "bool":  # A key such as `on` is text.
            node.tag = _TAG + "str"
        if is_key and isinstance(node, ScalarNode):  # ruamel.yaml misses duplicates beside a merge key.
            if (parent, node.value) in self._keys:
                raise _refusal(node, f"it gives {node.value!r} twice")
            self._keys.add((parent, node.value))
        return node


class _Constructor(SafeConstructor):
    """Makes only the types of JSON, after it has checked the document with its aliases expanded."""

    yaml_constructors: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        tag: SafeConstructor.yaml_constructors[tag]
        for tag in (None, *(_TAG + kind for kind in ("null", "bool", "int", "float", "str", "seq", "map")))
    }

    def construct_document(self, node: Any) -> Any:
        waiting, count, characters = [(node, 1)], 0, 0
        while waiting:
            (each, depth), count = waiting.pop(), count + 1
            if isinstance(each, ScalarNode):
                characters += len(each.value)
            else:
                parts = itertools.chain(*each.value) if isinstance(each, MappingNode) else each.value
                waiting += [(part, depth + 1) for part in parts]
            if count + len(waiting) > _MOST_NODES or characters > _MOST_BYTES or depth > _DEEPEST:
                limits = f"{_MOST_NODES:,} values, {_MOST_BYTES >> 20} MiB or {_DEEPEST} levels"
                raise YAMLError(f"it expands to over {limits}")
        return super().construct_document(node)


class _Representer(SafeRepresenter):
    """Spells values so that both ruamel.yaml and YAML 1.1 parsers read them."""

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        if tag == _TAG + "float" and "." not in value:  # YAML 1.1 takes 1e-06 for text.
            value = value.replace("e", ".0e")
        if value.startswith(("?", ":")):
            # Inside brackets, ruamel.yaml takes these for the signs of a mapping.
            style = "'"
        return super().represent_scalar(tag, value, style, anchor)


def _processor(as_text: bool = False) -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _TextResolver if as_text else _Resolver
    yaml.Composer, yaml.Constructor, yaml.Representer = _Composer, _Constructor, _Representer
    return yaml


def parse(text: str, source: str, as_text: bool = False) -> Any:
    """The value of ``text``. ``source`` is its name in a message."""
    try:
        return _processor(as_text).load(text)
    except (YAMLError, ValueError, LookupError, TypeError) as error:  # Such as from `!!bool perhaps`.
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark and "\n" in text.strip() else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        if "'\\t'" in problem:
            problem += ". Replace its tabs with spaces"
        elif "\0" in text:
            problem += ". Save it as UTF-8"
        elif mark and (typed := re.search(r"^ *([A-Za-z_]\w*)( *=|:(?![ \n]))\s*(\S+)", text, re.MULTILINE)):
            problem += f". Write '{typed[1]}: {typed[3]}', with a colon and a plain space"
        raise UsageError(f"{source}{where} is not valid YAML: {problem}.") from None


def setting_name(key: str) -> str:
    """``Learning-Rate`` is ``learning_rate``. In a dotted key, the arguments of the user's code stay as typed."""
    head, dot, rest = key.partition(".")
    head = re.sub(r"[-\s]+", "_", head.strip().lower())
    return head + dot + (rest if not rest or _stays_as_typed(head) else setting_name(rest))


def _stays_as_typed(name: str) -> bool:
    """Whether the setting ``name`` holds versions or arguments for the user's code, and no further settings."""
    return name == "versions" or (name.endswith("_kwargs") and name not in _OUR_KWARGS)


def _as_settings(values: dict[Any, Any], source: Path, as_text: bool = False) -> dict[str, Any]:
    """``values`` with each key as a setting's name, and with numbers in quotes as numbers."""
    named: dict[str, Any] = {}
    for key, value in values.items():
        name = setting_name(str(key))
        if name in named:
            raise UsageError(f"{source} gives {name!r} twice, once as {key!r}.")
        named[name] = value
        if as_text or any(map(_stays_as_typed, name.split("."))):
            continue
        if isinstance(value, dict):
            named[name] = _as_settings(value, source)
        elif isinstance(value, str) and _NUMBER.fullmatch(value) and not name.endswith("_key"):
            named[name] = parse(value, f"{source} ({name})")
    return named


def read(path: Path, as_text: bool = False) -> dict[str, Any]:
    """The settings in a file, under their proper names. ``as_text`` is for values that are the user's own names."""
    if not path.is_file():
        raise MissingFileError(f"There is no file {path}.")
    if path.stat().st_size > _MOST_BYTES:
        raise UsageError(f"{path} is over {_MOST_BYTES >> 20} MiB, the limit for a config file.")
    with open_text(path) as file:
        values = parse(file.read(), str(path), as_text)
    if not isinstance(values, (dict, type(None))):
        raise UsageError(f"{path} must hold settings, one on each line, as in 'gamma: 0.98'.")
    return _as_settings(values or {}, path, as_text)


def dump(values: dict[str, Any]) -> str:
    """Text that ``parse`` reads back as ``values``, with the keys in their order."""
    yaml, text = _processor(), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(values, text)
    return text.getvalue()
