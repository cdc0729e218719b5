"""Finds AWS credentials the way that AWS's own tools do, and renews them early. All here blocks.

obstore reads no AWS profile and keeps its credentials to itself, so botocore resolves them, for
both reading and signing.
"""

import logging
import threading
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import botocore.session
from botocore.credentials import RefreshableCredentials
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConfigParseError,
    PartialCredentialsError,
    ProfileNotFound,
)
from botocore.loaders import create_loader

from sharing_server.config.storage import StorageSettings
from sharing_server.errors import BrokenTable, SharingError
from sharing_server.storage.bucket import (
    RENEWAL_MARGIN,
    VendedCredentials,
    is_refusal,
    no_credentials,
    refused,
    unreachable,
)
from sharing_server.storage.sigv4 import AwsKeys

logger = logging.getLogger(__name__)

LOADER = create_loader()
"""The loader of botocore's data. It is shared, or each session would load some 10 MB."""

_REST_SECONDS = 10
_LAST_MOMENT = timedelta(minutes=1)
_LONGEST_LIFE_SECONDS = 1 << 30
_KEY_OPTIONS = ("access_key_id", "secret_access_key", "session_token")
_THROTTLING_CODES = {"Throttling", "ThrottlingException", "RequestThrottled"}  # STS says 400.


class AwsCredentials:
    """Keeps one set of keys, and looks for new ones once little of their life is left.

    botocore renews only in the last 15 minutes, when a URL would no longer last long enough for
    Spark. So each renewal goes through the chain of providers anew, in a new session.
    """

    def __init__(self, settings: StorageSettings, vended: VendedCredentials | None) -> None:
        self._settings, self._vended = settings, vended
        self._renewing = threading.Lock()
        self._rest_until = time.monotonic() + _REST_SECONDS
        if (keys := self._resolve()) is None:
            raise no_credentials("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or `storage`")
        self._keys = keys

    def new_session(self) -> Any:
        session = botocore.session.Session(profile=self._settings.option("profile"))
        session.register_component("data_loader", LOADER)
        if self._vended:
            given = [self._vended.values.get(f"s3.{key.replace('_', '-')}") for key in _KEY_OPTIONS]
        else:
            given = [self._settings.option(key) for key in _KEY_OPTIONS]
        if given[0]:
            session.set_credentials(*given)
        return session

    def keys(self) -> AwsKeys:
        """Gives the current keys, after renewing them if that is due.

        While the old keys still work, nobody waits for a renewal or fails with it.
        """
        left = self._keys.expires - datetime.now(UTC) if self._keys.expires else timedelta.max
        is_urgent = left < _LAST_MOMENT
        is_due = is_urgent or (left < RENEWAL_MARGIN and time.monotonic() > self._rest_until)
        if is_due and not self._vended and self._renewing.acquire(blocking=is_urgent):
            try:
                self._renew()
            except SharingError as error:
                if is_urgent:
                    raise
                logger.warning("Could not renew AWS credentials yet: %s", error)
            finally:
                self._renewing.release()
        return self._keys

    def _renew(self) -> None:
        self._rest_until = time.monotonic() + _REST_SECONDS
        if (keys := self._resolve()) is None:
            raise unreachable(LookupError("the source of the earlier credentials gave none"))
        self._keys = keys

    def _resolve(self) -> AwsKeys | None:
        with reporting_aws_failures():
            if (credentials := self.new_session().get_credentials()) is None:
                return None
            frozen = credentials.get_frozen_credentials()
        expires = self._vended.expires if self._vended else _expiry_of(credentials)
        return AwsKeys(frozen.access_key, frozen.secret_key, frozen.token, expires)


def _expiry_of(credentials: Any) -> datetime | None:
    """Finds when credentials end, if they do.

    botocore tells only whether they end within so many seconds, so that is bisected.
    """
    if not isinstance(credentials, RefreshableCredentials):
        return None
    now = datetime.now(UTC)
    seconds = bisect_left(range(_LONGEST_LIFE_SECONDS), True, key=credentials.refresh_needed)
    return now + timedelta(seconds=seconds - 1)


@contextmanager
def reporting_aws_failures() -> Iterator[None]:
    """Turns botocore's errors into ours."""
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
        is_throttled = error.response.get("Error", {}).get("Code") in _THROTTLING_CODES
        is_final = is_refusal(status) and not is_throttled
        raise refused(str(error)) if is_final else unreachable(error) from None
    except (BotoCoreError, RuntimeError) as error:
        raise unreachable(error) from None
