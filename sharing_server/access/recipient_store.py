"""Changes recipient files: atomically, one command at a time, and keeping their comments."""

import io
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
        self._folder = folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / ".lock"):
            yield

    def paths(self) -> dict[str, Path]:
        return {path.stem.lower(): path for path in recipient_files(self._folder)}

    def path(self, name: str) -> Path:
        path = self.paths().get(recipient_name(name))
        if path is None:
            raise ConfigError(f'there is no recipient "{name}" in {self._folder}')
        return path

    def read(self, name: str) -> RecipientSettings:
        return read_document(self.path(name), RecipientSettings)

    def require_absent(self, name: str) -> None:
        if recipient_name(name) in self.paths():
            raise ConfigError(f'the recipient "{name}" exists already; use grant or rotate')

    def create(self, name: str, document: Document) -> None:
        self._write(self._folder / f"{recipient_name(name)}.yaml", document)

    @contextmanager
    def editing(self, name: str) -> Iterator[Document]:
        path = self.path(name)
        document: Document = _yaml().load(path.read_bytes())
        yield document
        self._write(path.resolve(), document)

    def remove(self, name: str) -> None:
        self.path(name).unlink()
        while leftover := self.paths().get(name.lower()):  # The same name in another case.
            leftover.unlink()

    def _write(self, path: Path, document: Document) -> None:
        text = io.StringIO()
        _yaml().dump(document, text)
        write_atomically(path, text.getvalue(), mode=0o644)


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
