"""Finds a bucket's address and credentials the way that AWS's own tools do.

obstore reads no AWS profile and keeps its credentials to itself, so botocore resolves them, for
both reading and signing. Everything here may block.
"""

import os
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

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

from sharing_server.config.storage import StorageSettings
from sharing_server.errors import BrokenTable, Unavailable

_RENEW_WITH_SECONDS_LEFT = 30 * 60
_IMPATIENT = Config(connect_timeout=5, read_timeout=5, retries={"total_max_attempts": 2})


@dataclass(frozen=True)
class AwsKeys:
    access_key_id: str
    secret_access_key: str = field(repr=False)
    token: str | None = field(default=None, repr=False)
    expires: datetime | None = None


class AwsBucket:
    def __init__(self, name: str, settings: StorageSettings) -> None:
        self._session = botocore.session.Session(profile=settings.option("profile"))
        if key_id := settings.option("access_key_id"):
            secret, token = settings.option("secret_access_key"), settings.option("session_token")
            self._session.set_credentials(key_id, secret, token)
        try:
            self._credentials = self._find_credentials()
            client = self._client(settings.option("region"), settings.endpoint)
            if _is_aws(client.meta.endpoint_url) and not settings.option("region"):
                client = self._client(_region_of(name, client), settings.endpoint)
        except (ProfileNotFound, PartialCredentialsError, ConfigParseError) as error:
            raise _no_credentials(str(error)) from None
        except ValueError as error:
            raise BrokenTable(
                "The server's settings for this table's storage are wrong. Tell the provider.",
                detail=f"{error}; check AWS_REGION, and that AWS_ENDPOINT_URL starts with http",
            ) from None
        except (BotoCoreError, ClientError) as error:
            raise _unreachable(error) from None

        self.region: str = client.meta.region_name
        self.url = _bucket_url(client.meta.endpoint_url, name)
        self.public_url = _bucket_url(settings.public_endpoint or client.meta.endpoint_url, name)

    def keys(self) -> AwsKeys:
        # The expiry is read first: if another thread renews in between, it errs on the early side.
        try:
            self._credentials.get_frozen_credentials()
            expires = getattr(self._credentials, "_expiry_time", None)
            keys = self._credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError, RuntimeError) as error:
            raise _unreachable(error) from None
        return AwsKeys(keys.access_key, keys.secret_key, keys.token, expires)

    def _find_credentials(self) -> Any:
        credentials = self._session.get_credentials()
        if credentials is None:
            raise _no_credentials("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or `storage`")
        if isinstance(credentials, RefreshableCredentials):
            # A URL dies with the credential that signed it, so renew early.
            credentials._advisory_refresh_timeout = _RENEW_WITH_SECONDS_LEFT
        return credentials

    def _client(self, region: str | None, endpoint: str | None) -> Any:
        region = region or os.getenv("AWS_REGION") or self._session.get_config_variable("region")
        return self._session.create_client(
            "s3", region_name=region or "us-east-1", endpoint_url=endpoint, config=_IMPATIENT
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
    return (urlsplit(endpoint).hostname or "").endswith((".amazonaws.com", ".amazonaws.com.cn"))


def _bucket_url(endpoint: str, bucket: str) -> str:
    # A bucket name with periods would not match AWS's wildcard certificate.
    if _is_aws(endpoint) and "." not in bucket:
        return endpoint.rstrip("/").replace("://", f"://{bucket}.", 1)
    return f"{endpoint.rstrip('/')}/{bucket}"


def _no_credentials(detail: str) -> BrokenTable:
    return BrokenTable(
        "The server has no credentials for this table's storage. The provider must add them.",
        detail=detail,
    )


def _unreachable(error: Exception) -> Unavailable:
    return Unavailable("The server could not sign in to its storage. Try again.", detail=str(error))
