"""Keyless access to Azure: Microsoft Entra tokens, and the delegation keys that they earn."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from azure.core.exceptions import AzureError, ClientAuthenticationError, HttpResponseError
from azure.identity import ClientSecretCredential, DefaultAzureCredential
from azure.storage.blob import BlobServiceClient

from sharing_server.config.storage import StorageSettings
from sharing_server.storage.azure.sas import SERVICE_VERSION, AzureKey
from sharing_server.storage.bucket import RENEWAL_MARGIN, no_credentials, refused, unreachable

if TYPE_CHECKING:
    from obstore.store import AzureBearerToken

_LONGEST_KEY_LIFE = timedelta(days=7) - RENEWAL_MARGIN
_CLOCK_SKEW = timedelta(minutes=15)
_ONELAKE_CLOCK_SKEW = timedelta(minutes=5)
_ONELAKE_RENEWAL = timedelta(minutes=10)


class AzureIdentity:
    """A Microsoft Entra identity, with its current user delegation key."""

    def __init__(
        self, account_url: str, settings: StorageSettings, *, is_onelake: bool = False
    ) -> None:
        self._is_onelake = is_onelake
        tenant, client = settings.option("tenant_id"), settings.option("client_id")
        self._credential: ClientSecretCredential | DefaultAzureCredential
        with _reporting_azure_failures():
            if tenant and client and (secret := settings.option("client_secret")):
                self._credential = ClientSecretCredential(tenant, client, secret)
            else:
                ids = ("managed_identity_client_id", "workload_identity_client_id")
                options = dict.fromkeys(ids, client) if client else {}
                self._credential = DefaultAzureCredential(**options)
            self._service = BlobServiceClient(
                account_url,
                self._credential,
                api_version=SERVICE_VERSION,
                retry_total=0,
                connection_timeout=5,
                read_timeout=10,
            )
        self._key: AzureKey | None = None
        self._renewing = threading.Lock()

    def token(self) -> "AzureBearerToken":
        with _reporting_azure_failures():
            token = self._credential.get_token("https://storage.azure.com/.default")
        return {"token": token.token, "expires_at": datetime.fromtimestamp(token.expires_on, UTC)}

    def key(self, seconds: int) -> AzureKey:
        """Gives a key that outlives what it is to sign, as far as the store allows."""
        start, needed, end = self._span(datetime.now(UTC), timedelta(seconds=seconds))
        with self._renewing, _reporting_azure_failures():
            if self._key is None or (self._key.expires or start) < needed:
                given = self._service.get_user_delegation_key(start, end)
                fields = {
                    "skoid": given.signed_oid,
                    "sktid": given.signed_tid,
                    "skt": given.signed_start,
                    "ske": given.signed_expiry,
                    "sks": given.signed_service,
                    "skv": given.signed_version,
                }
                self._key = AzureKey(str(given.value), {k: str(v) for k, v in fields.items()})
            return self._key

    def _span(self, now: datetime, wanted: timedelta) -> tuple[datetime, datetime, datetime]:
        """Gives a new key's start, the time until which an old one must last, and the new end."""
        if not self._is_onelake:
            needed = now + min(wanted, _LONGEST_KEY_LIFE - RENEWAL_MARGIN)
            return now - _CLOCK_SKEW, needed, needed + RENEWAL_MARGIN
        # OneLake's keys last an hour at most, and no longer than the token that asks for them.
        start = now - _ONELAKE_CLOCK_SKEW
        end = start + timedelta(hours=1)
        end = min(end, self.token()["expires_at"] or end)
        return start, min(now + wanted, end - _ONELAKE_RENEWAL), end


@contextmanager
def _reporting_azure_failures() -> Iterator[None]:
    try:
        yield
    except (ClientAuthenticationError, ValueError) as error:
        raise no_credentials(str(error)) from None
    except HttpResponseError as error:
        is_final = error.status_code in (400, 403, 404)
        raise refused(str(error)) if is_final else unreachable(error) from None
    except AzureError as error:
        raise unreachable(error) from None
