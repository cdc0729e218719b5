"""Buckets in S3 and in stores that speak its API, found the way that AWS's own tools do.

obstore reads no AWS profile and keeps its credentials to itself, so botocore resolves them, for
both reading and signing.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote, urlsplit

import botocore.session
from botocore.config import Config
from botocore.credentials import RefreshableCredentials
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConfigParseError,
    PartialCredentialsError,
    ProfileNotFound,
)
from botocore.loaders import create_loader
from obstore.store import ObjectStore, S3Store

from sharing_server.config.storage import StorageSettings
from sharing_server.errors import BrokenTable
from sharing_server.storage.bucket import (
    PATIENCE,
    RENEW_WITH,
    Lease,
    ask_again_by,
    no_credentials,
    refused,
    unreachable,
)
from sharing_server.storage.folder import DirectoryKeys
from sharing_server.storage.sigv4 import AwsKeys, S3Signer
from sharing_server.storage.sts import confined_keys

if TYPE_CHECKING:
    from obstore.store import S3Config, S3Credential

_IMPATIENT = Config(connect_timeout=5, read_timeout=5, retries={"total_max_attempts": 2})
# Each session would otherwise load its own copy of botocore's data, some 10 MB.
_LOADER = create_loader()
_REST_SECONDS = 10
_LAST_SECONDS = 300
# Not every store takes deletes in bulk, and a refusal of one has no status.
_PLAIN_DELETES = {"aws_disable_bulk_delete": "true"}
_ONLY_VIRTUAL_HOSTS = ("aliyuncs.com", "myqcloud.com")  # Alibaba OSS and Tencent COS.
_KEY_OPTIONS = ("access_key_id", "secret_access_key", "session_token")


class AwsBucket:
    def __init__(self, name: str, settings: StorageSettings, lease: Lease | None = None) -> None:
        self._name, self._settings, self._lease = name, settings, lease
        self._rest_until = 0.0
        self._session = botocore.session.Session(profile=settings.option("profile"))
        self._session.register_component("data_loader", _LOADER)
        if lease:
            given = [lease.values.get(f"s3.{key.replace('_', '-')}") for key in _KEY_OPTIONS]
        else:
            given = [settings.option(key) for key in _KEY_OPTIONS]
        if given[0]:
            self._session.set_credentials(*given)
        with _explained():
            self._credentials = self._find_credentials()
            client = self._client("s3", settings.option("region"), settings.endpoint)
            if _is_aws(client.meta.endpoint_url) and not settings.option("region"):
                client = self._client("s3", _region_of(name, client), settings.endpoint)

        self._region: str = client.meta.region_name
        self._endpoint: str = client.meta.endpoint_url
        self._requester_pays = settings.choice("requester_pays") == "true"
        style = settings.choice("addressing_style") or (client.meta.config.s3 or {}).get(
            "addressing_style"
        )
        self._url = _bucket_url(self._endpoint, name, style)
        self._public_url = _bucket_url(settings.public_endpoint or self._endpoint, name, style)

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
            self._keys(),
            signed_at,
            lifetime_seconds,
            requester_pays=self._requester_pays,
        )

    def directory_keys(self, path: str, seconds: int) -> DirectoryKeys:
        role, on_aws = self._settings.option("directory_role_arn"), _is_aws(self._endpoint)
        with _explained():
            return confined_keys(self._sts, role, self._name, path, seconds, on_aws=on_aws)

    @cached_property
    def _sts(self) -> Any:
        own = None if _is_aws(self._endpoint) else self._endpoint
        return self._client("sts", self._region, self._settings.option("sts_endpoint") or own)

    def _keys(self) -> AwsKeys:
        if isinstance(self._credentials, RefreshableCredentials):
            # botocore resets this with each renewal. It is raised only now and then, or keys that
            # never last that long would be renewed for every request.
            is_due = time.monotonic() > self._rest_until
            self._rest_until = time.monotonic() + _REST_SECONDS if is_due else self._rest_until
            margin = RENEW_WITH.total_seconds() if is_due else _LAST_SECONDS
            self._credentials._advisory_refresh_timeout = margin
        # The expiry is read first: if another thread renews in between, it errs on the early side.
        with _explained():
            self._credentials.get_frozen_credentials()
            expires = getattr(self._credentials, "_expiry_time", None)
            keys = self._credentials.get_frozen_credentials()
        expires = self._lease.expires if self._lease else expires
        return AwsKeys(keys.access_key, keys.secret_key, keys.token, expires)

    def _credential(self) -> "S3Credential":
        keys = self._keys()
        return {
            "access_key_id": keys.access_key_id,
            "secret_access_key": keys.secret_access_key,
            "token": keys.token,
            "expires_at": ask_again_by(keys.expires),
        }

    def _find_credentials(self) -> Any:
        credentials = self._session.get_credentials()
        if credentials is None:
            raise no_credentials("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or `storage`")
        return credentials

    def _client(self, service: str, region: str | None, endpoint: str | None) -> Any:
        region = region or os.getenv("AWS_REGION") or self._session.get_config_variable("region")
        return self._session.create_client(
            service, region_name=region or "us-east-1", endpoint_url=endpoint, config=_IMPATIENT
        )


def _region_of(bucket: str, client: Any) -> str | None:
    """S3 names a bucket's region even when it refuses the request."""
    try:
        reply = client.head_bucket(Bucket=bucket)
    except ClientError as error:
        reply = error.response
    region: str | None = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
    return region


def _is_aws(endpoint: str) -> bool:
    """In any of its partitions: China, the European Sovereign Cloud and so on."""
    partitions = _LOADER.load_data("partitions")["partitions"]
    return _is_under(endpoint, (each["outputs"]["dnsSuffix"] for each in partitions))


def _is_under(endpoint: str, domains: Iterable[str]) -> bool:
    return (urlsplit(endpoint).hostname or "").endswith(tuple(f".{each}" for each in domains))


def _bucket_url(endpoint: str, bucket: str, style: str | None) -> str:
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


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (ProfileNotFound, PartialCredentialsError, ConfigParseError) as error:
        raise no_credentials(str(error)) from None
    except ValueError as error:
        raise BrokenTable(
            "The server's settings for this table's storage are wrong. Tell the provider.",
            detail=f"{error}; check AWS_REGION, and that AWS_ENDPOINT_URL starts with http",
        ) from None
    except ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        will_pass = status >= 500 or "Throttl" in str(error)  # STS throttles with a 400.
        raise unreachable(error) if will_pass else refused(str(error)) from None
    except (BotoCoreError, RuntimeError) as error:
        raise unreachable(error) from None
