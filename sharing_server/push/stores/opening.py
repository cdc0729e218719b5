"""Opens a destination's store with the destination's own credentials."""

from sharing_server.push.client import GuardedClient
from sharing_server.push.stores.azure import AzureApi
from sharing_server.push.stores.gcs import GcsApi
from sharing_server.push.stores.roles import keys_of_role
from sharing_server.push.stores.s3 import S3Api
from sharing_server.push.stores.store import DestinationStore, StoreApi
from sharing_server.push.targets import Destination, external_id
from sharing_server.storage.location import Location
from sharing_server.storage.sigv4 import AwsKeys


def open_store(destination: Destination, client: GuardedClient) -> DestinationStore:
    settings = destination.settings
    folder = Location.parse(settings.location)
    options = {key: destination.secret(text) for key, text in settings.options.items()}

    async def aws_keys() -> AwsKeys:
        if role := options.get("role_arn"):
            id = external_id(destination.owner, destination.known)
            return await keys_of_role(role, id, folder)
        key, secret = options["access_key_id"], options["secret_access_key"]
        return AwsKeys(key, secret, options.get("session_token"))

    api: StoreApi
    if settings.store_kind == "s3":
        api = S3Api(folder.bucket, settings.endpoint, options, aws_keys)
    else:
        kind = AzureApi if settings.store_kind == "azure" else GcsApi
        api = kind(folder.bucket, settings.endpoint, options, client)
    return DestinationStore(client, api, folder.prefix, settings.location)
