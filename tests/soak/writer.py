"""Keeps changing a table in MinIO, and knows the rows of each version before anybody can ask."""

import json
import os
import time
from collections import Counter
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from botocore.exceptions import BotoCoreError, ClientError
from deltalake import DeltaTable, write_deltalake

from tests.support.logs import CHANGE_FEED, Log, field, masked, metadata, protocol, remove

LOCATION = "s3://lake/soak"
# Tombstones would otherwise pile up in the checkpoints, and the table itself would grow.
_PROPERTIES = CHANGE_FEED | {"delta.deletedFileRetentionDuration": "interval 30 seconds"}
_CHECKPOINT_EVERY = 12
_LONGEST_LEAD = 100
_MOST_ROWS = 60
_MOST_ADDED_COLUMNS = 8
_STEPS = {"append": 8, "delete": 3, "update": 3, "compact": 3, "vector": 4, "schema": 1}


def tenant_of(id):
    """Some commits have no row of a tenant, and most files have rows of several."""
    return id // 2 % 5


class Writer:
    """`deltalake` writes to a folder, and its files are then uploaded, each until it is there.

    Were it to write to a store that keeps stopping, nobody would know which commits had landed.
    It writes no deletion vectors, so those are committed by hand, as are changes of the schema.
    """

    def __init__(self, folder, minio, random):
        self.truth = []
        """The rows of each version, from a model that is independent of every reader."""
        self.published = -1
        self.oldest = 0
        """The first version that cleanup and vacuum have spared."""
        self.done = Counter()
        self.root, self._minio, self._random = folder, minio, random
        self._rows, self._next_id, self._checkpoints = {}, 0, []
        self._live, self._marked, self._vectors, self._unneeded = {}, {}, {}, []
        self._columns = [field("id", "long"), field("n", "long"), field("tenant", "long")]
        self._log = Log(
            folder, protocol("deletionVectors"), metadata(*self._columns, configuration=_PROPERTIES)
        )
        os.utime(self._log.path(0))
        self._publish()
        self._append()
        self._publish()

    def step(self, oldest_needed):
        if self.published > oldest_needed + _LONGEST_LEAD:
            return  # Or nothing could be cleaned up, and the table itself would grow.
        (choice,) = self._random.choices([*_STEPS], [*_STEPS.values()])
        if len(self._rows) > _MOST_ROWS:
            choice = "delete"
        elif len(self._rows) < 12 or (choice == "compact" and len(self._live) < 5):
            choice = "append"
        getattr(self, f"_{choice}")()
        self.done[choice] += 1
        self._publish()
        if self.published % _CHECKPOINT_EVERY == 0:
            self._checkpoint()
            self._clean_up(oldest_needed)

    def append_for_all_tenants(self):
        self._append(10)
        self._publish()

    def _append(self, rows=4):
        new = {self._next_id + i: self._random.randrange(100) for i in range(rows)}
        more = {column["name"]: ["x"] * len(new) for column in self._columns[3:]}
        more = {"tenant": [tenant_of(id) for id in new], **more}
        write_deltalake(
            self.root, pa.table({"id": [*new], "n": [*new.values()], **more}), mode="append"
        )
        self._rows |= new
        self._next_id += len(new)

    def _delete(self):
        ids = sorted(self._rows)
        gone = {*ids[:4], *self._random.sample(ids, 3)}
        DeltaTable(self.root).delete(f"id IN ({', '.join(map(str, gone))})")
        self._rows = {id: n for id, n in self._rows.items() if id not in gone}

    def _update(self):
        id = self._random.choice(sorted(self._rows))
        DeltaTable(self.root).update({"n": "99 - n"}, predicate=f"id = {id}")
        self._rows[id] = 99 - self._rows[id]

    def _compact(self):
        DeltaTable(self.root).optimize.compact()

    def _vector(self):
        id = self._random.choice(sorted(self._rows))
        for path, added in self._live.items():
            ids = pq.read_table(self.root / path)["id"].to_pylist()
            if id in ids and ids.index(id) not in self._marked.get(path, ()):
                marked = self._marked[path] = [*self._marked.get(path, ()), ids.index(id)]
                vector = self._log.vector(marked, name=(name := uuid4()))
                self._upload(file := f"deletion_vector_{name}.bin")
                again = masked(added, vector)
                stats = json.loads(added["add"]["stats"]) | {"tightBounds": False}
                again["add"] |= {"dataChange": True, "stats": json.dumps(stats)}
                self._commit(
                    remove(added, dataChange=True, deletionTimestamp=time.time_ns() // 10**6), again
                )
                self._vectors[path, vector["pathOrInlineDv"]] = file
                del self._rows[id]
                return
        raise AssertionError("the model is wrong")

    def _schema(self):
        """Adds a column. Once there are enough, it changes a column's comment."""
        if len(self._columns) < 3 + _MOST_ADDED_COLUMNS:
            self._columns.append(field(f"added{len(self._columns)}", "string"))
        self._columns[0] = field("id", "long", comment=f"Since {self.published}")
        self._commit(metadata(*self._columns, configuration=_PROPERTIES))

    def _commit(self, *actions):
        self._log.version = self.published
        self._log.commit(*actions, at_ms=time.time_ns() // 10**6)

    def _publish(self):
        version = self.published + 1
        self.truth.append(Counter(self._rows.items()))
        commit = f"_delta_log/{version:020}.json"
        actions = [*map(json.loads, (self.root / commit).read_text().splitlines())]
        added = {each["add"]["path"]: each for each in actions if "add" in each}
        for action in actions:
            if file := action.get("cdc"):
                self._upload(file["path"])
                self._unneeded.append((version, file["path"]))
            elif file := action.get("remove"):
                vector = (file.get("deletionVector") or {}).get("pathOrInlineDv")
                names = [self._vectors.pop((file["path"], vector), None)]
                if file["path"] not in added:
                    del self._live[file["path"]]
                    names.append(file["path"])
                self._unneeded += [(version, name) for name in names if name]
        for path in added.keys() - self._live.keys():
            self._upload(path)
        self._live |= added
        self._upload(commit)
        self.published = version

    def _checkpoint(self):
        DeltaTable(self.root).create_checkpoint()
        self._upload(f"_delta_log/{self.published:020}.checkpoint.parquet")
        self._upload("_delta_log/_last_checkpoint")
        self._checkpoints.append(self.published)
        self.done["checkpoint"] += 1

    def _clean_up(self, oldest_needed):
        """Cleans the log up behind a checkpoint, and vacuums what only earlier versions needed."""
        kept = max((at for at in self._checkpoints[:-2] if at < oldest_needed), default=0)
        gone, self.oldest = range(self.oldest, kept), max(self.oldest, kept)
        names = [
            f"_delta_log/{f.name}"
            for v in gone
            for f in sorted(self.root.glob(f"_delta_log/{v:020}.*"))
        ]
        while self._unneeded and self._unneeded[0][0] < self.oldest:
            names.append(self._unneeded.pop(0)[1])
        for name in names:
            self._insist(self._minio.client.delete_object, name)
            (self.root / name).unlink()
        self.done["cleanup and vacuum"] += bool(names)

    def _upload(self, name):
        self._insist(self._minio.client.put_object, name, Body=(self.root / name).read_bytes())

    def _insist(self, request, name, **more):
        for _ in range(1500):
            try:
                return request(Bucket="lake", Key=f"soak/{name}", **more)
            except (BotoCoreError, ClientError):
                time.sleep(0.1)
        raise TimeoutError("the store never came back")
