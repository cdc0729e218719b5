"""Reads YAML, and so JSON too, as lists, dicts and text.

Scalars stay text until a model says what they are, so `name: 007` and `name: no` mean what they
say.
"""

import io
import re
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, ReusedAnchorWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from sharing_server.errors import ConfigError

KeyPath = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

# YAML allows spaces on these lines, but ruamel takes them for the block's indentation.
_BLANK_START_OF_BLOCK = re.compile(rb"[|>][+-]?\r?\n(?: *\r?\n)+")

warnings.filterwarnings("error", category=ReusedAnchorWarning)  # Either could be meant.


def parse_yaml(content: bytes, path: Path) -> tuple[Any, dict[KeyPath, int]]:
    """Parses YAML, and gives its values and the line that each is on."""
    lines: dict[KeyPath, int] = {(): 1}
    try:
        yaml = YAML(typ="safe", pure=True)
        yaml.version = (1, 1)
        root = yaml.compose(_BLANK_START_OF_BLOCK.sub(lambda m: m[0].replace(b" ", b""), content))
        return _plain(root, (), lines) if root else {}, lines
    except RecursionError:
        raise ConfigError(f"{path}: an anchor refers to itself") from None
    except ReusedAnchorWarning:
        raise ConfigError(f"{path}: two anchors have the same name; rename one") from None
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = f"{error.problem or error.context}{_hint_at_no_break_space(content)}"
        raise ConfigError(f"{path}:{line}: cannot be read: {cause}") from None
    except ReaderError as error:
        raise ConfigError(f"{path}: {error.reason}; save the file as UTF-8") from None


def yaml_text(values: Any) -> str:
    text, yaml = io.StringIO(), YAML()
    yaml.width = 1 << 30  # Folding can change the spaces in a long text.
    yaml.dump(values, text)
    return text.getvalue()


def _hint_at_no_break_space(content: bytes) -> str:
    """Gives a hint for an error if the content has a no-break space.

    Text pasted from a web page often has these. They look like spaces, but YAML differs.
    """
    before, found, _ = content.partition("\N{NO-BREAK SPACE}".encode())
    line = before.count(b"\n") + 1
    return f"; line {line} has a no-break space, which is no space to YAML" if found else ""


def _plain(node: Node, place: KeyPath, lines: dict[KeyPath, int]) -> Any:
    """Turns nodes into lists, dicts and text, noting the line of each."""
    if isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            lines[(*place, index)] = item.start_mark.line + 1
        return [_plain(item, (*place, index), lines) for index, item in enumerate(node.value)]
    if isinstance(node, MappingNode):
        members = _members(node)
        for name, (key, _) in members.items():
            lines[(*place, name)] = key.start_mark.line + 1
        return {name: _plain(value, (*place, name), lines) for name, (_, value) in members.items()}
    return None if str(node.tag).endswith(":null") else node.value


def _members(node: Node) -> dict[str, tuple[Node, Node]]:
    """Gives each key and value of a mapping. Its own override those merged in with "<<"."""
    if not isinstance(node, MappingNode):
        raise _error(node, 'only "key: value" pairs can be merged in')
    own: dict[str, tuple[Node, Node]] = {}
    merged: dict[str, tuple[Node, Node]] = {}
    for key, value in node.value:
        if not isinstance(key, ScalarNode):
            raise _error(key, "a key must be text")
        if key.value in own:
            raise _error(key, f'the key "{key.value}" appears twice; remove one')
        own[key.value] = key, value
    if "<<" in own and str(own["<<"][0].tag).endswith(":merge"):
        _, value = own.pop("<<")
        sources = value.value if isinstance(value, SequenceNode) else [value]
        for source in reversed(sources):
            merged |= _members(source)
    return merged | own


def _error(node: Node, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
