"""Containers in Azure Blob Storage and Data Lake Storage, which one API serves alike."""

import os
import time
from base64 import b64decode
from typing import TYPE_CHECKING
from urllib.parse import quote

from obstore.store import AzureStore, ObjectStore

from sharing_server.config.storage import StorageSettings
from sharing_server.storage.azure.sas import SERVICE_VERSION, AzureKey, AzureSigner, Sas
from sharing_server.storage.bucket import PATIENCE, VendedCredentials, needing_extra, no_credentials
from sharing_server.storage.folder import DirectoryKeys

if TYPE_CHECKING:
    from obstore.store import AzureCredential


_ONELAKE_DOMAIN = ".fabric.microsoft.com"


class AzureContainer:
    """A `Bucket` that is an Azure container, or a OneLake workspace."""

    def __init__(
        self, name: str, settings: StorageSettings, vended: VendedCredentials | None = None
    ) -> None:
        """Signs in to a container named `container` or `container@account.dfs.core.windows.net`."""
        container, _, host = name.partition("@")
        usual = _from_environment()
        is_onelake = host.endswith(_ONELAKE_DOMAIN)
        account = host.partition(".")[0] or settings.option("account_name") or usual["account"]
        if is_onelake:  # Its regional and private hosts have other names, but no other account.
            account = "onelake"
        if not account:
            raise no_credentials("name the account: container@account.dfs.core.windows.net")
        if usual["account"] not in (None, account):
            usual = dict.fromkeys(usual)
        suffix = usual["suffix"] or "core.windows.net"
        host = host.replace(".dfs.", ".blob.") or f"{account}.blob.{suffix}"
        endpoint = (settings.endpoint or usual["endpoint"] or f"https://{host}").rstrip("/")
        self._resource = f"{account}/{container}"
        self._public_url = f"{settings.public_endpoint or endpoint}/{container}"
        self._endpoint, self._vended = endpoint, vended

        self._account_key = settings.option("account_key")
        if not settings.option("client_id"):
            self._account_key = self._account_key or usual["key"]
        if self._account_key:
            _require_base64(self._account_key)
        elif not vended:
            with needing_extra("azure"):
                from sharing_server.storage.azure.identity import AzureIdentity
            self._identity = AzureIdentity(endpoint, settings, is_onelake=is_onelake)

    def new_store(self) -> ObjectStore:
        account, _, container = self._resource.partition("/")
        return AzureStore(
            container,
            account_name=account,
            endpoint=self._endpoint,
            credential_provider=self._credential,
            **PATIENCE,
        )

    def signer(self, prefix: str, signed_at: int, lifetime_seconds: int) -> AzureSigner | None:
        if self._vended:
            return None  # In a URL, the catalog's signature would open the whole table.
        return AzureSigner(
            f"{self._public_url}/{quote(prefix)}",
            f"{self._resource}/{prefix}",
            self._key(lifetime_seconds),
            signed_at + lifetime_seconds,
        )

    def directory_keys(self, path: str, seconds: int) -> DirectoryKeys:
        sas = Sas(self._key(seconds), "rl", "d" if path else "c", int(time.time()) + seconds)
        depth = f"&sdd={path.count('/') + 1}" if path else ""
        signature = sas.signature(f"{self._resource}/{path}".rstrip("/").encode())
        token = f"{sas.query}{depth}&sig={signature}"
        return DirectoryKeys("azureUserDelegationSas", {"sasToken": token}, sas.expires)

    def signed_get(self, path: str, *, as_listing: bool) -> tuple[str, dict[str, str]]:
        url, headers = f"{self._endpoint}/{self._resource.partition('/')[2]}", {}
        listing = f"?restype=container&comp=list&maxresults=1&prefix={quote(path, safe='')}&"
        url += listing if as_listing else f"/{quote(path)}?"
        if self._vended:
            url += self._vended.values.get("azure.sas-token", "").removeprefix("?")
        elif self._account_key:
            sas = Sas(AzureKey(self._account_key), "rl", "c", int(time.time()) + 900)
            url += f"{sas.query}&sig={sas.signature(self._resource.encode())}"
        else:
            token = self._identity.token()["token"]
            headers = {"Authorization": f"Bearer {token}", "x-ms-version": SERVICE_VERSION}
        return url, headers

    def _key(self, seconds: int) -> AzureKey:
        return AzureKey(self._account_key) if self._account_key else self._identity.key(seconds)

    def _credential(self) -> "AzureCredential":
        if self._vended:
            return {"sas_token": self._vended.values.get("azure.sas-token", ""), "expires_at": None}
        if self._account_key:
            return {"access_key": self._account_key, "expires_at": None}
        return self._identity.token()


def _from_environment() -> dict[str, str | None]:
    """Reads the variables of the Azure command line, and of Delta's Rust and Python libraries."""
    parts = (p.partition("=") for p in os.getenv("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    connection = {key.strip().lower(): value.strip() for key, _, value in parts}

    def first(key: str, *names: str) -> str | None:
        given = (os.getenv(f"AZURE_STORAGE_{name}") for name in names)
        return next(filter(None, given), connection.get(key.lower()))

    return {
        "account": first("AccountName", "ACCOUNT_NAME", "ACCOUNT"),
        "key": first("AccountKey", "ACCOUNT_KEY", "KEY"),
        "endpoint": first("BlobEndpoint", "ENDPOINT"),
        "suffix": first("EndpointSuffix"),
    }


def _require_base64(key: str) -> None:
    try:
        b64decode(key, validate=True)
    except ValueError:
        raise no_credentials("the account key is not Base64; copy all of it") from None
