"""A SQL catalog of Iceberg tables in a folder, and the settings that share them."""

import sqlite3
from contextlib import closing

from pyiceberg.catalog.sql import SqlCatalog

from tests.support.servers import config_of


class IcebergLake:
    """The catalog `ice`, with the namespace `db`."""

    def __init__(self, folder, warehouse=None, **properties):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._database = folder, folder / "catalog.sqlite"
        self.warehouse = warehouse or str(folder / "warehouse")
        self.properties = {"type": "sql", "uri": f"sqlite:///{self._database}", **properties}
        self.catalog = SqlCatalog("ice", warehouse=self.warehouse, **self.properties)
        self.catalog.create_namespace("db")

    @property
    def settings(self):
        entry = {"name": "ice", "iceberg": self.properties, "allowedLocations": [self.warehouse]}
        return {"catalogs": [entry]}

    def create(self, rows, name="t", **options):
        table = self.catalog.create_table(f"db.{name}", rows.schema, **options)
        table.append(rows)
        return table

    def point(self, name, metadata_location):
        """Commits a metadata file that another writer has made, whether PyIceberg can read it."""
        with closing(sqlite3.connect(self._database)) as database, database:
            database.execute(
                "REPLACE INTO iceberg_tables (catalog_name, table_namespace, table_name, "
                "metadata_location, iceberg_type) VALUES ('ice', 'db', ?, ?, 'TABLE')",
                (name, str(metadata_location)),
            )

    def discovering(self, **defaults):
        """Gives the settings under which s.d has the whole namespace."""
        schema = {"name": "d", "discover": "catalog://ice/db"}
        schema["tableDefaults"] = {"historyShared": True, **defaults}
        return config_of({}, **self.settings) | {"shares": [{"name": "s", "schemas": [schema]}]}


def in_catalog(name="t", **keys):
    return {"location": f"catalog://ice/db.{name}", **keys}
