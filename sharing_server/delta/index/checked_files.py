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

from sharing_server.delta.index.leases import Lease

_CHECKSUM_BYTES = 4
_WORTH_MAPPING_BYTES = 64 << 10
# Each map holds two descriptors, and Linux allows a process 65,530 maps by default.
_MOST_MAPS = 30_000

_maps: weakref.WeakSet["MappedFile"] = weakref.WeakSet()


class MappedFile(mmap.mmap):
    """A mapped file. It lasts as long as any array that lies in it."""

    path: Path | None
    status: os.stat_result
    lease: Lease | None

    @property
    def is_intact(self) -> bool:
        """Whether the file has not been changed in place since it was mapped, nor is about to be.

        Touching a file that has been cut short would kill the process. Deleting does no harm.
        """
        if self.path is None:
            return True
        if self.lease:
            return self.lease.is_held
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


def read_batch(file: BinaryIO, path: Path | None) -> tuple[pa.RecordBatch, MappedFile | None]:
    """Maps a file, unless it is small. Raises OSError if one with a path is not as written."""
    mapping = None
    if os.fstat(file.fileno()).st_size >= _WORTH_MAPPING_BYTES and _has_room_for_a_map():
        with suppress(BlockingIOError, ValueError):  # Somebody is writing to it, or has emptied it.
            mapping = _mapped(file, path)
    file.seek(0)
    return _batch_in(memoryview(mapping or file.read()), path), mapping


def read_copy_of_batch(path: Path) -> pa.RecordBatch:
    """Reads a file into memory. Raises OSError if it is not as it was written."""
    return _batch_in(memoryview(path.read_bytes()), path)


def _mapped(file: BinaryIO, path: Path | None) -> MappedFile:
    lease = Lease.on(file, path.parent) if path else None
    mapping = MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)
    mapping.path, mapping.status, mapping.lease = path, os.fstat(file.fileno()), lease
    _maps.add(mapping)
    return mapping


def _batch_in(content: memoryview, path: Path | None) -> pa.RecordBatch:
    body, checksum = content[:-_CHECKSUM_BYTES], int.from_bytes(content[-_CHECKSUM_BYTES:])
    if path and zlib.crc32(body, zlib.crc32(path.name.encode())) != checksum:
        raise OSError(errno.EIO, "it fails its checksum", str(path))
    return pa.ipc.open_stream(pa.py_buffer(body)).read_next_batch()


def _has_room_for_a_map() -> bool:
    return len(_maps) < min(_MOST_MAPS, os.sysconf("SC_OPEN_MAX") // 3)


class _Summing:
    closed = False

    def __init__(self, file: BinaryIO, checksum: int) -> None:
        self._file, self.checksum = file, checksum

    def write(self, data: bytes) -> None:
        self.checksum = zlib.crc32(data, self.checksum)
        self._file.write(data)
