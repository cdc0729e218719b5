"""Keeps changing an Iceberg table, and knows its rows before anybody can ask."""

from collections import Counter

import pyarrow as pa

_MOST_ROWS = 20
_KEPT_SNAPSHOTS = 20


class IcebergWriter:
    def __init__(self, lake, random):
        self._random, self._rows, self._next_id = random, {0: 0}, 1
        self.truth, self.published = [Counter(self._rows.items())], 0
        self._table = lake.create(pa.table({"id": [0], "n": [0]}))

    def step(self):
        """Each step is one commit. The last is followed by the expiry of old snapshots."""
        if len(self._rows) > self._random.randrange(1, 2 * _MOST_ROWS):
            del self._rows[id := self._random.choice(sorted(self._rows))]
            self.truth.append(Counter(self._rows.items()))
            self._table.delete(f"id = {id}")
        else:
            new = {self._next_id + i: self._random.randrange(100) for i in range(2)}
            self._rows, self._next_id = self._rows | new, self._next_id + len(new)
            self.truth.append(Counter(self._rows.items()))
            self._table.append(pa.table({"id": [*new], "n": [*new.values()]}))
        self.published += 1
        if len(snapshots := self._table.snapshots()) > 2 * _KEPT_SNAPSHOTS:
            old = [each.snapshot_id for each in snapshots[:-_KEPT_SNAPSHOTS]]
            self._table.maintenance.expire_snapshots().by_ids(old).commit()
