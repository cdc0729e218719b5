"""Tables whose columns are released or renamed, and what a stream's offsets rest on."""

import json

from tests.support.logs import CHANGE_FEED, Log, mapped, metadata, protocol
from tests.support.servers import DELTA, PARQUET

MASK_KEY = "k" * 32


def column_names(answer):
    return [field["name"] for field in json.loads(answer.metadata["schemaString"])["fields"]]


def ids_in_order(caller, table, version):
    """A version's file ids in each way of asking for it, in the order that Spark counts them."""
    answers = []
    for format in (PARQUET, DELTA):
        answers += [
            caller.query(table, format, version=version),
            caller.query(table, format, startingVersion=version, endingVersion=version),
        ]
    return [sorted(file["id"] for file in answer.files) for answer in answers]


def places(ids):
    """The part of each id that decides its place in the order."""
    return [[id[: len(id) // 2] for id in each] for each in ids]


class Orders:
    """A table with column mapping, partitioned by region, whose columns can be renamed."""

    def __init__(self, root):
        self.names = {1: "id", 2: "amount", 3: "region", 4: "home", 5: "city", 6: "note"}
        self.log = Log(root, protocol("columnMapping"), self._metadata())

    def __str__(self):
        return str(self.log)

    def append(self, *ids):
        """Commits a file for each row. Its amount is ten times its id, and odd ids are in eu."""
        added = []
        for id in ids:
            values = {"col-1": [id], "col-2": [10 * id], "col-4": [{"col-5": f"city {id}"}]}
            values |= {f"col-{n}": ["private"] for n in self.names if n > 5}
            action = self.log.data(f"{id}.parquet", {"col-3": "eu" if id % 2 else "us"}, **values)
            bounds = {"col-1": id, "col-2": 10 * id}
            stats = {"numRecords": 1, "minValues": bounds, "maxValues": bounds}
            added.append({"add": action["add"] | {"stats": json.dumps(stats)}})
        self.log.commit(*added)

    def rename(self, **new_names):
        self.names = {n: new_names.get(name, name) for n, name in self.names.items()}
        self.log.commit(self._metadata())

    def add_column(self, name):
        self.names[max(self.names) + 1] = name
        self.log.commit(self._metadata())

    def _metadata(self):
        home = {"type": "struct", "fields": [mapped(self.names[5], "string", 5)]}
        types = {1: "long", 2: "long", 4: home}
        fields = [
            mapped(name, types.get(n, "string"), n) for n, name in self.names.items() if n != 5
        ]
        mapping = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "9"}
        return metadata(*fields, partition_by=[self.names[3]], configuration=CHANGE_FEED | mapping)
