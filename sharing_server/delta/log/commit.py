"""Parses a JSON log file: a commit, a log compaction or a V2 checkpoint's manifest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import orjson
import pyarrow as pa

from sharing_server.delta.actions.file_batch import ACTION_FIELDS, FileBatch, Kind
from sharing_server.delta.configuration import Action
from sharing_server.errors import DamagedLog, OutOfResources
from sharing_server.storage.location import Location

_KINDS = {"add": Kind.ADD, "remove": Kind.REMOVE, "cdc": Kind.CDC}
_ACTION = pa.struct(ACTION_FIELDS)
_YEAR_9999_MS = 253_370_764_800_000
_MERGE_COUNTS = ("numTargetRowsInserted", "numTargetRowsUpdated", "numTargetRowsDeleted")


@dataclass(frozen=True)
class Commit:
    """The actions of one JSON log file."""

    files: FileBatch
    protocol: Action | None
    metadata: Action | None
    sidecars: tuple[str, ...]
    operation: str | None
    in_commit_timestamp: int | None
    is_idle_merge: bool
    """A MERGE that rewrote files without changing a row."""

    def pieces(self) -> list[FileBatch]:
        return list({self.files, *self.files.batches})


def parse_commit(name: str, text: bytes, root: Location) -> Commit:
    with decoding_log_file(name):
        if not text.strip():
            raise ValueError("the file is empty")
        commit = parse_lines(text, root)
    require_sound(name, commit)
    return commit


def require_sound(name: str, commit: Commit) -> None:
    if name.endswith(".compacted.json"):
        with decoding_log_file(name):
            _require_reconciled(commit.files)


@contextmanager
def decoding_log_file(name: str) -> Iterator[None]:
    """Turns whatever goes wrong while decoding a log file into an error that names it."""
    try:
        yield
    except MemoryError as error:
        raise OutOfResources(error) from None
    except OSError as error:
        # Arrow's decoder raises OSError too, but only the system's has a number.
        raise OutOfResources(error) if error.errno else _corrupt(name, error) from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise _corrupt(name, error) from None
    except (pa.ArrowNotImplementedError, RecursionError) as error:
        raise _corrupt(name, error) from None


def _corrupt(name: str, error: Exception) -> DamagedLog:
    return DamagedLog(
        f"The table's log file {name} is corrupt or only half written. "
        "If this lasts, the provider must restore the file.",
        detail=f"{type(error).__name__}: {error}",
    )


def parse_lines(text: bytes, root: Location) -> Commit:
    """Some or all of a file's lines. Call it within `decoding_log_file`."""
    kinds, files, sidecars = [], [], []
    others: dict[str, Any] = {}
    for line in filter(bytes.strip, text.splitlines()):
        for name, action in orjson.loads(line).items():
            if action is None:
                continue
            if name in _KINDS:
                if name == "remove":
                    _tidy_remove(action)
                kinds.append(_KINDS[name])
                files.append(action)
            elif name == "sidecar":
                sidecars.append(action["path"])
            else:
                others[name] = action

    columns = dict(zip(ACTION_FIELDS, pa.array(files, _ACTION).flatten(), strict=True))
    # Apart from its timestamp, commitInfo is free-form.
    info = _as_dict(others.get("commitInfo"))
    operation, metrics = str(info.get("operation")), _as_dict(info.get("operationMetrics"))
    timestamp = info.get("inCommitTimestamp")
    if timestamp is not None and not 0 <= int(timestamp) < _YEAR_9999_MS:
        raise ValueError("its timestamp is out of range")
    return Commit(
        files=FileBatch.from_actions(pa.array(kinds, pa.int8()), columns, root),
        protocol=others.get("protocol"),
        metadata=others.get("metaData"),
        sidecars=tuple(sidecars),
        operation=operation if info else None,
        in_commit_timestamp=None if timestamp is None else int(timestamp),
        is_idle_merge=operation == "MERGE" and all(metrics.get(n) == "0" for n in _MERGE_COUNTS),
    )


def _tidy_remove(action: dict[str, Any]) -> None:
    action.update(modificationTime=action.get("deletionTimestamp"), stats=None)
    # Old writers put 0 and {} for what they did not record.
    for field in ("size", "partitionValues"):
        action[field] = action.get(field) or None


def _require_reconciled(files: FileBatch) -> None:
    """Refuses a compaction that names a file twice, as its lines have no order."""
    named = [file[1:] for file in files.tuples("kind", "key", "dv_id") if file[0] != Kind.CDC]
    if len(set(named)) < len(named):
        raise ValueError("its actions are not reconciled")


def _as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
