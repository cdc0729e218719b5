"""What the searches of schemas have found, and where they have failed."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from sharing_server.errors import NotFound, SharingError
from sharing_server.shares.share import Share, SharedSchema

_PATIENCE_SECONDS = 3


async def search_faults(schema: SharedSchema) -> list[SharingError]:
    """Gives what keeps a schema from discovering tables.

    To recipients a missing folder is an empty one, as a bucket cannot tell the two apart.
    """
    message = "A folder under discover is missing, so no table is found there."
    missing = await schema.missing_folders()
    return [*schema.faults, *(NotFound(message, detail=str(root)) for root in missing)]


async def faults_by_schema(
    schemas: Iterable[tuple[Share, SharedSchema]],
) -> dict[str, list[SharingError]]:
    """Gives the faults of the schemas that answer in a few seconds, by SHARE.SCHEMA."""
    found = {}

    async def look(name: str, schema: SharedSchema) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                found[name] = await search_faults(schema)

    await asyncio.gather(
        *(
            look(f"{share.name}.{schema.name}", schema)
            for share, schema in schemas
            if schema.settings.discover
        )
    )
    return {name: found[name] for name in sorted(found) if found[name]}


def schemas_of(shares: Iterable[Share]) -> list[tuple[Share, SharedSchema]]:
    """Gives the schemas of those shares that discover tables."""
    return [(s, schema) for s in shares if s.discovers for schema in s.schemas.values()]


async def count_with_discovered(share: Share) -> int | None:
    """Counts the tables of a share that discovers some. It gives None if that takes too long."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return sum([len(await schema.table_names()) for schema in share.schemas.values()])
    return None
