"""Finds NaN in a file whose footer has bounds that leave it out.

A reader that trusts them takes 4, NaN, 4 for a file of fours, and skips it when asked for `<> 4`.
"""

import math
import re

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

# These releases of Spark's Parquet library order NaN above every number, so a maximum shows it.
_SHOWS_NAN = re.compile(r"parquet-mr version 1\.1[0-6]\.")


def leaves_that_may_hide_nan(footer: pq.FileMetaData) -> set[str]:
    """Gives the paths of the floating-point leaves that have bounds, and may yet hold NaN.

    No reader skips by the bounds of what is in a list or a map.
    """
    shows_nan = bool(_SHOWS_NAN.match(footer.created_by or ""))
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    return {
        leaf.path
        for index, leaf in enumerate(footer.schema)
        if leaf.physical_type in ("FLOAT", "DOUBLE")
        and not leaf.max_repetition_level
        and any(_may_hide_nan(group.column(index), shows_nan) for group in groups)
    }


def has_nan(values: pa.Array) -> bool:
    return bool(pc.is_nan(values).true_count)


def _may_hide_nan(chunk: pq.ColumnChunkMetaData, shows_nan: bool) -> bool:
    if (statistics := chunk.statistics) is None:
        return bool(chunk.has_column_index)  # That has the bounds of each page.
    if statistics.has_null_count and statistics.null_count == chunk.num_values:
        return False
    return not (shows_nan and statistics.has_min_max and not math.isnan(statistics.max))
