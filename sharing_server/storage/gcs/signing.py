"""Signed Google Cloud Storage GET URLs (version 4), which take an RSA signature each."""

from collections.abc import Callable, Hashable
from hashlib import sha256

import pyarrow as pa

from sharing_server import threads
from sharing_server.storage.sigv4 import PresignedGet
from sharing_server.text_columns import as_bytes


class GcsSigner:
    """Signs the URLs of objects under one prefix."""

    is_quick = False

    def __init__(
        self, prefix: str, email: str, sign: Callable[[bytes], bytes], signed_at: int, seconds: int
    ) -> None:
        self._request = PresignedGet(
            prefix,
            vendor="Goog",
            algorithm="GOOG4-RSA-SHA256",
            signer=email,
            service="auto/storage/goog4_request",
            signed_at=signed_at,
            seconds=seconds,
        )
        self._sign = sign
        self.prefix = prefix
        self.query = self._request.query
        self.expires_ms = self._request.expires_ms
        self.reuse_key: Hashable = (prefix, self.query)

    def signatures(self, paths: pa.Array) -> pa.Array:
        return pa.array(threads.SIGNING.map(self._signature, [*as_bytes(paths)]), pa.string())

    def _signature(self, path: bytes) -> str:
        request = self._request
        digest = sha256(request.before_path + path + request.after_path).hexdigest()
        return self._sign(request.heading + digest.encode()).hex()
