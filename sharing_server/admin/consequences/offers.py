"""A table as one state offers it, with the layers of keys that its policy is made of."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pydantic.alias_generators import to_camel

from sharing_server.admin.consequences.scope import Place
from sharing_server.catalogs.discovery import is_searched_from
from sharing_server.config.table_options import TableOptions
from sharing_server.config.views import ViewSettings
from sharing_server.policy.policy import Policy
from sharing_server.shares.share import (
    Share,
    SharedSchema,
    discovered_name,
    is_excluded,
    location_of,
)
from sharing_server.state import ServerState
from sharing_server.storage.location import Location


@dataclass(frozen=True)
class Offer:
    """A listed table, a discovered one, or the tables that a share or a schema may get later."""

    name: str
    """The table's full name."""
    location: Location | None
    """The table's location, or None where the offer stands for many tables."""
    options: TableOptions
    layers: dict[Place, TableOptions]
    """The keys as they are written: its share's defaults, its schema's, and its own."""
    mask_key: str = ""
    view: ViewSettings | None = None

    @property
    def fingerprint(self) -> str:
        """The policy's fingerprint, which changes when the table id that recipients see does."""
        properties = {name: [f"${name}"] for name in self.options.properties_used}
        return Policy.bind(self.options, properties, self.mask_key.encode() or b"none").fingerprint


def offer_of(
    share: Share, schema: SharedSchema, name: str, location: Location | None = None
) -> Offer:
    """Gives the offer of a listed table, or else of one that would be discovered under its name."""
    table, place = schema.listed.get(name.lower()), (share.name.lower(), schema.name.lower())
    layers = {place[:1]: share.settings.table_defaults, place: schema.settings.table_defaults}
    if table:
        layers[*place, name.lower()] = table
        name, location = table.name, location_of(table)
    if (view := table.view if table else None) and location:
        location = replace(location, derivation=None)  # Only what names its log makes it another.
    full_name, options = f"{share.name}.{schema.name}.{name}", schema.options_of(table or name)
    return Offer(full_name, location, options, layers, share.mask_key, view)


def discovered_at(state: ServerState, location: Location) -> Iterator[Offer]:
    """Yields the offers that schemas with `discover` make of a table, as far as names can tell."""
    for share, schema in state.shares.discovering:
        for root in (Location.parse(text).resolved() for text in schema.settings.discover):
            if not is_searched_from(root, location) or is_excluded(schema.settings, location, root):
                continue
            name = discovered_name(location, root)
            if name.lower() not in schema.listed and not state.shares.reserved.has(location):
                yield offer_of(share, schema, name, location)


def keys_written_in(options: TableOptions) -> set[str]:
    """Gives the keys that are set explicitly. `cdfEnabled` also counts as `historyShared`."""
    keys = {to_camel(name) for name in options.model_fields_set}
    return keys | {"historyShared"} if "cdfEnabled" in keys else keys
