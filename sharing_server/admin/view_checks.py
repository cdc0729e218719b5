"""Tries a view against its sources' columns, and previews it. Nothing is stored for either."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from sharing_server import threads
from sharing_server.admin.edits.change import AccessChange
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.derived.views.children import run_in_a_child
from sharing_server.derived.views.failures import ViewFailure, ViewInterrupted, cause_of
from sharing_server.derived.views.plans import ViewPlan
from sharing_server.derived.views.sql.parsing import ParsedSql
from sharing_server.derived.views.tasks import FirstRows
from sharing_server.errors import ConfigError, Unavailable
from sharing_server.shares.view_locations import ViewDefinition, definition_at, view_location
from sharing_server.state import ServerState

_PATIENCE_SECONDS = 10
_PREVIEW_SECONDS = 20


def changed_views(change: AccessChange) -> Iterator[ViewDefinition]:
    """Yields the views that an edit makes or alters. A restore brings back whatever there was."""
    places = (place for place in change.scope.places if len(place) == 3)
    for share, schema, name in sorted(places) if change.scope.way != "restore" else ():
        old, new = (
            getattr(revision.listed_table(share, schema, name), "view", None)
            for revision in (change.before.revision, change.revision)
        )
        if new and new != old:
            view = definition_at(view_location(new, f"{share}.{schema}.{name}", is_stored=True))
            yield from filter(None, [view])


async def require_sound(state: ServerState, view: ViewDefinition) -> None:
    """Raises ConfigError for a mistake in a view. If a source is away, only its syntax is tried."""
    try:
        await threads.compute(ParsedSql, view.sql)
        with suppress(ViewFailure, ViewInterrupted, TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await ViewPlan.of(state.tables, view)
    except ConfigError as error:
        raise ConfigError(f"{view.name}: {error.message}", at=error.place) from None


async def planned_configuration(state: ServerState, view: ViewDefinition) -> TableConfiguration:
    """Gives the columns and partitions that a view would have now, without computing it."""
    shape = (await ViewPlan.of(state.tables, view)).layout.shape
    return TableConfiguration(shape.protocol(None), shape.metadata("planned"), 0)


async def first_rows(
    state: ServerState, view: ViewDefinition, count: int
) -> tuple[ViewPlan, pa.Table]:
    """Computes some of a view's rows, for an admin who is waiting."""
    try:
        async with asyncio.timeout(2 * _PREVIEW_SECONDS):
            plan = await ViewPlan.of(state.tables, view)
            task = FirstRows(await plan.query(), plan.layout, count)
            return plan, await run_in_a_child(state.tables, task, _PREVIEW_SECONDS)
    except TimeoutError:
        raise Unavailable("The server is busy with other views. Try again.") from None
    except (ViewFailure, ViewInterrupted) as error:
        raise ConfigError(f"There is no preview: {cause_of(error)}") from None
