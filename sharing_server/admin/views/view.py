"""What shares, schemas, tables and recipients have in common as they are shown."""

from dataclasses import dataclass, fields
from typing import ClassVar

from pydantic.alias_generators import to_camel

from sharing_server.admin.definitions import DefinedIn
from sharing_server.config.document import Document, Section
from sharing_server.errors import ConfigError


@dataclass(frozen=True)
class View:
    """An object's own keys, and beside them some that are only ever read."""

    model: ClassVar[type[Section]]
    """The model that validates the object's own keys."""

    settings: Document
    name: str
    source: DefinedIn
    file: str | None
    """The file that defines it, and the only place where it can then be changed."""
    etag: str


def source_of(file: str | None) -> DefinedIn:
    return "file" if file else "database"


def read_only_keys(view: type[View]) -> set[str]:
    """Gives a view's keys that cannot be written, and those that the reply to a write adds."""
    keys = {to_camel(field.name) for field in fields(view)} - {"settings", "name"}
    return keys | {"consequences", "warnings"}


def editable_keys(values: Document, view: type[View], name: str) -> Document:
    """Gives an object's name and keys, less read-only ones, so that a reply can be sent back."""
    sent = values.get("name")
    if sent is not None and str(sent).lower() != name.lower():
        raise ConfigError(f'name: "{sent}" is not "{name}", which the URL has', at=["name"])
    ignored = read_only_keys(view)
    kept = {key: value for key, value in values.items() if key not in ignored}
    return kept | {"name": name if sent is None else sent}
