"""Requests to a recipient's container in Azure Blob Storage or Data Lake Storage."""

import re
import time
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import quote, urlencode

from sharing_server.errors import PushFailed
from sharing_server.push.client import GuardedClient, HttpReply
from sharing_server.push.stores.oauth import BearerTokens
from sharing_server.storage.azure.sas import SERVICE_VERSION, AzureKey, Sas

AUTHORITY = "https://login.microsoftonline.com"
_SAS_SECONDS = 6 * 3600


class AzureApi:
    """A `StoreApi` with an account key, a shared access signature, or a service principal."""

    create_only: ClassVar[Mapping[str, str]] = {"If-None-Match": "*"}

    def __init__(
        self, name: str, endpoint: str | None, options: Mapping[str, str], client: GuardedClient
    ) -> None:
        """Addresses a container named `container` or `container@account.dfs.core.windows.net`."""
        container, _, host = name.partition("@")
        account = host.partition(".")[0] or options["account_name"]
        host = host.replace(".dfs.", ".blob.") or f"{account}.blob.core.windows.net"
        self._url = f"{endpoint or f'https://{host}'}/{container}"
        self._resource, self._options = f"{account}/{container}", options
        self._tokens = None
        if "client_secret" in options:
            form = {key: options[key] for key in ("client_id", "client_secret")}
            form |= {
                "grant_type": "client_credentials",
                "scope": "https://storage.azure.com/.default",
            }
            url = f"{AUTHORITY}/{options['tenant_id']}/oauth2/v2.0/token"
            self._tokens = BearerTokens(client, url, lambda: form)

    async def request(
        self, method: str, path: str, query: Mapping[str, str], headers: dict[str, str], digest: str
    ) -> tuple[str, dict[str, str]]:
        headers = headers | {"x-ms-version": SERVICE_VERSION}
        if method == "PUT":
            headers["x-ms-blob-type"] = "BlockBlob"
        if self._tokens:
            headers |= await self._tokens.header()
        parts = (urlencode(query, quote_via=quote), "" if self._tokens else self._signature())
        url = f"{self._url}/{quote(path)}" if path else self._url
        return f"{url}?{'&'.join(filter(None, parts))}".removesuffix("?"), headers

    def listing_query(self, prefix: str, token: str | None) -> dict[str, str]:
        query = {"restype": "container", "comp": "list", "prefix": prefix, "maxresults": "1000"}
        return query | ({"marker": token} if token else {})

    def learn_from(self, reply: HttpReply) -> bool:
        return False

    def _signature(self) -> str:
        if given := self._options.get("sas_token"):
            if not re.fullmatch(r"[!$-~]+", given):
                raise PushFailed("sas_token must be the query of a URL, as Azure gives it.")
            return given.removeprefix("?")
        try:
            key = AzureKey(self._options["account_key"])
            sas = Sas(key, "rcwdl", "c", int(time.time()) + _SAS_SECONDS)
        except ValueError:
            raise PushFailed("account_key is not Base64. Copy all of it.") from None
        return f"{sas.query}&sig={sas.signature(self._resource.encode())}"
