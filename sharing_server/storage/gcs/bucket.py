"""Buckets in Google Cloud Storage."""

from typing import TYPE_CHECKING
from urllib.parse import quote

from obstore.store import GCSStore, ObjectStore

from sharing_server.config.storage import StorageSettings
from sharing_server.storage.bucket import PATIENCE, VendedCredentials, ask_again_by, needing_extra
from sharing_server.storage.folder import DirectoryKeys
from sharing_server.storage.gcs.signing import GcsSigner

if TYPE_CHECKING:
    from obstore.store import GCSCredential


class GcsBucket:
    """A `Bucket` that is reached through Google's XML API."""

    def __init__(
        self, name: str, settings: StorageSettings, vended: VendedCredentials | None = None
    ) -> None:
        self._endpoint = settings.endpoint or "https://storage.googleapis.com"
        self._name, self._vended = name, vended
        # The bucket goes in the path: with an underscore it would not do as a host name.
        self._public_url = f"{settings.public_endpoint or self._endpoint}/{name}"
        if not vended:
            with needing_extra("gcs"):
                from sharing_server.storage.gcs.identity import GoogleIdentity
            self._identity = GoogleIdentity(settings.option("service_account_key"))

    def new_store(self) -> ObjectStore:
        return GCSStore(
            self._name, base_url=self._endpoint, credential_provider=self._credential, **PATIENCE
        )

    def signer(self, prefix: str, signed_at: int, lifetime_seconds: int) -> GcsSigner | None:
        if self._vended or not (email := self._identity.email):
            return None
        url = f"{self._public_url}/{quote(prefix)}"
        return GcsSigner(url, email, self._identity.sign, signed_at, lifetime_seconds)

    def directory_keys(self, path: str, seconds: int) -> DirectoryKeys:
        """Gives a token for one folder. Google alone decides how long it lasts."""
        token, expires = self._identity.confined_token(self._name, f"{path}/" if path else "")
        return DirectoryKeys("gcpOauthToken", {"oauthToken": token}, expires)

    def signed_get(self, path: str, *, as_listing: bool) -> tuple[str, dict[str, str]]:
        listing = f"?list-type=2&max-keys=1&prefix={quote(path, safe='')}"
        url = f"{self._endpoint}/{self._name}{listing if as_listing else '/' + quote(path)}"
        return url, {"Authorization": f"Bearer {self._credential()['token']}"}

    def _credential(self) -> "GCSCredential":
        if self._vended:
            return {"token": self._vended.values.get("gcs.oauth-token", ""), "expires_at": None}
        token, expires = self._identity.token()
        return {"token": token, "expires_at": ask_again_by(expires)}
