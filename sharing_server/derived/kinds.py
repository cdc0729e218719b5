"""Chooses the class of a derived table. `state.py` hands this to the registry."""

from sharing_server.catalogs.iceberg import IcebergCatalog
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.config.shares import PARQUET
from sharing_server.derived.folders.table import FolderTable
from sharing_server.derived.iceberg.table import IcebergSource
from sharing_server.derived.table import DerivedTable
from sharing_server.derived.views.table import ViewTable
from sharing_server.shares.view_locations import definition_at
from sharing_server.storage.location import Location


def open_derived(tables: TableRegistry, location: Location) -> DerivedTable:
    if view := definition_at(location):
        return ViewTable(tables, location, view)
    if location.is_in_catalog:
        return _open_iceberg(tables, location)
    assert location.derivation == PARQUET
    return FolderTable(tables, location)


def _open_iceberg(tables: TableRegistry, location: Location) -> DerivedTable:
    catalog = tables.catalog(location)
    assert isinstance(catalog, IcebergCatalog)
    return IcebergSource(tables, location, catalog)
