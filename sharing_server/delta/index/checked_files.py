"""The index's file format: one Arrow IPC batch and then a CRC-32. Files never change in place."""

import errno
import mmap
import os
import weakref
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

_CHECKSUM_BYTES = 4
_WORTH_MAPPING_BYTES = 64 << 10
# Each map holds a descriptor, and Linux allows a process 65,530 maps by default.
_MOST_MAPS = 30_000

_maps: weakref.WeakSet["MappedFile"] = weakref.WeakSet()


class MappedFile(mmap.mmap):
    """A mapped file. It lasts as long as any array that lies in it."""

    path: Path | None
    status: os.stat_result

    @property
    def is_intact(self) -> bool:
        """Whether the file has not been changed in place since it was mapped.

        Touching a file that has been cut short would kill the process. Deleting does no harm.
        """
        if self.path is None:
            return True
        with suppress(OSError):
            now = os.stat(self.path)
            if os.path.samestat(now, self.status) and now.st_mtime_ns != self.status.st_mtime_ns:
                return False
        return self.size() == len(self)


def write_batch(rows: pa.RecordBatch, file: BinaryIO, name: str) -> None:
    """Writes a batch, and then its checksum.

    The checksum covers the name too, so that no file can pass for another.
    """
    sink = _Summing(file, zlib.crc32(name.encode()))
    with pa.ipc.new_stream(pa.PythonFile(sink, mode="w"), rows.schema) as writer:
        writer.write_batch(rows)
    file.write(sink.checksum.to_bytes(_CHECKSUM_BYTES))
    file.flush()


def read_batch(
    file: BinaryIO, path: Path | None, *, is_new: bool = False
) -> tuple[pa.RecordBatch, MappedFile | None]:
    """Maps a file, unless it is small. Raises OSError if it is not as it was written."""
    status, mapping = os.fstat(file.fileno()), None
    if status.st_size >= _WORTH_MAPPING_BYTES and _has_room_for_a_map():
        mapping = MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapping.path, mapping.status = path, status
        _maps.add(mapping)
    file.seek(0)
    content = memoryview(mapping or file.read())
    body, checksum = content[:-_CHECKSUM_BYTES], int.from_bytes(content[-_CHECKSUM_BYTES:])
    if path and not is_new and zlib.crc32(body, zlib.crc32(path.name.encode())) != checksum:
        raise OSError(errno.EIO, "it fails its checksum", str(path))
    return pa.ipc.open_stream(pa.py_buffer(body)).read_next_batch(), mapping


def _has_room_for_a_map() -> bool:
    return len(_maps) < min(_MOST_MAPS, os.sysconf("SC_OPEN_MAX") // 2)


class _Summing:
    closed = False

    def __init__(self, file: BinaryIO, checksum: int) -> None:
        self._file, self.checksum = file, checksum

    def write(self, data: bytes) -> None:
        self.checksum = zlib.crc32(data, self.checksum)
        self._file.write(data)
