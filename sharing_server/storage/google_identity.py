"""A Google service account, from a key or from the machine: its tokens and its signature."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

import google.auth
from google.auth import downscoped, iam
from google.auth.credentials import Signing
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.auth.transport.requests import Request
from google.oauth2 import service_account

from sharing_server.storage.bucket import RENEW_WITH, no_credentials, refused, unreachable

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class GoogleIdentity:
    def __init__(self, key: str | None) -> None:
        self._request = partial(Request(), timeout=10)
        self._renewing = threading.Lock()
        with _explained():
            if key:
                account = service_account.Credentials.from_service_account_info
                self._credentials: Any = account(json.loads(key), scopes=_SCOPES)
            else:
                self._credentials, _ = google.auth.default(_SCOPES)

    def token(self) -> tuple[str, datetime]:
        credentials = self._credentials
        with self._renewing, _explained():
            if not credentials.token or _expiry(credentials) < datetime.now(UTC) + RENEW_WITH:
                credentials.refresh(self._request)
            return credentials.token, _expiry(credentials)

    @property
    def email(self) -> str | None:
        """None for a person's credentials, which cannot sign."""
        if getattr(self._credentials, "service_account_email", None) == "default":
            self.token()  # A machine learns its account's name with its first token.
        return getattr(self._credentials, "service_account_email", None)

    def sign(self, text: bytes) -> bytes:
        with _explained():
            if isinstance(self._credentials, Signing):
                return bytes(self._credentials.sign_bytes(text))
            return bytes(iam.Signer(self._request, self._credentials, self.email).sign(text))

    def confined_token(self, bucket: str, prefix: str) -> tuple[str, datetime]:
        """A token whose Credential Access Boundary lets it read and list one folder."""
        # A JSON string is also a string of the language that conditions are written in.
        objects = json.dumps(f"projects/_/buckets/{bucket}/objects/{prefix}", ensure_ascii=False)
        listed = "api.getAttribute('storage.googleapis.com/objectListPrefix', '')"
        rule = downscoped.AccessBoundaryRule(
            f"//storage.googleapis.com/projects/_/buckets/{bucket}",
            ["inRole:roles/storage.objectViewer"],
            downscoped.AvailabilityCondition(
                f"resource.name.startsWith({objects}) || "
                f"{listed}.startsWith({json.dumps(prefix, ensure_ascii=False)})"
            ),
        )
        boundary = downscoped.CredentialAccessBoundary([rule])
        confined = downscoped.Credentials(self._credentials, boundary)
        with self._renewing, _explained():
            confined.refresh(self._request)
        return str(confined.token), _expiry(confined)


def _expiry(credentials: Any) -> datetime:
    expiry: datetime = credentials.expiry
    return expiry.replace(tzinfo=UTC)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (DefaultCredentialsError, ValueError) as error:
        raise no_credentials(f"{error} Set GOOGLE_APPLICATION_CREDENTIALS or `storage`.") from None
    except GoogleAuthError as error:
        is_final = "invalid_grant" in str(error) or "PERMISSION_DENIED" in str(error)
        raise refused(str(error)) if is_final else unreachable(error) from None
