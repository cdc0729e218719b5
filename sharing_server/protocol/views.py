"""How a reply shows its table: as the log has it, or in plain copies where that will not do."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sharing_server.delta.arrow_types import arrow_type
from sharing_server.delta.changes import Change
from sharing_server.delta.definition import Definition
from sharing_server.delta.files import FileBatch
from sharing_server.delta.selection import Part, Selection
from sharing_server.delta.table import Head
from sharing_server.errors import Unsupported
from sharing_server.protocol.call import Call
from sharing_server.protocol.client import Format
from sharing_server.rewrite.orders import Order, filled, labelled, orders_of
from sharing_server.rewrite.recipe import Recipe, recipe_for

_FEW_FILES = 100
_FEW_BYTES = 256 << 20


@dataclass(frozen=True)
class Candidates:
    """A snapshot's files, for hints and pages to choose among."""

    files: Selection
    definition: Definition
    """What their statistics and partition values follow."""
    are_ready: bool = True


@dataclass(frozen=True)
class View:
    """As the log has it."""

    format: Format

    def shown(self, definition: Definition) -> Definition:
        return definition

    async def candidates(self, files: Selection, definition: Definition) -> Candidates:
        return Candidates(files, definition)

    async def ready(self, files: Selection, definition: Definition) -> Selection:
        """Some candidates that were not ready, as a reply can name them."""
        return files

    async def of_changes(self, changes: list[Change], *, change_feed: bool) -> list[Change]:
        return changes


@dataclass(frozen=True)
class PlainView(View):
    call: Call
    head: Head

    def shown(self, definition: Definition) -> Definition:
        return self.recipe(definition).definition

    def recipe(self, definition: Definition) -> Recipe:
        return recipe_for(definition, self.head.definition, self.call.grant.policy.redaction)

    async def candidates(self, files: Selection, definition: Definition) -> Candidates:
        """Under a redaction all is copied first, so that hints and totals can tell of nothing
        else. A large table that is only being converted is copied as far as it is asked for."""
        batches = await asyncio.to_thread(self.labelled, files, definition)
        files = Selection(map(Part, batches))
        work = files.where(lambda batch: batch["needs_copy"]).totals()
        is_small = work.files <= _FEW_FILES and work.size <= _FEW_BYTES
        if self.call.grant.policy.redaction or is_small:
            return Candidates(await self.ready(files, definition), self.shown(definition))
        return Candidates(files, definition, are_ready=False)

    async def ready(self, files: Selection, definition: Definition) -> Selection:
        batches = [(FileBatch(part.pick(part.batch.rows)), definition) for part in files]
        return Selection(map(Part, await self._filled(batches)))

    async def of_changes(self, changes: list[Change], *, change_feed: bool) -> list[Change]:
        def label(change: Change) -> tuple[FileBatch, Definition]:
            recipe = self.recipe(change.definition)
            return labelled(change.files, recipe, change_feed=change_feed), change.definition

        batches = await self._filled(await asyncio.to_thread(lambda: [*map(label, changes)]))
        return [
            replace(change, files=batch) for change, batch in zip(changes, batches, strict=True)
        ]

    def labelled(self, files: Selection, definition: Definition) -> list[FileBatch]:
        batches = (FileBatch(part.pick(part.batch.rows)) for part in files)
        return [labelled(batch, self.recipe(definition), change_feed=False) for batch in batches]

    def orders(self, batches: Sequence[tuple[FileBatch, Definition]]) -> list[Order]:
        return [order for files, at in batches for order in orders_of(files, self.recipe(at))]

    async def _filled(self, batches: Sequence[tuple[FileBatch, Definition]]) -> list[FileBatch]:
        rewriter, seconds = self.call.rewriter, self.call.settings.rewrite_wait_seconds
        assert rewriter
        orders = await asyncio.to_thread(self.orders, batches)
        copies = await rewriter.copies(orders, self.call.folders(self.head), seconds or None)
        return await asyncio.to_thread(
            lambda: [filled(files, self.recipe(at), copies) for files, at in batches]
        )


def choose_view(
    call: Call, head: Head, definitions: Collection[Definition], has_vectors: bool
) -> View:
    """A client that can read the originals, and may, gets them."""
    redaction = call.grant.policy.redaction
    if not redaction:
        try:
            return View(call.client.choose_format(definitions, has_vectors))
        except Unsupported:
            if call.rewriter is None:
                raise
    recipes = [recipe_for(each, head.definition, redaction) for each in definitions]
    if redaction or Format.DELTA in call.client.formats:
        for column in (column for recipe in recipes for column in recipe.columns):
            arrow_type(column)  # Refuses a type that no copy can hold, in whatever format.
    format = call.client.choose_format([recipe.definition for recipe in recipes], False)
    return PlainView(format, call, head)
