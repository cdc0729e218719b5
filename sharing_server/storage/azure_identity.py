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
from sharing_server.storage.azure_sas import SERVICE_VERSION, AzureKey
from sharing_server.storage.bucket import RENEW_WITH, no_credentials, refused, unreachable

if TYPE_CHECKING:
    from obstore.store import AzureBearerToken

_LONGEST_KEY_LIFE = timedelta(days=7) - RENEW_WITH
_CLOCK_SKEW = timedelta(minutes=15)


class AzureIdentity:
    def __init__(self, account_url: str, settings: StorageSettings) -> None:
        tenant, client = settings.option("tenant_id"), settings.option("client_id")
        self._credential: ClientSecretCredential | DefaultAzureCredential
        with _explained():
            if tenant and client and (secret := settings.option("client_secret")):
                self._credential = ClientSecretCredential(tenant, client, secret)
            else:
                ids = ("managed_identity_client_id", "workload_identity_client_id")
                self._credential = DefaultAzureCredential(
                    **dict.fromkeys(ids if client else (), client)
                )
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
        with _explained():
            token = self._credential.get_token("https://storage.azure.com/.default")
        return {"token": token.token, "expires_at": datetime.fromtimestamp(token.expires_on, UTC)}

    def key(self, seconds: int) -> AzureKey:
        """A key that outlives what it is to sign."""
        now = datetime.now(UTC)
        needed = now + min(timedelta(seconds=seconds), _LONGEST_KEY_LIFE - RENEW_WITH)
        with self._renewing, _explained():
            if self._key is None or (self._key.expires or now) < needed:
                given = self._service.get_user_delegation_key(
                    now - _CLOCK_SKEW, needed + RENEW_WITH
                )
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


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (ClientAuthenticationError, ValueError) as error:
        raise no_credentials(str(error)) from None
    except HttpResponseError as error:
        is_final = error.status_code in (400, 403, 404)
        raise refused(str(error)) if is_final else unreachable(error) from None
    except AzureError as error:
        raise unreachable(error) from None
