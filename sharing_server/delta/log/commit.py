"""Parses a JSON log file: a commit, a log compaction or a V2 checkpoint's manifest."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import orjson
import pyarrow as pa

from sharing_server.delta.actions.batch_parts import SlicedBatch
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
    """Whether it is a MERGE that rewrote files without changing a row."""
    written_at: int | None = None
    """The time that its writer noted. Unlike its file's, that survives copying the table."""

    @property
    def lacks_schema(self) -> bool:
        """Whether it has metadata without a schema, as some writers give an empty table."""
        return self.metadata is not None and not self.metadata.get("schemaString")

    def memory_parts(self) -> Sequence[FileBatch]:
        return self.files.memory_parts()


@dataclass
class _Lines:
    """The actions of some lines, as Python objects."""

    kinds: list[Kind] = field(default_factory=list)
    files: list[Action] = field(default_factory=list)
    sidecars: list[str] = field(default_factory=list)
    others: dict[str, Any] = field(default_factory=dict)


def parse_commit(name: str, text: bytes, root: Location) -> Commit:
    with decoding_log_file(name):
        if not text.strip():
            raise ValueError("the file is empty")
        commit = parse_lines(text, root)
    require_sound(name, commit)
    return commit


def parse_together(
    texts: Mapping[str, bytes], root: Location, keep: Callable[[FileBatch], FileBatch]
) -> dict[str, Commit]:
    """Parses several commits into slices of one batch, as `keep` gives it, and gives them by name.

    Making columns costs as much for one action as for a hundred. Gives none if any is damaged:
    `parse_commit` then finds which.
    """
    if not all(map(bytes.strip, texts.values())):
        return {}
    with suppress(DamagedLog), decoding_log_file("among several"):
        parsed = {name: _lines_of(text) for name, text in texts.items()}
        whole = keep(_batch_of(list(parsed.values()), root))
        start, commits = 0, {}
        for name, lines in parsed.items():
            commits[name] = _commit_of(lines, SlicedBatch(whole, start, len(lines.files)))
            require_sound(name, commits[name])
            start += len(lines.files)
        return commits
    return {}


def require_sound(name: str, commit: Commit) -> None:
    """Refuses a log compaction whose actions are not reconciled."""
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
    """Parses some or all of a log file's lines. Call it within `decoding_log_file`."""
    lines = _lines_of(text)
    return _commit_of(lines, _batch_of([lines], root))


def _lines_of(text: bytes) -> _Lines:
    lines = _Lines()
    for line in filter(bytes.strip, text.splitlines()):
        for name, action in orjson.loads(line).items():
            if action is None:
                continue
            if name in _KINDS:
                if name == "remove":
                    _tidy_remove(action)
                lines.kinds.append(_KINDS[name])
                lines.files.append(action)
            elif name == "sidecar":
                lines.sidecars.append(action["path"])
            else:
                lines.others[name] = action
    return lines


def _batch_of(several: Sequence[_Lines], root: Location) -> FileBatch:
    kinds = pa.array([kind for lines in several for kind in lines.kinds], pa.int8())
    files = pa.array([file for lines in several for file in lines.files], _ACTION)
    columns = dict(zip(ACTION_FIELDS, files.flatten(), strict=True))
    return FileBatch.from_actions(kinds, columns, root)


def _commit_of(lines: _Lines, files: FileBatch) -> Commit:
    # Apart from its timestamp, commitInfo is free-form.
    info = _as_dict(lines.others.get("commitInfo"))
    operation, metrics = str(info.get("operation")), _as_dict(info.get("operationMetrics"))
    timestamp = info.get("inCommitTimestamp")
    if timestamp is not None and not 0 <= int(timestamp) < _YEAR_9999_MS:
        raise ValueError("its timestamp is out of range")
    return Commit(
        files=files,
        protocol=lines.others.get("protocol"),
        metadata=lines.others.get("metaData"),
        sidecars=tuple(lines.sidecars),
        operation=operation if info else None,
        in_commit_timestamp=None if timestamp is None else int(timestamp),
        written_at=_moment_in(info.get("timestamp")),
        is_idle_merge=operation == "MERGE" and all(metrics.get(n) == "0" for n in _MERGE_COUNTS),
    )


def _moment_in(value: object) -> int | None:
    return value if type(value) is int and 0 < value < _YEAR_9999_MS else None


def _tidy_remove(action: dict[str, Any]) -> None:
    action.update(modificationTime=action.get("deletionTimestamp"), stats=None)
    # Old writers put 0 and {} for what they did not record.
    for name in ("size", "partitionValues"):
        action[name] = action.get(name) or None


def _require_reconciled(files: FileBatch) -> None:
    """Refuses a compaction that names a file twice, as its lines have no order."""
    named = [file[1:] for file in files.tuples("kind", "key", "dv_id") if file[0] != Kind.CDC]
    if len(set(named)) < len(named):
        raise ValueError("its actions are not reconciled")


def _as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
