"""Presigned S3 GET URLs (AWS Signature Version 4), a batch at a time.

Only the path differs from one URL to the next, so the keyed and constant parts are hashed once.
"""

import hmac
from binascii import hexlify
from collections.abc import Hashable
from datetime import UTC, datetime
from hashlib import sha256
from urllib.parse import quote, urlencode, urlsplit

import pyarrow as pa

from sharing_server.storage.aws import AwsKeys

_LONGEST_LIFETIME_SECONDS = 7 * 24 * 3600
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class S3Signer:
    def __init__(
        self, prefix: str, region: str, keys: AwsKeys, signed_at: int, lifetime_seconds: int
    ) -> None:
        lifetime_seconds = min(lifetime_seconds, _LONGEST_LIFETIME_SECONDS)
        stamp = f"{datetime.fromtimestamp(signed_at, UTC):%Y%m%dT%H%M%SZ}"
        scope = f"{stamp[:8]}/{region}/s3/aws4_request"
        parameters = {
            "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
            "X-Amz-Credential": f"{keys.access_key_id}/{scope}",
            "X-Amz-Date": stamp,
            "X-Amz-Expires": lifetime_seconds,
            **({"X-Amz-Security-Token": keys.token} if keys.token else {}),
            "X-Amz-SignedHeaders": "host",
        }
        query = urlencode(parameters, quote_via=quote)

        self.prefix = prefix
        self.query = f"?{query}&X-Amz-Signature="
        self.expires_ms = (signed_at + lifetime_seconds) * 1000
        if keys.expires:
            self.expires_ms = min(self.expires_ms, int(keys.expires.timestamp() * 1000))

        url = urlsplit(prefix)
        host = url.netloc.lower().removesuffix(_DEFAULT_PORTS[url.scheme])
        self._before_path = f"GET\n{url.path}".encode()
        self._after_path = f"\n{query}\nhost:{host}\n\nhost\nUNSIGNED-PAYLOAD".encode()

        self._key = f"AWS4{keys.secret_access_key}".encode()
        for part in scope.split("/"):
            self._key = hmac.digest(self._key, part.encode(), "sha256")
        # HMAC's two halves (RFC 2104), kept apart because copying them beats copying an hmac.
        block = self._key.ljust(64, b"\0")
        self._inner = sha256(bytes(byte ^ 0x36 for byte in block))
        self._inner.update(f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n".encode())
        self._outer = sha256(bytes(byte ^ 0x5C for byte in block))

    @property
    def reuse_key(self) -> Hashable:
        return (self.prefix, self.query, self._key)

    def signatures(self, paths: pa.Array) -> pa.Array:
        before, after = self._before_path, self._after_path
        new_inner, new_outer = self._inner.copy, self._outer.copy
        signatures = []
        for path in paths.cast(pa.binary()).to_pylist():
            inner, outer = new_inner(), new_outer()
            inner.update(hexlify(sha256(before + path + after).digest()))
            outer.update(inner.digest())
            signatures.append(outer.hexdigest())
        return pa.array(signatures, pa.string())
