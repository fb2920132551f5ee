"""YAML as people write it. It never runs code, and its size is bounded before it is expanded."""

from __future__ import annotations

import codecs
import re
from pathlib import Path
from typing import Any

import yaml

from tf2rl_offpolicy._errors import MissingFileError, UsageError

_MOST_BYTES = 1 << 20
_MOST_NODES = 100_000
_DEEPEST = 32


class _Loader(yaml.SafeLoader):
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise yaml.YAMLError(f"it is nested over {_DEEPEST} levels deep")
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_document(self, node: Any) -> Any:
        waiting, seen = [node], 0
        while waiting:  # An alias counts each time that it is used.
            each, seen = waiting.pop(), seen + 1
            if seen + len(waiting) > _MOST_NODES:
                raise yaml.YAMLError(f"it expands to over {_MOST_NODES:,} values")
            if isinstance(each, yaml.SequenceNode):
                waiting += each.value
            elif isinstance(each, yaml.MappingNode):
                keys = [key.value for key, _ in each.value if isinstance(key, yaml.ScalarNode)]
                if len(set(keys)) < len(keys):
                    raise yaml.YAMLError(f"it gives {max(set(keys), key=keys.count)!r} twice")
                waiting += [part for pair in each.value for part in pair]
        return super().construct_document(node)


# YAML 1.1 takes 1e-3 and None for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("^None$"), ["N"])


def parse(text: str, source: str) -> Any:
    try:
        return yaml.load(text.replace("\N{NO-BREAK SPACE}", " "), _Loader)  # As pasted from a web page.
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark and "\n" in text.strip() else ""
        raise UsageError(
            f"{source}{where} is not valid YAML: {getattr(error, 'problem', None) or error}."
        ) from None


def read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise MissingFileError(f"There is no file {path}.")
    if path.stat().st_size > _MOST_BYTES:
        raise UsageError(f"{path} is over {_MOST_BYTES >> 20} MiB, the limit for a config file.")
    raw = path.read_bytes()
    try:
        text = raw.decode(
            "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        )
    except UnicodeDecodeError:
        raise UsageError(f"{path} is neither UTF-8 nor UTF-16. Save it as UTF-8.") from None
    values = parse(text, str(path))
    if not isinstance(values, (dict, type(None))):
        raise UsageError(f"{path} must hold settings, one on each line, as in 'gamma: 0.98'.")
    return values or {}


def dump(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)
