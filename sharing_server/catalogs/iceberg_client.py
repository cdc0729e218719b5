"""Asks any of PyIceberg's catalogs where a table's metadata is, and for nothing more.

PyIceberg would go on to read and parse that metadata. It is stopped short of this, so that the
server reads it only where it is allowed to, only once, and with types that PyIceberg lacks.

All of this blocks. It is imported only when an Iceberg catalog is first used.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import orjson
import requests
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.io import FileIO

_TIMEOUT_SECONDS = 10
_TABLE_ROUTE = re.compile(r".*/namespaces/[^/]+/tables/[^/?]+(\?.*)?")

ABSENT = (exceptions.NoSuchTableError, exceptions.NoSuchPropertyException)
"""The errors for a name that is not of an Iceberg table."""
REFUSALS = (
    *ABSENT,
    exceptions.NoSuchNamespaceError,
    exceptions.BadRequestError,
    exceptions.UnauthorizedError,
    exceptions.ForbiddenError,
    exceptions.OAuthError,
    exceptions.NotInstalledError,
    ImportError,
)
"""The errors that will not pass by themselves."""


@dataclass(frozen=True)
class TablePointer:
    """What a catalog says of a table."""

    metadata_location: str
    metadata: Mapping[str, Any] | None = None
    """The table's metadata, if the catalog has sent it."""
    config: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The properties that the catalog has sent for the table's storage, with any credentials."""


class _Found(BaseException):  # Not an Exception, so that no catalog takes it for a failure.
    def __init__(self, pointer: TablePointer) -> None:
        self.pointer = pointer


class PointerIO(FileIO):
    """A `FileIO` that reports the first file it is asked for, and can write nothing."""

    def new_input(self, location: str) -> NoReturn:
        raise _Found(TablePointer(location))

    def new_output(self, location: str) -> NoReturn:
        raise PermissionError("nothing is written into a source")

    def delete(self, location: Any) -> NoReturn:
        raise PermissionError("nothing is deleted from a source")


class _PointerRestCatalog(RestCatalog):
    """The REST catalog, with a time limit, and reporting a table as soon as it has arrived."""

    def _create_session(self) -> requests.Session:
        session = super()._create_session()
        session.request = partial(session.request, timeout=_TIMEOUT_SECONDS)  # type: ignore[method-assign]
        session.hooks["response"].append(_report_table)
        return session


def _report_table(response: requests.Response, **_: object) -> None:
    if response.status_code == 200 and _TABLE_ROUTE.fullmatch(response.url):
        reply = orjson.loads(response.content)
        metadata, config = reply["metadata"], dict(reply.get("config") or {})
        offers = reply.get("storage-credentials") or ()
        fitting = (o for o in offers if f"{metadata['location']}/".startswith(o["prefix"]))
        if offer := max(fitting, key=lambda offer: len(offer["prefix"]), default=None):
            config |= offer["config"]
        raise _Found(TablePointer(reply.get("metadata-location") or "", metadata, config))


def connect(name: str, properties: Mapping[str, Any]) -> Catalog:
    """Opens a catalog. A property `name` is the one that a SQL catalog's rows have."""
    own = {**properties, "py-io-impl": f"{__name__}.{PointerIO.__name__}"}
    name = own.pop("name", name)
    is_web = "py-catalog-impl" not in own and str(own.get("uri")).startswith("http")
    if str(own.get("type", "rest" if is_web else "")).lower() == "rest":
        return _PointerRestCatalog(name, **own)
    return load_catalog(name, **own | {"init_catalog_tables": "false"})


def pointer_of(catalog: Catalog, table: str) -> TablePointer:
    try:
        return TablePointer(catalog.load_table(table).metadata_location)
    except _Found as found:
        return found.pointer
