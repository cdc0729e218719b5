"""Changes recipient files: atomically, one command at a time, and keeping their comments."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from sharing_server.config.document import Document, read_document
from sharing_server.config.recipients import RecipientSettings, recipient_files, recipient_name
from sharing_server.config.yaml_editing import create_yaml_file, edit_yaml_file
from sharing_server.errors import ConfigError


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
            create_yaml_file(self.directory / f"{recipient_name(name)}.yaml", after)
        else:
            edit_yaml_file(self.path(name), before, after)

    def remove(self, name: str) -> None:
        self.path(name).unlink()
        while leftover := self.paths().get(name.lower()):  # The same name in another case.
            leftover.unlink()
