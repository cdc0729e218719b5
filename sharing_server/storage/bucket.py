"""What each cloud has to provide. Everything here may block."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

from obstore.store import ObjectStore

from sharing_server.errors import BrokenTable, Unavailable
from sharing_server.storage.folder import DirectoryKeys, UrlSigner

RENEWAL_MARGIN = timedelta(minutes=30)
"""The life that a credential has left when it is renewed, as the URLs it signed end with it."""

PATIENCE: dict[str, Any] = {
    "client_options": {
        "allow_http": True,
        "read_timeout": timedelta(seconds=20),
        "timeout": timedelta(minutes=10),
    },
    # obstore would retry for three minutes, long after the client has given up.
    "retry_config": {"max_retries": 3, "retry_timeout": timedelta(seconds=15)},
}


@dataclass(frozen=True)
class VendedCredentials:
    """Credentials that a catalog has vended, under the names of the Unity Catalog Delta API."""

    values: Mapping[str, str] = field(repr=False)
    expires: datetime | None


class Bucket(Protocol):
    """The credentials and addresses of one bucket or container."""

    def new_store(self) -> ObjectStore:
        """Makes an obstore client for the bucket.

        The bucket must not keep it: it calls back for credentials, and a cycle through it could
        never be collected.
        """

    def signer(self, prefix: str, signed_at: int, lifetime_seconds: int) -> UrlSigner | None:
        """Gives a signer for a prefix. None if the credentials cannot sign for one file alone."""

    def directory_keys(self, path: str, seconds: int) -> DirectoryKeys:
        """Gives credentials that read one folder, and can do nothing else."""

    def signed_get(self, path: str, *, as_listing: bool) -> tuple[str, dict[str, str]]:
        """Gives the URL and headers of the server's own GET of an object or a prefix's listing."""


def ask_again_by(expires: datetime | None) -> datetime | None:
    """Gives the expiry to tell obstore, which would otherwise miss an early renewal."""
    if expires is None:
        return None
    return min(expires, datetime.now(UTC) + timedelta(minutes=10))


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    """Turns a failed import into an error that names the package's extra to install."""
    try:
        yield
    except ImportError as error:
        raise no_credentials(f"{error}; install sharing-server[{name}]") from None


def is_refusal(status: int) -> bool:
    """Whether a service's HTTP status says that asking again will not help."""
    return 400 <= status < 500 and status not in (408, 429)


def no_credentials(detail: str) -> BrokenTable:
    """Gives the error for a store that the server has no credentials for."""
    return BrokenTable(
        "The server has no credentials for this table's storage. The provider must add them.",
        detail=detail,
    )


def refused(detail: str) -> BrokenTable:
    """Gives the error for a store that has refused the server."""
    return BrokenTable(
        "The table's storage refused the server. "
        "The provider must check its location and credentials.",
        detail=detail,
    )


def unreachable(error: Exception) -> Unavailable:
    """Gives the error for a failure to sign in that may pass."""
    return Unavailable("The server could not sign in to its storage. Try again.", detail=str(error))
