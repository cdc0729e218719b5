"""Notes what recipients read, until a serving process stores that for the jobs and the metrics."""

import json
import math
import time
from dataclasses import dataclass, field, replace

from sharing_server.database.demand import Demand, StreamPosition
from sharing_server.scan.reader import OWN_READER, Engine, Reader
from sharing_server.shares.share import SharedTable
from sharing_server.turns import recipient_at_work

_MOST_NOTES = 100_000
_LAST_VERSION = 2**63 - 1
_KNOWN_FEATURES = {*(OWN_READER.features or ()), "typewidening-preview", "varianttype-preview"}


@dataclass
class ReadNotes:
    """The reads of one process since they were last stored."""

    _demand: dict[tuple[SharedTable, Reader, bool], None] = field(default_factory=dict)
    _positions: dict[tuple[str, str], StreamPosition] = field(default_factory=dict)

    def note_copies(self, table: SharedTable, reader: Reader, for_a_stream: bool) -> None:
        """Notes that a recipient has needed copies. The operator's own reads do not count."""
        if recipient_at_work.get() is not None and len(self._demand) < _MOST_NOTES:
            features = reader.features and reader.features & _KNOWN_FEATURES
            kind = replace(reader, features=features, advice="", keys_issued_seconds=math.inf)
            self._demand[table, kind, for_a_stream] = None

    def note_position(self, table: str, recipient: str, version: int) -> None:
        """Notes that a recipient's stream has all of a table's changes up to a version."""
        if len(self._positions) < _MOST_NOTES:
            position = StreamPosition(table, recipient, min(version, _LAST_VERSION), time.time())
            self._positions[table, recipient] = position

    def take(self) -> tuple[list[Demand], list[StreamPosition]]:
        """Gives the notes, and starts anew."""
        demand = {
            Demand(str(table), "stream" if for_a_stream else "files", _as_text(reader))
            for table, reader, for_a_stream in self._demand
        }
        positions, self._demand, self._positions = [*self._positions.values()], {}, {}
        return [*demand], positions


def reader_in(demand: Demand) -> Reader:
    """Gives a reader that needs the same copies as the one that was noted."""
    values = json.loads(demand.reader)
    features, engine = values["features"], values["engine"]
    return Reader(
        None if features is None else frozenset(features),
        is_the_server=values["isTheServer"],
        engine=engine and Engine[engine],
        misreads_far_times=values["misreadsFarTimes"],
    )


def _as_text(reader: Reader) -> str:
    values = {
        "features": None if reader.features is None else sorted(reader.features),
        "isTheServer": reader.is_the_server,
        "engine": reader.engine and reader.engine.name,
        "misreadsFarTimes": reader.misreads_far_times,
    }
    return json.dumps(values)
