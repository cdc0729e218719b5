"""Writes YAML files that people also edit, keeping their comments, order and quotes."""

import io
import json
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.resolver import VersionedResolver

from sharing_server.atomic_files import write_atomically

_Keys = MutableMapping[str, Any]


def create_yaml_file(path: Path, keys: _Keys) -> None:
    _write(path, _as_text(keys))


def edit_yaml_file(path: Path, before: _Keys, after: _Keys) -> None:
    """Changes those keys of a file that differ between two forms of its content."""
    document = _yaml().load(path.read_bytes())
    _change_keys(document, before, after)
    _write(path.resolve(), document)


def _write(path: Path, document: _Keys) -> None:
    text = io.StringIO()
    _yaml().dump(document, text)
    write_atomically(path, text.getvalue(), mode=0o644)


def _change_keys(written: _Keys, before: _Keys, after: _Keys) -> None:
    for key in before.keys() - after.keys():
        written.pop(key, None)
    for key, value in after.items():
        if key == "tokens" and before.get(key):
            written[key] = _changed_tokens(written[key], before[key], value)
        elif before.get(key) != value:
            written[key] = _as_text(value)


def _changed_tokens(written: list[_Keys], before: list[_Keys], after: list[_Keys]) -> Any:
    if before == after:
        return written
    earlier = {old["sha256"]: (entry, old) for entry, old in zip(written, before, strict=True)}
    tokens = []
    for token in after:
        entry, old = earlier.get(token["sha256"], ({}, {}))
        _change_keys(entry, old, token)
        tokens.append(entry)
    return tokens


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_as_text, value)]
    return value if isinstance(value, str) else json.dumps(value)


class _ScalarsAreText(VersionedResolver):
    """Keeps every scalar as text. As a number, the tenant +4915 would be saved as 4915."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        is_typed = str(tag).endswith((":int", ":float", ":bool", ":timestamp", ":value"))
        return self.DEFAULT_SCALAR_TAG if is_typed else tag


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Resolver = _ScalarsAreText
    yaml.preserve_quotes, yaml.width = True, 200
    return yaml
