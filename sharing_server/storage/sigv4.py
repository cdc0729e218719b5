"""Presigned S3 GET URLs (AWS Signature Version 4), a batch at a time.

Only the path differs from one URL to the next, so the keyed and constant parts are hashed once.
"""

import hmac
from binascii import hexlify
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from urllib.parse import quote, urlencode, urlsplit

import pyarrow as pa

from sharing_server.text_columns import as_bytes

_LONGEST_LIFETIME_SECONDS = 7 * 24 * 3600
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


@dataclass(frozen=True)
class AwsKeys:
    """AWS credentials, and when they end if they do."""

    access_key_id: str
    secret_access_key: str = field(repr=False)
    token: str | None = field(default=None, repr=False)
    expires: datetime | None = None


class PresignedGet:
    """The text around a path in what is signed. Google's scheme is AWS's under other names."""

    def __init__(
        self,
        prefix: str,
        vendor: str,
        algorithm: str,
        signer: str,
        service: str,
        signed_at: int,
        seconds: int,
        token: str | None = None,
        *,
        requester_pays: bool = False,
    ) -> None:
        seconds = min(seconds, _LONGEST_LIFETIME_SECONDS)
        stamp = f"{datetime.fromtimestamp(signed_at, UTC):%Y%m%dT%H%M%SZ}"
        self.scope = f"{stamp[:8]}/{service}"
        fields = {
            "Algorithm": algorithm,
            "Credential": f"{signer}/{self.scope}",
            "Date": stamp,
            "Expires": seconds,
            **({"Security-Token": token} if token else {}),
            "SignedHeaders": "host",
        }
        query = urlencode({f"X-{vendor}-{k}": v for k, v in fields.items()}, quote_via=quote)
        if requester_pays:  # In lower case, so it sorts last. Recipients can send no header.
            query += "&x-amz-request-payer=requester"
        self.query = f"?{query}&X-{vendor}-Signature="
        self.expires_ms = (signed_at + seconds) * 1000

        url = urlsplit(prefix)
        host = url.netloc.lower().removesuffix(_DEFAULT_PORTS[url.scheme])
        self.heading = f"{algorithm}\n{stamp}\n{self.scope}\n".encode()
        self.before_path = f"GET\n{url.path}".encode()
        self.after_path = f"\n{query}\nhost:{host}\n\nhost\nUNSIGNED-PAYLOAD".encode()


class S3Signer:
    """Signs the URLs of objects under one prefix."""

    is_quick = True

    def __init__(
        self,
        prefix: str,
        region: str,
        keys: AwsKeys,
        signed_at: int,
        seconds: int,
        *,
        requester_pays: bool = False,
    ) -> None:
        if keys.expires:  # Some clients go by what the URL says of its own end.
            seconds = max(1, min(seconds, int(keys.expires.timestamp()) - signed_at))
        service = f"{region}/s3/aws4_request"
        request = self._request = PresignedGet(
            prefix,
            vendor="Amz",
            algorithm="AWS4-HMAC-SHA256",
            signer=keys.access_key_id,
            service=service,
            signed_at=signed_at,
            seconds=seconds,
            token=keys.token,
            requester_pays=requester_pays,
        )
        self.prefix = prefix
        self.query = request.query
        self.expires_ms = request.expires_ms

        key = f"AWS4{keys.secret_access_key}".encode()
        for part in request.scope.split("/"):
            key = hmac.digest(key, part.encode(), "sha256")
        self.reuse_key: Hashable = (prefix, self.query, key)
        # HMAC's two halves (RFC 2104), kept apart because copying them beats copying an hmac.
        block = key.ljust(64, b"\0")
        self._inner = sha256(bytes(byte ^ 0x36 for byte in block) + request.heading)
        self._outer = sha256(bytes(byte ^ 0x5C for byte in block))

    def signatures(self, paths: pa.Array) -> pa.Array:
        before, after = self._request.before_path, self._request.after_path
        new_inner, new_outer = self._inner.copy, self._outer.copy
        signatures = []
        for path in as_bytes(paths):
            inner, outer = new_inner(), new_outer()
            inner.update(hexlify(sha256(before + path + after).digest()))
            outer.update(inner.digest())
            signatures.append(outer.hexdigest())
        return pa.array(signatures, pa.string())
