"""Warns of grants that cannot work, when they are made and not when the recipient first asks."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from sharing_server.access.recipient import Recipient
from sharing_server.admin.explain import missing_properties
from sharing_server.admin.readers import SPARK
from sharing_server.config.settings import Settings
from sharing_server.errors import PolicyDoesNotFit, SharingError
from sharing_server.scan.planner import shown_configuration
from sharing_server.state import ServerState

_PATIENCE_SECONDS = 5


def warnings_from_settings(
    settings: Settings, recipient: Recipient, shares: Collection[str]
) -> list[str]:
    """What can be told without opening a table."""
    warnings, held = [], {name.lower() for name in shares}
    for share in (share for share in settings.shares if share.name.lower() in held):
        if not any(schema.tables or schema.discover for schema in share.schemas):
            warnings.append(f"The share {share.name} has no tables.")
        for schema in share.schemas:
            named = [(table.name, schema.options_of(table)) for table in schema.tables]
            for name, options in (
                *named,
                *([("*", schema.table_defaults)] if schema.discover else []),
            ):
                if lacking := missing_properties(options.properties_used, recipient):
                    warnings.append(
                        f"{recipient.name} cannot read {share.name}.{schema.name}.{name}: "
                        f"it lacks {lacking}."
                    )
    return warnings


async def warnings_from_tables(state: ServerState, recipient: Recipient) -> list[str]:
    """Tries the recipient's properties on the columns that they are for, for a few seconds.

    A table that does not open is passed by: that is for `check`.
    """
    warnings = []
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            schemas = (
                each for share in recipient.shares.values() for each in share.schemas.values()
            )
            for table in [t for s in schemas if s.uses_properties for t in await s.tables()]:
                try:
                    if table.options.properties_used:
                        grant = await recipient.grant(table.share, table.schema, table.name)
                        await shown_configuration(state.granted_table(grant), SPARK)
                except PolicyDoesNotFit as error:
                    warnings.append(f"{recipient.name} cannot read {table}: {error.detail}.")
                except SharingError:
                    pass
    return warnings
