"""Sends requests to a Delta Sharing server, and tries again after faults that may pass."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote
from uuid import uuid4

import requests

from sharing_server.errors import ConfigError, FollowError
from sharing_server.follow.faults import PassingFault, Refused, is_passing
from sharing_server.follow.profile import read_profile

logger = logging.getLogger(__name__)

T = TypeVar("T")

_CAPABILITIES = (
    "responseformat=delta;includeendstreamaction=true;includewindowdate=true;"
    "readerfeatures=deletionvectors,columnmapping,timestampntz,typewidening,varianttype,"
    "variantshredding,variantshredding-preview"
)
_HEADERS = {"User-Agent": "sharing-server-follow", "delta-sharing-capabilities": _CAPABILITIES}
WITHOUT_URLS = {"delta-sharing-capabilities": f"{_CAPABILITIES};includeurls=false"}
"""The headers of a request for files' ids alone, which is not billed. Other servers ignore it."""
_TIMEOUTS = (10, 320)
_LONGEST_PAUSE_SECONDS = 10
_NO_ANSWER = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.ContentDecodingError,
    json.JSONDecodeError,
    requests.JSONDecodeError,
)


class SharingClient:
    """A client for the server of one profile."""

    def __init__(self, profile: str, patience_seconds: float) -> None:
        self._path = Path(os.path.expanduser(profile))
        self._profile = read_profile(self._path)
        self._profile_time = self._path.stat().st_mtime_ns
        self._patience_seconds = patience_seconds
        self._session = requests.Session()
        self._session.headers.update(_HEADERS | {"Read-Id": uuid4().hex})
        self._session.auth = self._profile.credentials

    def url(self, *segments: str) -> str:
        return "/".join([self._profile.endpoint, *(quote(each, safe="") for each in segments)])

    def tables(self, share: str, schema: str | None) -> list[tuple[str, str]]:
        """Lists the schema and name of each table in a share, or in one of its schemas."""
        within = ("all-tables",) if schema is None else ("schemas", schema, "tables")
        url = self.url("shares", share, *within)
        return self.patiently(lambda: list(self._listed(url)))

    def patiently(self, attempt: Callable[[], T]) -> T:
        """Repeats an attempt after each `PassingFault`, until `patience_seconds` are over."""
        give_up, pause = time.monotonic() + self._patience_seconds, 0.25
        while True:
            try:
                return attempt()
            except PassingFault as fault:
                if time.monotonic() > give_up:
                    raise
                logger.warning("%s Trying again.", fault)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    @contextmanager
    def request(
        self, method: str, url: str, *, needs_history: bool = False, **options: Any
    ) -> Iterator[requests.Response]:
        """Sends a request, and yields its successful response.

        A fault while the block reads its body may pass too.
        """
        try:
            with self._send(method, url, options) as response:
                if not response.ok:
                    raise error_of(response.status_code, _message(response), needs_history)
                yield response
        except requests.exceptions.SSLError as error:
            raise FollowError(f"Cannot trust the server: {error}") from None
        except _NO_ANSWER as error:
            # It may have been the token endpoint that failed.
            asked = getattr(getattr(error, "request", None), "url", url).partition("?")[0]
            raise PassingFault(f"No answer from {asked} ({type(error).__name__}).") from None
        except requests.RequestException as error:
            raise FollowError(f"Cannot ask {url}: {error}") from None
        except (LookupError, ValueError, TypeError, AttributeError):
            raise FollowError(f"{url} does not answer as a Delta Sharing server.") from None

    def _send(self, method: str, url: str, options: dict[str, Any]) -> requests.Response:
        response = self._session.request(method, url, stream=True, timeout=_TIMEOUTS, **options)
        if response.status_code == 401 and self._has_other_credentials():
            response.close()
            return self._session.request(method, url, stream=True, timeout=_TIMEOUTS, **options)
        return response

    def _has_other_credentials(self) -> bool:
        """Takes the secret of a profile that has been replaced, or else drops an access token."""
        with suppress(OSError, ConfigError):
            if (written := self._path.stat().st_mtime_ns) != self._profile_time:
                profile = read_profile(self._path)
                if profile.endpoint == self._profile.endpoint:
                    self._profile, self._profile_time = profile, written
                    self._session.auth = profile.credentials
                    return True
        return self._profile.credentials.forget()

    def _listed(self, url: str) -> Iterator[tuple[str, str]]:
        token = None
        while True:
            with self.request("GET", url, params={"pageToken": token}) as response:
                page = response.json()
                tables = [(str(t["schema"]), str(t["name"])) for t in page.get("items") or ()]
            yield from tables
            if not (token := page.get("nextPageToken")):
                return


def error_of(status: int, message: str, needs_history: bool = False) -> FollowError:
    """Gives the error for a server's status.

    Servers differ in whether history that is not shared is a 400 or a 403.
    """
    if is_passing(status):
        return PassingFault(message)
    is_refusal = status == 400 or (status == 403 and needs_history)
    return Refused(message) if is_refusal else FollowError(message)


def _message(response: requests.Response) -> str:
    try:
        return str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        return f"The server answered {response.status_code} {response.reason}."
