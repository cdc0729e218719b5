"""Directory access: credentials with which an engine reads a table's folder for itself."""

from typing import Any

from sharing_server.access.shares import SharedTable
from sharing_server.errors import InvalidRequest, Unsupported
from sharing_server.protocol.call import Call
from sharing_server.protocol.query import Fields, text
from sharing_server.storage.location import Location


def access_fields(table: SharedTable) -> dict[str, Any]:
    """For listings and metadata. Where a table is stays private unless it can be read there."""
    options = table.options
    if "dir" not in options.access_modes:
        return {}
    others = [str(Location.parse(location)) for location in options.auxiliary_locations]
    return {
        "location": str(table.location),
        **({"auxiliaryLocations": others} if others else {}),
        "accessModes": list(options.access_modes),
    }


async def directory_reply(call: Call, body: Fields) -> dict[str, Any]:
    table = call.grant.table
    if "dir" not in table.options.access_modes:
        raise Unsupported(
            "This table gives no directory access. Query it for file URLs, or ask the provider "
            "to add dir to its accessModes."
        )
    asked = text(body, "location")
    location = Location.parse(asked) if asked else table.location
    if location not in (table.location, *call.grant.policy.auxiliary_locations):
        raise InvalidRequest("The location must be one that the table's metadata gives.")
    await call.head()  # Refuses what is no table, or one whose log a catalog has the last word on.
    seconds = call.settings.temporary_credential_validity_seconds
    keys = await call.tables.stores.folder(location).directory_keys(seconds)
    expires = int(keys.expires.timestamp() * 1000)
    return {
        "credentials": {
            "location": str(location),
            keys.kind: keys.values,
            "expirationTime": expires,
        }
    }
