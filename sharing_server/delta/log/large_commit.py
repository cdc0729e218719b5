"""Reads a JSON log file a piece at a time. Parsed whole, it would take six times its size."""

from collections.abc import Callable, Iterator
from typing import Any

from sharing_server import threads
from sharing_server.delta.actions.batch_parts import JoinedBatch
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.index.store import Index, IndexedFiles, IndexEntry
from sharing_server.delta.log.commit import Commit, decoding_log_file, parse_lines, require_sound
from sharing_server.storage.folder import FileInfo, Folder
from sharing_server.turns import turn

LARGE_COMMIT_BYTES = 1 << 20

_READ_BYTES = 8 << 20
_PARSED_BYTES = 512 << 10


async def read_large_commit(folder: Folder, file: FileInfo, index: Index) -> Commit:
    """Reads a commit through the index, so that its file actions need not stay in memory."""
    sources = IndexedFiles(folder.location, [file])
    entry = await index.entry(sources, lambda draft: read_in_pieces(folder, file, draft.keep))
    notes: dict[str, Any] = entry.notes | {"sidecars": tuple(entry.notes["sidecars"])}
    commit = Commit(JoinedBatch(entry.batches, index.spilled), **notes)
    await threads.compute(require_sound, file.name, commit)
    return commit


async def read_in_pieces(
    folder: Folder, file: FileInfo, keep: Callable[[FileBatch], FileBatch]
) -> IndexEntry:
    """Reads a JSON log file into an entry, a piece at a time.

    Its batches are as `keep` gives them back, and its notes hold all else of a `Commit`.
    """
    entry, rest = IndexEntry([], {"sidecars": []}), b""

    def take(text: bytes) -> None:
        with decoding_log_file(file.name):
            pieces = [_parsed(lines, folder) for lines in _runs_of_lines(text)]
            batch = FileBatch.concat(piece.files.rows for piece in pieces)
        entry.batches.append(keep(batch))
        for piece in pieces:
            _note(entry.notes, piece)

    for start in range(0, file.size, _READ_BYTES):
        end = min(start + _READ_BYTES, file.size)
        text, rest = rest + await folder.read(file, start, end), b""
        if end < file.size:
            text, _, rest = text.rpartition(b"\n")
        if text and not text.isspace():
            await threads.compute(take, text)
    if not entry.batches:
        with decoding_log_file(file.name):
            raise ValueError("the file is empty")
    return entry


def _runs_of_lines(text: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(text):
        end = text.find(b"\n", start + _PARSED_BYTES) + 1 or len(text)
        yield text[start:end]
        start = end


def _parsed(lines: bytes, folder: Folder) -> Commit:
    with turn():
        return parse_lines(lines, folder.location)


def _note(notes: dict[str, Any], piece: Commit) -> None:
    notes["sidecars"] += piece.sidecars
    times = ("in_commit_timestamp", "written_at")
    for name in ("protocol", "metadata", "operation", "is_idle_merge", *times):
        value = getattr(piece, name)
        if name not in notes or (value is not None and value is not False):
            notes[name] = value
