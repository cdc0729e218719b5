"""The protocol's fields and reply for directory access."""

from typing import Any

from sharing_server.doors.sharing.query import Fields, text
from sharing_server.doors.sharing.request import TableRequest
from sharing_server.shares.share import SharedTable
from sharing_server.signing.directories import directory_keys
from sharing_server.storage.location import Location


def access_fields(table: SharedTable) -> dict[str, Any]:
    """Gives a table's location and access modes. They stay private unless it can be read there."""
    options = table.options
    if "dir" not in options.access_modes:
        return {}
    others = [str(Location.parse(location)) for location in options.auxiliary_locations]
    return {
        "location": str(table.location),
        **({"auxiliaryLocations": others} if others else {}),
        "accessModes": list(options.access_modes),
    }


async def directory_reply(request: TableRequest, body: Fields) -> dict[str, Any]:
    asked = text(body, "location")
    location = Location.parse(asked) if asked else request.granted.grant.table.location
    keys = await directory_keys(request.granted, location)
    expires = int(keys.expires.timestamp() * 1000)
    return {
        "credentials": {
            "location": str(location),
            keys.kind: keys.values,
            "expirationTime": expires,
        }
    }
