"""Requests to a recipient's bucket in Google Cloud Storage."""

import json
import time
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import quote, urlencode

import jwt

from sharing_server.errors import PushFailed
from sharing_server.push.client import GuardedClient, HttpReply
from sharing_server.push.stores.oauth import BearerTokens
from sharing_server.push.stores.s3 import bucket_listing_query

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_GRANT_TYPE = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_NO_KEY = "service_account_key must be the JSON of a service account's key."


class GcsApi:
    """A `StoreApi` with a service account's key.

    Google's other kinds of credential file can name a local file or a program, so none is read.
    """

    create_only: ClassVar[Mapping[str, str]] = {"x-goog-if-generation-match": "0"}

    def __init__(
        self, bucket: str, endpoint: str | None, options: Mapping[str, str], client: GuardedClient
    ) -> None:
        self._url = f"{endpoint or 'https://storage.googleapis.com'}/{bucket}"
        try:
            key = json.loads(options["service_account_key"])
            self._email, self._key = str(key["client_email"]), str(key["private_key"])
            self._token_url = str(key["token_uri"])
        except (ValueError, LookupError, TypeError, RecursionError):
            raise PushFailed(_NO_KEY) from None
        self._tokens = BearerTokens(client, self._token_url, self._assertion)

    async def request(
        self, method: str, path: str, query: Mapping[str, str], headers: dict[str, str], digest: str
    ) -> tuple[str, dict[str, str]]:
        tail = f"/{quote(path)}" if path else f"?{urlencode(query, quote_via=quote)}"
        return self._url + tail, headers | await self._tokens.header()

    def listing_query(self, prefix: str, token: str | None) -> dict[str, str]:
        return bucket_listing_query(prefix, token)

    def learn_from(self, reply: HttpReply) -> bool:
        return False

    def _assertion(self) -> dict[str, str]:
        now = int(time.time())
        claims = {"iss": self._email, "scope": _SCOPE, "aud": self._token_url}
        try:
            signed = jwt.encode(claims | {"iat": now, "exp": now + 3600}, self._key, "RS256")
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
            raise PushFailed(_NO_KEY) from None
        return {"grant_type": _GRANT_TYPE, "assertion": signed}
