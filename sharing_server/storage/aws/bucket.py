"""A bucket in S3, or in a store that speaks its API: its region, its addresses and its URLs."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import (
    ClientError,
)
from obstore.store import ObjectStore, S3Store

from sharing_server.config.storage import StorageSettings
from sharing_server.storage.aws.credentials import LOADER, AwsCredentials, reporting_aws_failures
from sharing_server.storage.aws.sts import confined_keys
from sharing_server.storage.bucket import (
    PATIENCE,
    VendedCredentials,
    ask_again_by,
)
from sharing_server.storage.folder import DirectoryKeys
from sharing_server.storage.sigv4 import S3Signer

if TYPE_CHECKING:
    from obstore.store import S3Config, S3Credential

_IMPATIENT = Config(connect_timeout=5, read_timeout=5, retries={"total_max_attempts": 2})
# Not every store takes deletes in bulk, and a refusal of one has no status.
_PLAIN_DELETES = {"aws_disable_bulk_delete": "true"}
_ONLY_VIRTUAL_HOSTS = ("aliyuncs.com", "myqcloud.com")  # Alibaba OSS and Tencent COS.


class AwsBucket:
    """A `Bucket` that is reached through the S3 API."""

    def __init__(
        self, name: str, settings: StorageSettings, vended: VendedCredentials | None = None
    ) -> None:
        self._name, self._settings = name, settings
        self._credentials = AwsCredentials(settings, vended)
        with reporting_aws_failures():
            client = self._client("s3", settings.option("region"), settings.endpoint)
            if _is_aws(client.meta.endpoint_url) and not settings.option("region"):
                client = self._client("s3", _region_of(name, client), settings.endpoint)

        self._region: str = client.meta.region_name
        self._endpoint: str = client.meta.endpoint_url
        self._requester_pays = settings.choice("requester_pays") == "true"
        style = settings.choice("addressing_style") or (client.meta.config.s3 or {}).get(
            "addressing_style"
        )
        self._url = bucket_url(self._endpoint, name, style)
        self._public_url = bucket_url(settings.public_endpoint or self._endpoint, name, style)

    def new_store(self) -> ObjectStore:
        return S3Store(
            self._name,
            region=self._region,
            # With this style obstore takes the endpoint to be the bucket's whole URL.
            # It is given twice, or AWS_ENDPOINT_URL_S3 would win.
            endpoint=self._url,
            config=cast("S3Config", {"aws_endpoint_url_s3": self._url, **_PLAIN_DELETES}),
            virtual_hosted_style_request=True,
            request_payer=self._requester_pays,
            credential_provider=self._credential,
            **PATIENCE,
        )

    def signer(self, prefix: str, signed_at: int, lifetime_seconds: int) -> S3Signer:
        url = f"{self._public_url}/{quote(prefix)}"
        return S3Signer(
            url,
            self._region,
            self._credentials.keys(),
            signed_at,
            lifetime_seconds,
            requester_pays=self._requester_pays,
        )

    def directory_keys(self, path: str, seconds: int) -> DirectoryKeys:
        role, on_aws = self._settings.option("directory_role_arn"), _is_aws(self._endpoint)
        with reporting_aws_failures():
            return confined_keys(self._sts(), role, self._name, path, seconds, on_aws=on_aws)

    def _sts(self) -> Any:
        own = None if _is_aws(self._endpoint) else self._endpoint
        return self._client("sts", self._region, self._settings.option("sts_endpoint") or own)

    def signed_get(self, path: str, *, as_listing: bool) -> tuple[str, dict[str, str]]:
        listing = f"?list-type=2&max-keys=1&prefix={quote(path, safe='')}"
        headers = {"x-amz-request-payer": "requester"} if self._requester_pays else {}
        request = AWSRequest(
            "GET", f"{self._url}/{listing if as_listing else quote(path)}", headers
        )
        keys = self._credentials.keys()
        credentials = Credentials(keys.access_key_id, keys.secret_access_key, keys.token)
        S3SigV4Auth(credentials, "s3", self._region).add_auth(request)
        return request.url, dict(request.headers)

    def _credential(self) -> "S3Credential":
        keys = self._credentials.keys()
        return {
            "access_key_id": keys.access_key_id,
            "secret_access_key": keys.secret_access_key,
            "token": keys.token,
            "expires_at": ask_again_by(keys.expires),
        }

    def _client(self, service: str, region: str | None, endpoint: str | None) -> Any:
        """Makes a botocore client with the keys of this moment, which is not to be kept."""
        session, keys = self._credentials.new_session(), self._credentials.keys()
        session.set_credentials(keys.access_key_id, keys.secret_access_key, keys.token)
        region = region or os.getenv("AWS_REGION") or session.get_config_variable("region")
        return session.create_client(
            service, region_name=region or "us-east-1", endpoint_url=endpoint, config=_IMPATIENT
        )


def _region_of(bucket: str, client: Any) -> str | None:
    """Asks for a bucket's region, which S3 names even when it refuses the request."""
    try:
        reply = client.head_bucket(Bucket=bucket)
    except ClientError as error:
        reply = error.response
    region: str | None = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
    return region


def _is_aws(endpoint: str) -> bool:
    """Whether an endpoint is AWS's, in any partition: China, the European Sovereign Cloud, etc."""
    partitions = LOADER.load_data("partitions")["partitions"]
    return _is_under(endpoint, (each["outputs"]["dnsSuffix"] for each in partitions))


def _is_under(endpoint: str, domains: Iterable[str]) -> bool:
    return (urlsplit(endpoint).hostname or "").endswith(tuple(f".{each}" for each in domains))


def bucket_url(endpoint: str, bucket: str, style: str | None) -> str:
    endpoint = endpoint.rstrip("/")
    if style not in ("virtual", "path"):
        # A bucket name with periods would not match a wildcard certificate.
        is_known = _is_aws(endpoint) or _is_under(endpoint, _ONLY_VIRTUAL_HOSTS)
        style = "virtual" if is_known and "." not in bucket else "path"
    if style == "path":
        return f"{endpoint}/{bucket}"
    # These stores' consoles give the endpoint with the bucket already in it.
    has_bucket = f"://{bucket}." in endpoint and not _is_aws(endpoint)
    return endpoint if has_bucket else endpoint.replace("://", f"://{bucket}.", 1)
