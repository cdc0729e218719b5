"""Keeps changing a table in MinIO, and knows the rows of each version before anybody can ask."""

import json
import time
from collections import Counter

import pyarrow as pa
from botocore.exceptions import BotoCoreError, ClientError
from deltalake import DeltaTable, write_deltalake

from tests.support.logs import CHANGE_FEED

LOCATION = "s3://lake/soak"
_CHECKPOINT_EVERY = 12
_MOST_ROWS = 60


def bag(table):
    return Counter(zip(table["id"].to_pylist(), table["n"].to_pylist(), strict=True))


class Writer:
    """`deltalake` writes to a folder, and its files are then uploaded, each until it is there.

    Were it to write to a store that keeps stopping, nobody would know which commits had landed.
    """

    def __init__(self, folder, minio, random):
        self.truth = []
        """The rows of each version, from a model that is independent of every reader."""
        self.published = -1
        self.oldest = 0
        """The first version that cleanup has spared."""
        self.root, self._minio, self._random = folder, minio, random
        self._rows, self._next_id, self._checkpoints = {}, 0, []
        self._append(configuration=CHANGE_FEED)
        self._publish()

    def step(self, oldest_needed):
        choice = self._random.choice(["append"] * 3 + ["delete", "update", "compact"])
        table, ids = DeltaTable(self.root), sorted(self._rows)
        if len(ids) > _MOST_ROWS or (choice == "delete" and len(ids) > 8):
            gone = {*ids[:4], *self._random.sample(ids, 3)}
            table.delete(f"id IN ({', '.join(map(str, gone))})")
            self._rows = {id: n for id, n in self._rows.items() if id not in gone}
        elif choice == "update":
            id = self._random.choice(ids)
            table.update({"n": "99 - n"}, predicate=f"id = {id}")
            self._rows[id] = 99 - self._rows[id]
        elif choice == "compact" and len(table.file_uris()) > 5:
            table.optimize.compact()
        else:
            self._append()
        self._publish()
        if self.published % _CHECKPOINT_EVERY == 0:
            self._checkpoint()
            self._clean_up(oldest_needed)

    def _append(self, **options):
        new = {self._next_id + i: self._random.randrange(100) for i in range(4)}
        rows = pa.table({"id": list(new), "n": list(new.values())})
        write_deltalake(self.root, rows, mode="append", **options)
        self._rows |= new
        self._next_id += len(new)

    def _publish(self):
        self.truth.append(Counter(self._rows.items()))
        commit = f"_delta_log/{self.published + 1:020}.json"
        for action in map(json.loads, (self.root / commit).read_text().splitlines()):
            if file := action.get("add") or action.get("cdc"):
                self._upload(file["path"])
        self._upload(commit)
        self.published += 1

    def _checkpoint(self):
        DeltaTable(self.root).create_checkpoint()
        self._upload(f"_delta_log/{self.published:020}.checkpoint.parquet")
        self._upload("_delta_log/_last_checkpoint")
        self._checkpoints.append(self.published)

    def _clean_up(self, oldest_needed):
        kept = max((at for at in self._checkpoints[:-2] if at < oldest_needed), default=0)
        gone, self.oldest = range(self.oldest, kept), max(self.oldest, kept)
        for version in gone:
            for file in sorted(self.root.glob(f"_delta_log/{version:020}.*")):
                self._insist(self._minio.client.delete_object, f"_delta_log/{file.name}")
                file.unlink()

    def _upload(self, name):
        self._insist(self._minio.client.put_object, name, Body=(self.root / name).read_bytes())

    def _insist(self, request, name, **more):
        for _ in range(600):
            try:
                return request(Bucket="lake", Key=f"soak/{name}", **more)
            except (BotoCoreError, ClientError):
                time.sleep(0.1)
        raise TimeoutError("the store never came back")
