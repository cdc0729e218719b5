"""Changes recipient files: atomically, one command at a time, and keeping their comments."""

import io
import json
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from ruamel.yaml import YAML
from ruamel.yaml.resolver import VersionedResolver

from sharing_server.atomic_files import write_atomically
from sharing_server.config.document import read_document
from sharing_server.config.recipients import RecipientSettings, recipient_files, recipient_name
from sharing_server.errors import ConfigError

Document = MutableMapping[str, Any]


class RecipientStore:
    """The folder of recipient files."""

    def __init__(self, folder: Path) -> None:
        self.directory = folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / ".lock"):
            yield

    def paths(self) -> dict[str, Path]:
        return {path.stem.lower(): path for path in recipient_files(self.directory)}

    def path(self, name: str) -> Path:
        path = self.paths().get(recipient_name(name))
        if path is None:
            raise ConfigError(f'there is no recipient "{name}" in {self.directory}')
        return path

    def read(self, name: str) -> RecipientSettings:
        return read_document(self.path(name), RecipientSettings)

    def require_absent(self, name: str) -> None:
        if recipient_name(name) in self.paths():
            raise ConfigError(f'the recipient "{name}" exists already; use grant or rotate')

    def save(self, name: str, before: Document | None, after: Document | None) -> None:
        """Makes or deletes a file, or changes those of its keys that differ."""
        if after is None:
            self.remove(name)
        elif before is None:
            self._write(self.directory / f"{recipient_name(name)}.yaml", _as_text(after))
        else:
            path = self.path(name)
            document = _yaml().load(path.read_bytes())
            _change_keys(document, before, after)
            self._write(path.resolve(), document)

    def remove(self, name: str) -> None:
        self.path(name).unlink()
        while leftover := self.paths().get(name.lower()):  # The same name in another case.
            leftover.unlink()

    def _write(self, path: Path, document: Document) -> None:
        text = io.StringIO()
        _yaml().dump(document, text)
        write_atomically(path, text.getvalue(), mode=0o644)


def _change_keys(written: Document, before: Document, after: Document) -> None:
    for key in before.keys() - after.keys():
        written.pop(key, None)
    for key, value in after.items():
        if key == "tokens" and before.get(key):
            written[key] = _changed_tokens(written[key], before[key], value)
        elif before.get(key) != value:
            written[key] = _as_text(value)


def _changed_tokens(written: list[Document], before: list[Document], after: list[Document]) -> Any:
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
