"""What can be wrong with a data file. A failure of the server is never blamed on one."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from sharing_server.errors import BrokenTable, OutOfResources, UnsupportedTable


class Undecodable(ValueError):
    """The file's bytes are not valid Parquet."""


class SchemaMismatch(ValueError):
    """The file is valid Parquet, but does not hold what the log says that it does."""


@contextmanager
def decoding() -> Iterator[None]:
    """Goes around the calls that decode a file, and around nothing else."""
    try:
        yield
    except (pa.ArrowInvalid, UnicodeError, OSError) as error:
        if getattr(error, "errno", None):  # From the system, and not from the decoder.
            raise
        raise Undecodable(str(error)) from None


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turns a failure to copy the file of this name into an error for the recipient."""
    try:
        yield
    except Undecodable as error:
        message = "A file of this table is corrupt. The provider must restore it."
        raise BrokenTable(message, detail=f"{name}: {error}") from None
    except SchemaMismatch as error:
        message = "A file of this table does not fit its schema. The provider must rewrite it."
        raise BrokenTable(message, detail=f"{name}: {error}") from None
    except pa.ArrowNotImplementedError as error:
        message = "A file of this table uses a part of Parquet that this server cannot copy."
        raise UnsupportedTable(message, detail=f"{name}: {error}") from None
    except (MemoryError, OSError) as error:
        raise OutOfResources(error) from None
