"""What can be wrong with a data file. A failure of this machine is never blamed on one."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from sharing_server.errors import BrokenTable, OutOfResources, UnsupportedTable

LARGEST_VALUE_BYTES = 256 << 20


class FileFault(ValueError):
    """Something about a file's content keeps it from being read, however often that is tried."""


class Undecodable(FileFault):
    """The file's bytes are not valid Parquet."""


class SchemaMismatch(FileFault):
    """The file is valid Parquet, but does not hold what the log says that it does."""


class Unreadable(FileFault):
    """The file is sound, but holds something that cannot be read here."""


class UnknownCalendar(Unreadable):
    """Old times depend on the rules of a zone that is not known."""


class ValueTooLarge(Unreadable):
    """One value is past the limit that keeps a batch's memory bounded."""

    def __init__(self, column: str) -> None:
        super().__init__(
            f"a value of the column {column} is over the limit of {LARGEST_VALUE_BYTES >> 20} MiB"
        )


@contextmanager
def decoding() -> Iterator[None]:
    """Turns a decoder's errors into file faults. Put it around decoding, and nothing else."""
    try:
        yield
    except (pa.ArrowInvalid, UnicodeError, OSError) as error:
        if getattr(error, "errno", None):  # From the system, and not from the decoder.
            raise
        raise Undecodable(str(error)) from None
    except pa.ArrowNotImplementedError as error:
        raise Unreadable(f"it uses a part of Parquet that pyarrow lacks ({error})") from None


# A fault's own text may name a hidden column, so only the operator gets that.
_CAUSES: dict[type, str] = {
    ValueTooLarge: f"holds a value of over {LARGEST_VALUE_BYTES >> 20} MiB",
    UnknownCalendar: "has times in Spark's legacy calendar, in an unknown zone",
}


@contextmanager
def reporting_file_faults(name: str) -> Iterator[None]:
    """Turns a failure to read the file of this name into an error for the recipient."""
    try:
        yield
    except Undecodable as error:
        message = "A file of this table is corrupt. The provider must restore it."
        raise BrokenTable(message, detail=f"{name}: {error}") from None
    except SchemaMismatch as error:
        message = "A file of this table does not fit its schema. The provider must rewrite it."
        raise BrokenTable(message, detail=f"{name}: {error}") from None
    except (Unreadable, pa.ArrowNotImplementedError) as error:
        cause = _CAUSES.get(type(error), "uses a part of Parquet")
        message = f"A file of this table {cause}, which this server cannot copy."
        raise UnsupportedTable(message, detail=f"{name}: {error}") from None
    except (MemoryError, OSError) as error:
        raise OutOfResources(error) from None
