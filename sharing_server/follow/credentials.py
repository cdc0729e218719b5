"""The ways in which a profile signs in. Each sets a request's Authorization header."""

import time
from abc import abstractmethod
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

import jwt
import requests
from requests.auth import AuthBase

from sharing_server.errors import ConfigError, FollowError
from sharing_server.follow.faults import PassingFault, is_passing

_TIMEOUTS = (10, 20)
_USUAL_TOKEN_SECONDS = 3600
_USED_SHARE_OF_LIFETIME = 0.8
_ASSERTION_SECONDS = 120


def is_token(text: str) -> bool:
    return text.isascii() and text.isprintable()


class Credentials(AuthBase):
    """A way to sign in, which `requests` calls on each request to the server."""

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self._authorization()
        return request

    def forget(self) -> bool:
        """Drops a token that the server refused, and tells whether another can be had."""
        return False

    @abstractmethod
    def _authorization(self) -> str: ...


class BearerToken(Credentials):
    """A token that the profile holds."""

    def __init__(self, token: str) -> None:
        self._token = token

    def _authorization(self) -> str:
        return f"Bearer {self._token}"


class Password(Credentials):
    """HTTP's Basic scheme, in UTF-8."""

    def __init__(self, name: str, password: str) -> None:
        self._pair = f"{name}:{password}"

    def _authorization(self) -> str:
        return f"Basic {b64encode(self._pair.encode()).decode()}"


class _OAuth(Credentials):
    """An access token from a token endpoint, renewed before it ends."""

    def __init__(self, endpoint: str, client: Password | None) -> None:
        self._endpoint, self._client = endpoint, client
        self._token, self._renew_at = "", 0.0

    def forget(self) -> bool:
        self._renew_at = 0
        return True

    def _authorization(self) -> str:
        if time.time() >= self._renew_at:
            self._token, seconds = self._new_token()
            self._renew_at = time.time() + _USED_SHARE_OF_LIFETIME * seconds
        return f"Bearer {self._token}"

    def _new_token(self) -> tuple[str, float]:
        fault = f"Cannot sign in at {self._endpoint}:"
        response = requests.post(
            self._endpoint,
            self._grant(),
            headers={"Accept": "application/json"},
            auth=self._client,
            timeout=_TIMEOUTS,
        )
        if not response.ok:
            kind = PassingFault if is_passing(response.status_code) else FollowError
            raise kind(f"{fault} it answered {response.status_code} {response.reason}.")
        try:
            granted = response.json()
            if is_token(token := granted["access_token"]):
                return token, float(granted.get("expires_in", _USUAL_TOKEN_SECONDS))
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise FollowError(f"{fault} its answer holds no access token.")

    @abstractmethod
    def _grant(self) -> Mapping[str, str | None]: ...


class ClientSecret(_OAuth):
    """OAuth's client credentials grant (RFC 6749)."""

    def __init__(self, endpoint: str, client: Password, scope: str | None) -> None:
        super().__init__(endpoint, client)
        self._scope = scope

    def _grant(self) -> Mapping[str, str | None]:
        return {"grant_type": "client_credentials", "scope": self._scope or None}


class PrivateKey(_OAuth):
    """OAuth's JWT bearer grant (RFC 7523)."""

    def __init__(
        self, endpoint: str, claims: dict[str, str], key: Path, key_id: str | None, algorithm: str
    ) -> None:
        super().__init__(endpoint, None)
        self._claims, self._key, self._algorithm = claims, key, algorithm
        self._header = {"kid": key_id} if key_id else {}

    def _grant(self) -> Mapping[str, str | None]:
        now = int(time.time())
        claims = {**self._claims, "iat": now, "exp": now + _ASSERTION_SECONDS, "jti": str(uuid4())}
        try:
            assertion = jwt.encode(claims, self._key.read_bytes(), self._algorithm, self._header)
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError, NotImplementedError):
            raise ConfigError(f"{self._key} is not a private key for {self._algorithm}.") from None
        return {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}
