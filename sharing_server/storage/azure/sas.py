"""Shared access signatures for Azure Storage, under an account key or a user delegation key."""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import quote, unquote_to_bytes, urlencode

import pyarrow as pa

SERVICE_VERSION = "2024-08-04"

# The lines that are signed after the resource, by their names in the query.
_OVERRIDES = ("rscc", "rscd", "rsce", "rscl", "rsct")
_TAIL = ("sip", "spr", "sv", "sr", "snapshot", "ses", *_OVERRIDES)
_DELEGATION = ("skoid", "sktid", "skt", "ske", "sks", "skv", "saoid", "suoid", "scid")


@dataclass(frozen=True)
class AzureKey:
    """An account key or a user delegation key."""

    value: str = field(repr=False)
    delegation: Mapping[str, str] = field(default_factory=dict)
    """The fields by which a signature names a user delegation key. Empty for an account key."""

    @property
    def expires(self) -> datetime | None:
        return datetime.fromisoformat(self.delegation["ske"]) if self.delegation else None


class Sas:
    """The right to do some things with a blob or a folder, until a moment."""

    def __init__(self, key: AzureKey, permissions: str, kind: str, until: int) -> None:
        self.expires = datetime.fromtimestamp(until, UTC)
        self.expires = min(self.expires, key.expires or self.expires)
        fields = {
            "sv": SERVICE_VERSION,
            "sr": kind,
            "sp": permissions,
            "se": f"{self.expires:%Y-%m-%dT%H:%M:%SZ}",
            **key.delegation,
        }
        self.query = urlencode(fields, quote_via=quote)
        rest = (*(_DELEGATION if key.delegation else ("si",)), *_TAIL)
        self._before = f"{permissions}\n\n{fields['se']}\n/blob/".encode()
        self._after = "".join(f"\n{fields.get(name, '')}" for name in rest).encode()
        self._key = b64decode(key.value)

    def signature(self, resource: bytes) -> str:
        """Signs a resource, which is `account/container/path` and not percent-encoded."""
        digest = hmac.digest(self._key, self._before + resource + self._after, "sha256")
        return b64encode(digest).decode().replace("+", "%2B").replace("=", "%3D")


class AzureSigner:
    """Signs the URLs of blobs under one prefix."""

    is_quick = True

    def __init__(self, prefix: str, resource: str, key: AzureKey, until: int) -> None:
        self._sas, self._resource = Sas(key, "r", "b", until), resource.encode()
        self.prefix = prefix
        self.query = f"?{self._sas.query}&sig="
        self.expires_ms = int(self._sas.expires.timestamp() * 1000)
        self.reuse_key: Hashable = (resource, self.query, key.value)

    def signatures(self, paths: pa.Array) -> pa.Array:
        sign, folder = self._sas.signature, self._resource
        return pa.array([sign(folder + unquote_to_bytes(p)) for p in paths.tolist()], pa.string())
