"""What a recipient is told when a file cannot be copied."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from sharing_server.errors import BrokenTable, OutOfResources, UnsupportedTable
from sharing_server.rows.faults import (
    LARGEST_VALUE_BYTES,
    SchemaMismatch,
    Undecodable,
    UnknownCalendar,
    Unreadable,
    ValueTooLarge,
)

# A fault's own text may name a hidden column, so only the operator gets that.
_CAUSES: dict[type, str] = {
    ValueTooLarge: f"holds a value of over {LARGEST_VALUE_BYTES >> 20} MiB",
    UnknownCalendar: "has times in Spark's legacy calendar, in an unknown zone",
}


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
    except (Unreadable, pa.ArrowNotImplementedError) as error:
        cause = _CAUSES.get(type(error), "uses a part of Parquet")
        message = f"A file of this table {cause}, which this server cannot copy."
        raise UnsupportedTable(message, detail=f"{name}: {error}") from None
    except (MemoryError, OSError) as error:
        raise OutOfResources(error) from None
