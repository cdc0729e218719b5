"""What can be wrong with a data file. A failure of this machine is never blamed on one."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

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
    """Goes around the calls that decode a file, and around nothing else."""
    try:
        yield
    except (pa.ArrowInvalid, UnicodeError, OSError) as error:
        if getattr(error, "errno", None):  # From the system, and not from the decoder.
            raise
        raise Undecodable(str(error)) from None
    except pa.ArrowNotImplementedError as error:
        raise Unreadable(f"it uses a part of Parquet that pyarrow lacks ({error})") from None
