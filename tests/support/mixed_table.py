"""A table whose tenants share every file, and the commits that a real writer makes to it."""

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from tests.support.logs import CHANGE_FEED

OWN_ROWS = {"rowFilter": "tenant = 'a'"}


class MixedTable:
    """Tenant a has the odd ids, and tenant b the even ones."""

    def __init__(self, root, configuration=CHANGE_FEED, **options):
        self.root = root
        write_deltalake(root, _rows(1, 2, 3, 4), configuration=configuration, **options)

    def __str__(self):
        return str(self.root)

    @property
    def version(self):
        return DeltaTable(self.root).version()

    def append(self, *ids):
        write_deltalake(self.root, _rows(*ids), mode="append")

    def update(self, id, column="amount"):
        DeltaTable(self.root).update({column: f"{column} + 1"}, predicate=f"id = {id}")

    def delete(self, id):
        DeltaTable(self.root).delete(f"id = {id}")

    def compact(self):
        DeltaTable(self.root).optimize.compact()

    def roll_back(self, to):
        for version in range(self.version, to, -1):
            (self.root / "_delta_log" / f"{version:020}.json").unlink()


def _rows(*ids):
    tenants = ["a" if id % 2 else "b" for id in ids]
    return pa.table({"id": ids, "tenant": tenants, "amount": ids, "cost": ids})
