"""The requests that one process has counted since its last batch, within a bounded size."""

import json
import logging
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from hashlib import sha256
from typing import NamedTuple
from uuid import uuid4

import orjson

from sharing_server.admin.usage_spool import FORMAT_VERSION
from sharing_server.config.recipients import utc_text
from sharing_server.database.locked_rows import Record
from sharing_server.database.spans import MOST_SPANS, Spans, united
from sharing_server.database.tables import (
    MOST_FIGURE,
    READ_FIGURES,
    READ_KEYS,
    USAGE_FIGURES,
    USAGE_KEYS,
    row_id,
)
from sharing_server.database.usage import LastRequest
from sharing_server.telemetry.audit import Event
from sharing_server.telemetry.readings import Charge, Reading

logger = logging.getLogger(__name__)

_HOUR_SECONDS, _DAY_SECONDS = 3600, 86_400
_NO_TABLE = ("", "", "")
_MOST_BYTES = 32 << 20
_CHARGE_BYTES, _READ_BYTES = 500, 2000


@dataclass(slots=True)
class _Count:
    """One row of usage."""

    key: tuple[int, str, tuple[str, str, str], str]
    figures: dict[str, int] = field(default_factory=lambda: dict.fromkeys(USAGE_FIGURES, 0))


@dataclass(slots=True)
class _ReadSum:
    """One row of reads."""

    period: int
    names: tuple[str, ...]
    first_time: float
    last_time: float = 0
    address: str = ""
    versions: Spans = field(default_factory=list)
    figures: dict[str, int] = field(default_factory=lambda: dict.fromkeys(READ_FIGURES, 0))


class _OpenCharge(NamedTuple):
    """A charge for the database to decide on, and the rows that its bytes are then added to."""

    charge: Charge
    began: float
    time: float
    usage: _Count
    read: _ReadSum | None


class UsageTally:
    """What will be one batch."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, _Count] = {}
        self._last: dict[tuple[object, ...], tuple[float, Event]] = {}
        self._reads: dict[Hashable, _ReadSum] = {}
        self._terms: dict[Hashable, tuple[str, str]] = {}
        self._charges: list[_OpenCharge] = []
        self._room = _MOST_BYTES
        """The bytes that reads, their terms and charges may still take."""

    def __bool__(self) -> bool:
        return bool(self._counts)

    def add(self, event: Event, label: str) -> None:
        """Adds one request, of the recipient that the ledger knows by some label."""
        moment, outcome = time.time(), event.outcome
        key = (int(moment) // _DAY_SECONDS, label, event.granted or _NO_TABLE, event.door or "")
        if (count := self._counts.get(key)) is None:
            count = self._counts[key] = _Count(key)
        figures = count.figures
        figures["requests"] += 1
        figures["errors"] += outcome in ("refused", "failed")
        if event.files:
            figures["downloads" if event.is_download else "files"] += event.files
            figures["downloaded_bytes" if event.is_download else "bytes"] += event.bytes or 0
        read = self._add_read(event, label, moment)
        for charge in event.charges:
            if charge.key and self._take_room(_CHARGE_BYTES):
                began = moment - event.seconds
                self._charges.append(_OpenCharge(charge, began, moment, count, read))
            else:
                for sums in (figures, read.figures) if read else (figures,):
                    sums["data_bytes"] += charge.end - charge.start
        event.reading, event.charges = None, ()  # They would keep a grant in memory.
        self._last[*key[1:3], event.token, event.action, event.is_range, outcome] = moment, event

    def as_batch(self) -> bytes:
        """Encodes all of it. That may take long, so nothing is to be added meanwhile."""
        counts = {id(each): _usage_record(each) for each in self._counts.values()}
        reads = {id(each): _read_record(each) for each in self._reads.values()}
        charges = [
            {
                "id": row_id(*usage.key[1:], charge.key),
                "start": _bounded(charge.start),
                "end": _bounded(charge.end),
                "transfer": charge.transfer,
                "began": began,
                "time": moment,
                "usage": row_id(*(counts[id(usage)][key] for key in USAGE_KEYS)),
                "read": reads[id(read)]["id"] if read else None,
            }
            for charge, began, moment, usage, read in self._charges
        ]
        batch = {
            "version": FORMAT_VERSION,
            "id": uuid4().hex,
            "counts": [*counts.values()],
            "requests": [_last_request(str(key[0]), *each) for key, each in self._last.items()],
            "charges": charges,
            "reads": [*reads.values()],
            "terms": dict(self._terms.values()),
        }
        return orjson.dumps(batch)

    def _add_read(self, event: Event, label: str, moment: float) -> _ReadSum | None:
        """Adds a request to its row of reads, if it got rows, or learnt of a table's versions."""
        reading, first, last = event.reading, event.first_version, event.last_version
        is_poll = event.charges or (last is not None and event.outcome == "ok")
        if not (event.granted and (reading or is_poll)):
            return None
        if (terms := self._terms_id(reading) if reading else "") is None:
            return None
        kind, seconds = (reading.kind, _HOUR_SECONDS) if reading else ("poll", _DAY_SECONDS)
        names = (label, *event.granted, event.door or "", kind, event.token or "", terms)
        period = int(moment) // seconds
        if (read := self._reads.get((period, names))) is None:
            if not self._take_room(_READ_BYTES):
                return None
            read = self._reads[period, names] = _ReadSum(period, names, moment)
        read.last_time, read.address = moment, event.address
        read.figures["requests"] += 1
        read.figures["files"] += (event.files or 0) if reading else 0
        if first is not None and last is not None and read.versions[-1:] != [[first, last + 1]]:
            read.versions.append([first, last + 1])
            if len(read.versions) > 2 * MOST_SPANS:
                read.versions = united(read.versions)
        return read

    def _terms_id(self, reading: Reading) -> str | None:
        if reading.key not in self._terms:
            if not self._take_room(0):
                return None
            # A claim may hold half a character, which is no UTF-8.
            text = json.dumps(reading.terms(), ensure_ascii=False).encode(errors="replace")
            self._terms[reading.key] = sha256(text).hexdigest()[:32], text.decode()
            self._take_room(len(text))
        return self._terms[reading.key][0]

    def _take_room(self, size: int) -> bool:
        """Says whether there was any room left, and takes some."""
        if self._room < 0:
            return False
        self._room -= size
        if self._room < 0:
            logger.error(
                "Too much usage waits in memory. Until it is stored, new reads are missing from "
                "the record, and dataBytes counts a request that is repeated."
            )
        return True


def _usage_record(count: _Count) -> Record:
    day, label, table, door = count.key
    names = ((date(1970, 1, 1) + timedelta(days=day)).isoformat(), label, *table, door)
    return dict(zip(USAGE_KEYS, map(_storable, names), strict=True)) | _figures(count.figures)


def _read_record(read: _ReadSum) -> Record:
    return {
        "id": row_id(read.period, *read.names),
        **dict(zip(READ_KEYS, map(_storable, read.names), strict=True)),
        "first_time": _time_text(read.first_time),
        "last_time": _time_text(read.last_time),
        "versions": united(read.versions),
        "address": _storable(read.address),
        **_figures(read.figures),
    }


def _last_request(label: str, moment: float, event: Event) -> LastRequest:
    return LastRequest(
        time=_time_text(moment),
        recipient=_storable(label),
        token=event.token,
        table=_storable(".".join(event.granted)) if event.granted else None,
        action=event.action,
        is_range=event.is_range,
        outcome=event.outcome,
        status=event.status,
        error_code=event.error_code,
        version=event.last_version,
        address=_storable(event.address),
        request_id=event.request_id,
    )


def _figures(figures: dict[str, int]) -> dict[str, int]:
    return {name: _bounded(figure) for name, figure in figures.items()}


def _bounded(figure: int) -> int:
    return max(0, min(figure, MOST_FIGURE))


def _time_text(moment: float) -> str:
    return utc_text(datetime.fromtimestamp(moment, UTC))


def _storable(text: str) -> str:
    """Shortens and escapes a text so that PostgreSQL can store and index it.

    An identity provider's names may hold anything.
    """
    return text[:600].encode(errors="backslashreplace").decode().replace("\0", "\\0")
