"""Requests to a recipient's bucket in S3, or in a store that speaks its API."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar
from urllib.parse import quote, urlencode

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from sharing_server.config.push import PLAIN_OPTIONS
from sharing_server.push.client import HttpReply
from sharing_server.storage.aws.bucket import bucket_url
from sharing_server.storage.sigv4 import AwsKeys


class _SignatureOfDigest(S3SigV4Auth):  # type: ignore[misc]
    """Signs a request whose body has been hashed already."""

    def payload(self, request: Any) -> str:
        return str(request.context["digest"])


class S3Api:
    """A `StoreApi` that signs with the keys that it is given, and with no others."""

    create_only: ClassVar[Mapping[str, str]] = {"If-None-Match": "*"}

    def __init__(
        self,
        bucket: str,
        endpoint: str | None,
        options: Mapping[str, str],
        keys: Callable[[], Awaitable[AwsKeys]],
    ) -> None:
        self._bucket, self._endpoint, self._keys = bucket, endpoint, keys
        self._region = options.get("region", "us-east-1")
        self._knows_region = "region" in options
        self._style = options.get("addressing_style", "").lower() or None

    async def request(
        self, method: str, path: str, query: Mapping[str, str], headers: dict[str, str], digest: str
    ) -> tuple[str, dict[str, str]]:
        suffix = "amazonaws.com.cn" if self._region.startswith("cn-") else "amazonaws.com"
        endpoint = self._endpoint or f"https://s3.{self._region}.{suffix}"
        url = f"{bucket_url(endpoint, self._bucket, self._style)}/{quote(path)}"
        url += f"?{urlencode(query, quote_via=quote)}" if query else ""
        request, keys = AWSRequest(method, url, headers), await self._keys()
        request.context["digest"] = digest
        credentials = Credentials(keys.access_key_id, keys.secret_access_key, keys.token)
        _SignatureOfDigest(credentials, "s3", self._region).add_auth(request)
        return url, dict(request.headers)

    def listing_query(self, prefix: str, token: str | None) -> dict[str, str]:
        return bucket_listing_query(prefix, token)

    def learn_from(self, reply: HttpReply) -> bool:
        """Takes on the bucket's region, which S3 names when it refuses a request to another."""
        region = reply.headers.get("x-amz-bucket-region", self._region)
        is_news = not (reply.is_ok or self._knows_region or region == self._region)
        if is_news and re.fullmatch(PLAIN_OPTIONS["region"], region):
            self._region = region
            return True
        return False


def bucket_listing_query(prefix: str, token: str | None) -> dict[str, str]:
    return {"list-type": "2", "prefix": prefix} | ({"continuation-token": token} if token else {})
