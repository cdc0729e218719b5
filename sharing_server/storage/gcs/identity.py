"""A Google service account, from a key or from the machine: its tokens and its signature."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import google.auth
from google.auth import downscoped, iam
from google.auth.credentials import Signing
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.auth.transport.requests import Request
from google.oauth2 import service_account

from sharing_server.errors import BrokenTable
from sharing_server.storage.bucket import (
    RENEWAL_MARGIN,
    is_refusal,
    no_credentials,
    refused,
    unreachable,
)

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


_REMEDY_FOR_SIGNING = (
    "The server's Google identity cannot sign file URLs. The provider must give it a service "
    "account with the role Service Account Token Creator on itself (on GKE, with the annotation "
    "iam.gke.io/gcp-service-account), or set proxy: true under `storage`."
)


class _Transport(threading.local):
    """Notes the status of each thread's last reply, which google-auth's errors leave out."""

    def __init__(self) -> None:
        self._request = Request()
        self.status = 0

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.status = 0
        reply = self._request(*arguments, **options | {"timeout": 10})
        self.status = reply.status
        return reply


class GoogleIdentity:
    """The server's Google credentials, which are renewed early."""

    def __init__(self, key: str | None) -> None:
        self._request = _Transport()
        self._renewing = threading.Lock()
        with self._reporting_google_failures():
            if key:
                account = service_account.Credentials.from_service_account_info
                self._credentials: Any = account(json.loads(key), scopes=_SCOPES)
            else:
                self._credentials, _ = google.auth.default(_SCOPES)

    def token(self) -> tuple[str, datetime]:
        credentials = self._credentials
        with self._renewing, self._reporting_google_failures():
            if not credentials.token or _expiry(credentials) < datetime.now(UTC) + RENEWAL_MARGIN:
                credentials.refresh(self._request)
            return credentials.token, _expiry(credentials)

    @property
    def email(self) -> str | None:
        """The service account's address. None for a person's credentials, which cannot sign."""
        if getattr(self._credentials, "service_account_email", None) == "default":
            self.token()  # A machine learns its account's name with its first token.
        return getattr(self._credentials, "service_account_email", None)

    def sign(self, text: bytes) -> bytes:
        """Signs as the service account, with its key or else through the IAM API."""
        if "@" not in (self.email or ""):  # GKE names its identity pool: PROJECT.svc.id.goog.
            raise BrokenTable(_REMEDY_FOR_SIGNING, detail=f"{self.email} is no service account")
        with self._reporting_google_failures(
            lambda detail: BrokenTable(_REMEDY_FOR_SIGNING, detail=detail)
        ):
            if isinstance(self._credentials, Signing):
                return bytes(self._credentials.sign_bytes(text))
            return bytes(iam.Signer(self._request, self._credentials, self.email).sign(text))

    def confined_token(self, bucket: str, prefix: str) -> tuple[str, datetime]:
        """Gives a token whose Credential Access Boundary lets it read and list one folder."""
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
        with self._renewing, self._reporting_google_failures():
            confined.refresh(self._request)
        return str(confined.token), _expiry(confined)

    @contextmanager
    def _reporting_google_failures(
        self, refusal: Callable[[str], BrokenTable] = refused
    ) -> Iterator[None]:
        self._request.status = 0
        try:
            yield
        except (DefaultCredentialsError, ValueError) as error:
            remedy = "Set GOOGLE_APPLICATION_CREDENTIALS or `storage`."
            raise no_credentials(f"{error} {remedy}") from None
        except GoogleAuthError as error:
            status = self._request.status
            raise refusal(str(error)) if is_refusal(status) else unreachable(error) from None


def _expiry(credentials: Any) -> datetime:
    expiry: datetime = credentials.expiry
    return expiry.replace(tzinfo=UTC)
