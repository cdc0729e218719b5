"""Checks AWS signatures, in the Authorization header or in a presigned URL's query."""

import hmac
import re
import time
from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import Self
from urllib.parse import quote, unquote_to_bytes

from multidict import MultiMapping

from sharing_server.doors.s3.faults import BadSignature

_ALGORITHM = "AWS4-HMAC-SHA256"
_HEADER = re.compile(
    rf"{_ALGORITHM} +Credential=([^, ]+), *SignedHeaders=([^, ]+), *Signature=(\w+)", re.ASCII
)
_OLD_PARAMETERS = ("AWSAccessKeyId", "Signature", "Expires")
_TOKEN = "x-amz-security-token"
_UNSIGNED = "UNSIGNED-PAYLOAD"
_PAYLOADS = (_UNSIGNED, sha256().hexdigest())
_SKEW_SECONDS = 900
_LONGEST_LIFETIME_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Signature:
    """A request's signature, with all that it has to cover. All but the signature is checked."""

    key_id: str
    _given: str
    _scope: str
    _texts: Sequence[bytes]
    """What the client signed, for each way that it may have seen the request's address."""

    @classmethod
    def of(
        cls,
        method: str,
        raw_paths: Sequence[str],
        raw_query: str,
        headers: MultiMapping[str],
        hosts: Sequence[str],
    ) -> Self:
        """Reads a request's signature, and refuses one that is malformed or out of date."""
        pairs = [
            (*map(_encoded, each.partition("=")[::2]),) for each in raw_query.split("&") if each
        ]
        query = {key: unquote_to_bytes(value).decode(errors="replace") for key, value in pairs}
        if "X-Amz-Signature" in query and query.get("X-Amz-Algorithm") == _ALGORITHM:
            names = ("Credential", "SignedHeaders", "Signature", "Date", "Expires")
            credential, signed, given, stamp, lifetime = (
                query.get(f"X-Amz-{n}", "") for n in names
            )
            pairs = [pair for pair in pairs if pair[0] != "X-Amz-Signature"]
            payload = _UNSIGNED
        elif found := _HEADER.fullmatch(headers.get("Authorization", "").strip()):
            credential, signed, given = found.groups()
            lifetime = None
            stamp = headers.get("X-Amz-Date", "")
            payload = headers.get("X-Amz-Content-SHA256", _PAYLOADS[1])
        else:
            raise BadSignature(
                "AccessDenied",
                "The request needs a Signature Version 4, with keys from /s3-access.",
            )
        _require_timely(stamp, lifetime)
        key_id, _, scope = credential.partition("/")
        if not re.fullmatch(rf"{stamp[:8]}/[\w-]*/s3/aws4_request", scope, re.ASCII):
            raise _malformed(f"The credential's scope must be {stamp[:8]}/REGION/s3/aws4_request.")
        if payload not in _PAYLOADS:
            raise BadSignature("XAmzContentSHA256Mismatch", "A request has no payload to sign.")
        required = {
            "host",
            *(name.lower() for name in headers if name.lower().startswith("x-amz-")),
        }
        if missing := required.difference(signed.split(";")):
            raise BadSignature("AccessDenied", f"The header {min(missing)} must be signed.")

        canonical_query = "&".join(f"{key}={value}" for key, value in sorted(pairs))
        requests = (
            "\n".join((method, path, canonical_query, lines, signed, payload))
            for path in dict.fromkeys(_spellings(raw_paths))
            for lines in dict.fromkeys(_header_lines(headers, signed, host) for host in hosts)
        )
        digests = (sha256(text.encode(errors="surrogateescape")).hexdigest() for text in requests)
        texts = [f"{_ALGORITHM}\n{stamp}\n{scope}\n{digest}".encode() for digest in digests]
        return cls(key_id, given, scope, texts)

    def is_by(self, secret: str) -> bool:
        """Whether the signature was made with a secret key."""
        key, given = f"AWS4{secret}".encode(), self._given.encode(errors="replace")
        for part in self._scope.split("/"):
            key = hmac.digest(key, part.encode(), "sha256")
        expected = (hmac.digest(key, text, "sha256").hex().encode() for text in self._texts)
        return any(hmac.compare_digest(each, given) for each in expected)


@dataclass(frozen=True)
class OldSignature:
    """The Signature Version 2 of a presigned URL, which is what boto3 makes unless told otherwise.

    It covers no query, so it is taken only for a plain read of one object.
    """

    key_id: str
    _given: str
    _texts: Sequence[bytes]

    @classmethod
    def of(
        cls, method: str, raw_paths: Sequence[str], query: MultiMapping[str], *, is_object: bool
    ) -> Self:
        """Reads a URL's signature, and refuses one that is out of date or covers too little."""
        if not is_object or query.keys() - {*_OLD_PARAMETERS, _TOKEN}:
            raise BadSignature(
                "AccessDenied",
                "Signature Version 2 is taken only for reading one object. Use Version 4: in "
                'boto3, Config(signature_version="s3v4").',
            )
        key_id, given, expires = (query.get(name, "") for name in _OLD_PARAMETERS)
        if not re.fullmatch(r"[0-9]{1,12}", expires) or int(expires) < time.time():
            raise BadSignature("AccessDenied", "The presigned URL has expired.")
        if int(expires) > time.time() + _LONGEST_LIFETIME_SECONDS + _SKEW_SECONDS:
            raise _malformed(f"A URL may last {_LONGEST_LIFETIME_SECONDS} seconds at most.")
        token = f"{_TOKEN}:{query[_TOKEN]}\n" if _TOKEN in query else ""
        texts = (f"{method}\n\n\n{expires}\n{token}{path}" for path in _spellings(raw_paths))
        return cls(key_id, given, [text.encode(errors="surrogateescape") for text in texts])

    def is_by(self, secret: str) -> bool:
        """Whether the signature was made with a secret key."""
        given = self._given.encode(errors="replace")
        expected = (b64encode(hmac.digest(secret.encode(), text, "sha1")) for text in self._texts)
        return any(hmac.compare_digest(each, given) for each in expected)


def _require_timely(stamp: str, lifetime: str | None) -> None:
    try:
        if not re.fullmatch(r"\d{8}T\d{6}Z", stamp, re.ASCII):
            raise ValueError
        age = time.time() - datetime.fromisoformat(stamp).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise _malformed("X-Amz-Date must be a time like 20260131T120000Z.") from None
    if lifetime is not None:
        if not re.fullmatch(r"[0-9]{1,6}", lifetime) or int(lifetime) > _LONGEST_LIFETIME_SECONDS:
            raise _malformed(f"X-Amz-Expires must be {_LONGEST_LIFETIME_SECONDS} or less.")
        if age > int(lifetime):
            raise BadSignature("AccessDenied", "The presigned URL has expired.")
    if age < -_SKEW_SECONDS or (lifetime is None and age > _SKEW_SECONDS):
        raise BadSignature("RequestTimeTooSkewed", "The request's time is over 15 minutes off.")


def _spellings(raw_paths: Sequence[str]) -> Iterator[str]:
    """Yields each path as it was sent, and as S3 would spell it. Clients sign one or the other."""
    for path in raw_paths:
        yield from (path, _encoded(path, safe="/"))


def _header_lines(headers: MultiMapping[str], signed: str, host: str) -> str:
    def value(name: str) -> str:
        return (
            host
            if name == "host"
            else ",".join(" ".join(v.split()) for v in headers.getall(name, ()))
        )

    return "".join(f"{name}:{value(name)}\n" for name in signed.split(";"))


def _encoded(text: str, safe: str = "") -> str:
    return quote(unquote_to_bytes(text.encode(errors="surrogateescape")), safe=safe)


def _malformed(message: str) -> BadSignature:
    return BadSignature("AuthorizationHeaderMalformed", message)
