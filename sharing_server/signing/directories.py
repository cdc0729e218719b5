"""Directory access: credentials with which an engine reads a table's folder for itself."""

from sharing_server.config.recipients import utc_text
from sharing_server.errors import Forbidden, InvalidRequest, Unsupported
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.storage.folder import DirectoryKeys
from sharing_server.storage.location import Location

_MARGIN_SECONDS = 30
"""Time for the store to answer in, and for its clock to differ by."""


async def directory_keys(table: GrantedTable, location: Location) -> DirectoryKeys:
    """Issues credentials for the table's location, or for one of its auxiliary ones."""
    shared = table.grant.table
    if "dir" not in shared.options.access_modes:
        raise Unsupported(
            "This table gives no directory access. Query it for file URLs, or ask the provider "
            "to add dir to its accessModes."
        )
    if location not in (shared.location, *table.policy.auxiliary_locations):
        raise InvalidRequest("The location must be one that the table's metadata gives.")

    async def issue() -> DirectoryKeys:
        await table.latest_snapshot()  # Refuses what is no table, or is catalog-managed.
        recipient, usual = (
            table.grant.recipient,
            table.settings.temporary_credential_validity_seconds,
        )
        seconds = max(1, int(min(usual, recipient.seconds_of_contract - _MARGIN_SECONDS)))
        keys = await table.tables.stores.folder(location).directory_keys(seconds)
        if recipient.contract_ends and keys.expires > recipient.contract_ends:
            raise Forbidden(
                "The store's shortest credentials would outlast your contract, which ends at "
                f"{utc_text(recipient.contract_ends)}. Query the table for file URLs instead."
            )
        return keys

    return await table.attempt(issue)
