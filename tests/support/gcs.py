"""Stands in for Google: tokens, and the XML API over a folder. It verifies signed URLs.

The emulators in the registries that this project uses lack the XML API's listings, which is what
obstore reads.
"""

import json
from datetime import UTC, datetime
from email.utils import formatdate
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.sax.saxutils import escape

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.web import StandIn

EMAIL, ACCESS_TOKEN = "sharing@project.iam.gserviceaccount.com", "google-token"


class Google(StandIn):
    def __init__(self, buckets):
        super().__init__()
        self.buckets, self.key = Path(buckets), rsa.generate_private_key(65537, 2048)
        pem = self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        self.account = {
            "type": "service_account",
            "project_id": "project",
            "client_email": EMAIL,
            "private_key": pem.decode(),
            "token_uri": f"{self.url}/token",
        }

    def entry(self, bucket, **more):
        options = {"service_account_key": json.dumps(self.account)}
        return {"prefix": f"gs://{bucket}", "endpoint": self.url, "options": options, **more}

    def answer(self, request):
        if request.route == "/token":
            return 200, {"access_token": ACCESS_TOKEN, "expires_in": 3600}
        if not (
            request.headers["Authorization"] == f"Bearer {ACCESS_TOKEN}" or self._signed(request)
        ):
            return 403, b""
        place = self.buckets / request.route.lstrip("/")
        if "list-type" in request.query:
            return 200, self._listing(place, request.query)
        if not place.is_file():
            return 404, b""
        data, status = place.read_bytes(), place.stat()
        headers = {"ETag": status.st_ino, "Last-Modified": formatdate(status.st_mtime, usegmt=True)}
        if not (wanted := request.headers["Range"]):
            return 200, data, headers
        start, end = (int(n or len(data) - 1) for n in wanted.removeprefix("bytes=").split("-"))
        headers["Content-Range"] = f"bytes {start}-{min(end, len(data) - 1)}/{len(data)}"
        return 206, data[start : end + 1], headers

    def _signed(self, request):
        query = dict(request.query)
        signature = bytes.fromhex(query.pop("X-Goog-Signature", ""))
        canonical = [
            *(request.command, quote(request.route), urlencode(sorted(query.items()))),
            *(f"host:{request.headers['Host']}", "", "host", "UNSIGNED-PAYLOAD"),
        ]
        lines = [
            *("GOOG4-RSA-SHA256", query.get("X-Goog-Date", "")),
            query.get("X-Goog-Credential", "").removeprefix(f"{EMAIL}/"),
            sha256("\n".join(canonical).encode()).hexdigest(),
        ]
        try:
            text = "\n".join(lines).encode()
            self.key.public_key().verify(signature, text, padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            return False
        return True

    def _listing(self, bucket, query):
        prefix, entries = query.get("prefix", ""), {}
        for file in (bucket / prefix).rglob("*"):
            name, status = str(file.relative_to(bucket)), file.stat()
            if "delimiter" in query and "/" in name.removeprefix(prefix):
                folder = f"{prefix}{name.removeprefix(prefix).partition('/')[0]}/"
                entries[folder] = (
                    f"<CommonPrefixes><Prefix>{escape(folder)}</Prefix></CommonPrefixes>"
                )
            elif file.is_file() and name > query.get("start-after", ""):
                time = datetime.fromtimestamp(status.st_mtime, UTC).isoformat()
                entries[name] = (
                    f"<Contents><Key>{escape(name)}</Key><Size>{status.st_size}</Size>"
                    f"<LastModified>{time}</LastModified><ETag>{status.st_ino}</ETag></Contents>"
                )
        listed = "".join(entries[name] for name in sorted(entries))
        return f"<ListBucketResult>{listed}</ListBucketResult>".encode()
