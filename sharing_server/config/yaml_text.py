"""Reads YAML, and so JSON too, as lists, dicts and text.

Scalars stay text until a model says what they are, so `name: 007` and `name: no` mean what they
say.
"""

from pathlib import Path
from typing import Any

import yaml

from sharing_server.errors import ConfigError

Place = tuple[str | int, ...]


def parse_yaml(content: bytes, path: Path) -> tuple[Any, dict[Place, int]]:
    """The values, and the line that each is on."""
    lines: dict[Place, int] = {(): 1}
    try:
        root = yaml.compose(content, yaml.SafeLoader)
        return _plain(root, (), lines) if root else {}, lines
    except RecursionError:
        raise ConfigError(f"{path}: an anchor refers to itself") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path}:{line}: cannot be read: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path}: {error.reason}; save the file as UTF-8") from None


def _plain(node: yaml.Node, place: Place, lines: dict[Place, int]) -> Any:
    """Turns nodes into lists, dicts and text, noting the line of each."""
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            lines[(*place, index)] = item.start_mark.line + 1
        return [_plain(item, (*place, index), lines) for index, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        _refuse_repeated_keys(node)
        yaml.constructor.SafeConstructor().flatten_mapping(node)
        # A key of its own overrides one merged in with "<<".
        node.value = list({key.value: (key, value) for key, value in node.value}.values())
        for key, _ in node.value:
            lines[(*place, key.value)] = key.start_mark.line + 1
        return {key.value: _plain(value, (*place, key.value), lines) for key, value in node.value}
    return None if node.tag.endswith(":null") else node.value


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen: set[str] = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="a key must be text", problem_mark=key.start_mark)
        if key.value in seen:
            message = f'the key "{key.value}" appears twice; remove one'
            raise yaml.MarkedYAMLError(problem=message, problem_mark=key.start_mark)
        seen.add(key.value)
