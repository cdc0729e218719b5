"""Says whether a file or the database defines a share or a recipient."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from sharing_server.config.files import ConfigFiles
from sharing_server.database.revision import Revision
from sharing_server.errors import Conflict

DefinedIn = Literal["file", "database"]


@dataclass(frozen=True)
class Definitions:
    """The files and the revision that define shares and recipients.

    Names are in lower case. Where both have one, the database's stays in force.
    """

    files: ConfigFiles
    revision: Revision

    def file_of_share(self, name: str) -> str | None:
        if name in self.revision.shares or name not in self._configured_shares:
            return None
        return self._config

    def file_of_recipient(self, name: str) -> str | None:
        path = self.files.recipient_paths.get(name)
        return str(path) if path and name not in self.revision.recipients else None

    def require_editable_share(self, name: str) -> None:
        _require_no_file("share", name, self.file_of_share(name))

    def require_editable_recipient(self, name: str) -> None:
        _require_no_file("recipient", name, self.file_of_recipient(name))

    def require_no_namesake(self, kind: Literal["share", "recipient"], name: str) -> None:
        """Refuses to delete the database's share or recipient if a file has one of that name.

        That would put the file's in force, with what was revoked since.
        """
        path = self.files.recipient_paths.get(name)
        is_in_a_file = bool(path) if kind == "recipient" else name in self._configured_shares
        if is_in_a_file:
            file = str(path) if kind == "recipient" else self._config
            raise Conflict(f'The {kind} "{name}" is also defined in {file}. Remove it there first.')

    def clashes(self) -> Iterator[str]:
        """Yields a warning for each name that both a file and the database define."""
        for name in sorted(self._configured_shares):
            if name in self.revision.shares:
                yield _clash("share", name, self._config)
        for name, path in self.files.recipient_paths.items():
            if name in self.revision.recipients:
                yield _clash("recipient", name, str(path))

    @cached_property
    def _configured_shares(self) -> set[str]:
        return {share.name.lower() for share in self.files.settings.shares}

    @property
    def _config(self) -> str:
        return str(self.files.path or "the command line")


def _require_no_file(kind: str, name: str, file: str | None) -> None:
    if file:
        raise Conflict(
            f'The {kind} "{name}" is defined in {file}, so the database can neither change it nor '
            "have one of that name. Edit the file, or move it with `sharing-server import`."
        )


def _clash(kind: str, name: str, file: str) -> str:
    return (
        f'The {kind} "{name}" is defined both in {file} and in the database. '
        "The database's is in force; remove the file's, or rename it."
    )
