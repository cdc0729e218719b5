"""Shares, schemas and tables, from the config and the database alike."""

from collections.abc import Iterable
from dataclasses import dataclass

from sharing_server import threads
from sharing_server.admin.definitions import Definitions
from sharing_server.admin.etags import etag_of
from sharing_server.admin.views.paging import Listing, Search
from sharing_server.admin.views.view import View, source_of
from sharing_server.config.document import Document
from sharing_server.config.shares import SchemaSettings, ShareSettings, TableSettings
from sharing_server.config.table_options import TableOptions
from sharing_server.database.revision import StoredSchema, StoredShare
from sharing_server.errors import NotFound
from sharing_server.paging import Page
from sharing_server.shares.share import Share, SharedSchema, SharedTable
from sharing_server.state import ServerState


@dataclass(frozen=True)
class ShareView(View):
    """A share. Listings leave `schemas` out."""

    model = ShareSettings

    table_count: int
    """The number of its tables, without those that it discovers."""
    recipient_count: int


@dataclass(frozen=True)
class SchemaView(View):
    """A schema. Listings leave `tables` out."""

    model = SchemaSettings

    share: str


@dataclass(frozen=True)
class TableView(View):
    """A table."""

    model = TableSettings

    share: str
    schema: str
    discovered: bool
    """Whether its schema discovers it.

    If so it has the schema's `tableDefaults`, until it is given keys of its own.
    """


class ShareViews:
    """The views of the shares, schemas and tables that are on offer in one state."""

    def __init__(self, state: ServerState, sources: Definitions) -> None:
        self._state, self._sources = state, sources

    def shares(self, listing: Listing) -> Page[ShareView]:
        state = self._state
        own = {share.name.lower(): share for share in state.settings.shares}
        own |= {name: stored.settings for name, stored in state.revision.shares.items()}
        page = listing.page_of_keys(
            name
            for name, share in own.items()
            if listing.finds(name, share.display_name, share.comment)
            and self._is_from(listing, name)
        )
        return Page([self.share(name, whole=False) for name in page.items], page.next_page_token)

    def share(self, name: str, *, whole: bool = True) -> ShareView:
        share, file = self._share(name), self._sources.file_of_share(name.lower())
        values = share.settings.as_values("schemas")
        if whole:
            values["schemas"] = [self.schema(name, each).settings for each in share.schemas]
        return ShareView(
            settings=values,
            name=share.name,
            source=source_of(file),
            file=file,
            etag=share_etag(share.stored) if share.stored else etag_of(share.settings.as_values()),
            table_count=sum(len(schema.listed) for schema in share.schemas.values()),
            recipient_count=self._state.holders_of(name).count_recipients(),
        )

    def schemas(self, share: str, search: Search) -> Page[SchemaView]:
        page = search.page_of_keys(filter(search.finds, self._share(share).schemas))
        return Page([self.schema(share, n, whole=False) for n in page.items], page.next_page_token)

    def schema(self, share: str, name: str, *, whole: bool = True) -> SchemaView:
        owner, settings = self._share(share), self._schema(share, name).settings
        stored = owner.stored.schemas[name.lower()] if owner.stored else None
        values = settings.as_values(*([] if whole else ["tables"]))
        file = self._sources.file_of_share(share.lower())
        return SchemaView(
            settings=schema_values(stored) if stored and whole else values,
            name=settings.name,
            source=source_of(file),
            file=file,
            etag=schema_etag(stored) if stored else etag_of(settings.as_values()),
            share=owner.name,
        )

    async def tables(self, listing: Listing, share: str = "", schema: str = "") -> Page[TableView]:
        if schema:
            self._schema(share, schema)
        names = [share.lower()] if share else self._state.shares
        shares = [self._share(name) for name in names if self._is_from(listing, name)]
        page = await page_of_tables(shares, listing, schema)
        views = await threads.PAGES.run(lambda: [*map(self.view_of, page.items)])
        return Page(views, page.next_page_token)

    async def table(self, share: str, schema: str, name: str) -> SharedTable:
        found = await self._schema(share, schema).table(name)
        if found is None or found.name.lower() != name.lower():  # Or it is a former name.
            raise NotFound(f'The schema {share}.{schema} has no table "{name}".')
        return found

    def view_of(self, table: SharedTable) -> TableView:
        listed = self._schema(table.share, table.schema).listed.get(table.name.lower())
        file = self._sources.file_of_share(table.share.lower())
        values = (
            listed.as_values() if listed else {"name": table.name, "location": str(table.location)}
        )
        return TableView(
            settings=values,
            name=table.name,
            source=source_of(file),
            file=file,
            etag=etag_of(values),
            share=table.share,
            schema=table.schema,
            discovered=listed is None,
        )

    def policy_of(self, view: TableView) -> Document:
        """Gives the keys that are in force for a table, with its schema's defaults."""
        table = self._schema(view.share, view.schema).known_table(view.name.lower())
        options = table.options if table else TableOptions()
        keys = options.model_dump(
            mode="json", by_alias=True, exclude_defaults=True, exclude={"cdf_enabled"}
        )
        return keys | {"historyShared": options.shares_history}

    def _is_from(self, listing: Listing, share: str) -> bool:
        return listing.source in (None, source_of(self._sources.file_of_share(share)))

    def _share(self, name: str) -> Share:
        if name.lower() not in self._state.shares:
            raise NotFound(f'There is no share "{name}".')
        return self._state.shares[name.lower()]

    def _schema(self, share: str, name: str) -> SharedSchema:
        if (schema := self._share(share).schemas.get(name.lower())) is None:
            raise NotFound(f'The share {share} has no schema "{name}".')
        return schema


async def page_of_tables(
    shares: Iterable[Share], search: Search, only_schema: str = ""
) -> Page[SharedTable]:
    """Gives a page of some shares' tables by full name.

    The search looks at that and the comment.
    """
    schemas = {
        f"{share.name.lower()}.{key}.": (schema, await schema.table_names())
        for share in shares
        for key, schema in share.schemas.items()
        if only_schema.lower() in ("", key)
    }

    def choose() -> Page[SharedTable]:
        found = {
            prefix + name: (schema, name)
            for prefix, (schema, names) in schemas.items()
            for name in names
            if search.finds(prefix + name)
            or (name in schema.listed and search.finds(schema.listed[name].comment))
        }
        page = search.page_of_keys(found)
        tables = (schema.known_table(name) for schema, name in map(found.__getitem__, page.items))
        return Page([*filter(None, tables)], page.next_page_token)

    return await threads.PAGES.run(choose)


def schema_values(stored: StoredSchema) -> Document:
    tables = [stored.tables[name].as_values() for name in sorted(stored.tables)]
    return stored.settings.as_values() | {"tables": tables}


def share_etag(stored: StoredShare) -> str:
    return etag_of(stored.settings.as_values(), sorted(map(schema_etag, stored.schemas.values())))


def schema_etag(stored: StoredSchema) -> str:
    return etag_of(stored.settings.as_values(), hex(stored.digest))


def table_etag(table: TableSettings) -> str:
    return etag_of(table.as_values())
