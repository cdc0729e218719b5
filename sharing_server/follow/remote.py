"""One shared table, reached through the official client's profiles and authentication."""

import json
import logging
import re
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests
from delta_sharing.protocol import DeltaSharingProfile
from delta_sharing.rest_client import DataSharingRestClient

from sharing_server.config.yaml_text import parse_yaml
from sharing_server.errors import ConfigError, FollowError
from sharing_server.follow.replies import Reply, parse_reply

logger = logging.getLogger(__name__)

VERSIONS_PER_REQUEST = 100

_HEADERS = {
    "User-Agent": "sharing-server-follow",
    "delta-sharing-capabilities": "responseformat=delta;readerfeatures=deletionvectors,"
    "columnmapping,timestampntz,typewidening,varianttype,variantshredding-preview",
}
_WAIT_SECONDS = 30
_TIMEOUTS = (10, 320)
_LONGEST_PAUSE_SECONDS = 10
_PASSING_FAULTS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.ContentDecodingError,
    json.JSONDecodeError,
)


class Refused(FollowError):
    """Asking the same again will not help, though another version or a snapshot may be had."""


class Remote:
    """A shared table on any Delta Sharing server. Passing faults are retried."""

    def __init__(self, url: str, poll_seconds: float, patience_seconds: float) -> None:
        """`url` is PROFILE#SHARE.SCHEMA.TABLE."""
        path, _, self.name = url.rpartition("#")
        names = [quote(name, safe="") for name in self.name.rsplit(".", 2)]
        if not path or len(names) != 3 or not all(names):
            raise ConfigError(f"{url!r} must be like profiles/demo.share#share.schema.table")
        profile = _read_profile(Path(path).expanduser())
        self._client = DataSharingRestClient(profile)
        self._url = "{}/shares/{}/schemas/{}/tables/{}".format(profile.endpoint, *names)
        self._poll_seconds = poll_seconds
        self._patience_seconds = patience_seconds

    def metadata(self) -> Reply:
        return self._ask("GET", "metadata")

    def require_version(self, version: int, latest: int) -> None:
        """An earlier latest version is a replica that lags, unless the later one is really gone."""
        if latest < version:
            try:
                self._ask("GET", "metadata", params={"version": version})
            except Refused:
                raise Refused(
                    f"The table has gone back from version {version} to {latest}."
                ) from None

    def snapshot(self, version: int | None) -> Reply:
        return self._ask("POST", "query", json={} if version is None else {"version": version})

    def changes(self, first: int, last: int) -> Reply:
        bounds = {"startingVersion": first, "endingVersion": last}
        return self._ask("GET", "changes", params=bounds | {"includeHistoricalMetadata": "true"})

    def wait_past(self, version: int) -> None:
        """Other servers ignore the parameters and answer at once, which makes this a poll."""
        next_poll = time.monotonic() + self._poll_seconds
        wait = {"waitAfterVersion": version, "timeoutSeconds": _WAIT_SECONDS}
        try:
            if self._ask("GET", "version", params=wait).version > version:
                return
        except Refused:
            pass  # If it is about the table and not the parameters, the next request will say.
        time.sleep(max(0, next_poll - time.monotonic()))

    def _ask(self, method: str, route: str, **options: Any) -> Reply:
        give_up, pause = time.monotonic() + self._patience_seconds, 0.25
        while True:
            try:
                response = self._send(method, route, options)
                if not _is_passing(response.status_code):
                    return self._read(response)
                fault = _message(response)
            except requests.exceptions.SSLError as error:
                raise FollowError(f"Cannot trust the server: {error}") from None
            except _PASSING_FAULTS as error:
                fault = f"No answer from {self._url} ({type(error).__name__})."
            except (requests.RequestException, RuntimeError) as error:
                status = getattr(getattr(error, "response", None), "status_code", 0)
                fault = f"Cannot sign in to {self._url}: {error}"
                if not _is_passing(status):
                    raise FollowError(fault) from None
            if time.monotonic() > give_up:
                raise FollowError(fault)
            logger.warning("%s Trying again.", fault)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _send(self, method: str, route: str, options: dict[str, Any]) -> requests.Response:
        # The client's own methods take neither a timeout nor further parameters.
        session: requests.Session = self._client._session
        self._client._auth_credential_provider.add_auth_header(session)
        url = f"{self._url}/{route}"
        return session.request(method, url, headers=_HEADERS, timeout=_TIMEOUTS, **options)

    def _read(self, response: requests.Response) -> Reply:
        if not response.ok:
            raise (Refused if response.status_code == 400 else FollowError)(_message(response))
        if "Delta-Table-Version" not in response.headers:
            raise FollowError(f"{self._url} does not answer as a Delta Sharing server.")
        lines = map(json.loads, response.content.splitlines())
        return parse_reply(int(response.headers["Delta-Table-Version"]), lines)


def _is_passing(status: int) -> bool:
    return status >= 500 or status == 429


def _read_profile(path: Path) -> DeltaSharingProfile:
    # JSON is YAML, apart from tabs and editors' comments. Read so, a token of digits stays text.
    content = re.sub(rb"(?m)^ *//", b"#", path.read_bytes().replace(b"\t", b" "))
    values, _ = parse_yaml(content, path)
    if not isinstance(values, dict):
        raise ConfigError(f"{path}: not a profile file: it must hold a JSON object")
    if isinstance(token := values.get("bearerToken"), str):
        # A pasted token often ends in a newline, and the error for a bad header would quote it.
        token = values["bearerToken"] = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise ConfigError(f"{path}: the bearerToken holds a character that no token has")
    try:
        return DeltaSharingProfile.from_json(values)
    except KeyError as error:
        raise ConfigError(f"{path}: the profile lacks {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise ConfigError(f"{path}: not a profile file: {error}") from None


def _message(response: requests.Response) -> str:
    try:
        return str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        return f"The server answered {response.status_code} {response.reason}."
