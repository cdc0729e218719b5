"""Usage: python -m benchmarks [NAME...]. Prints a table; a whole run rewrites the manual's."""

import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import (
    administration,
    doors,
    following,
    iceberg_sources,
    load,
    memory,
    page,
    policies,
    pushing,
    queries,
    rewriting,
    scale,
    slices,
    stalls,
    tenants,
    views,
)
from benchmarks.bench import Bench
from benchmarks.report import HEADER

SECTIONS = {
    "Queries, polls and downloads": (
        *(queries.full_queries, queries.a_million_files, queries.windows),
        *(load.polling, load.heavy_replies, load.downloads, load.storage_requests),
    ),
    "Large tables": (
        *(scale.ten_million_files, scale.workers, scale.small_cache, scale.paging),
        *(scale.large_actions, scale.long_history),
    ),
    "Recipients": (
        *(tenants.neighbours, stalls.long_lists, stalls.oversized_change, stalls.wide_editor),
        tenants.idle_recipients,
    ),
    "Memory under load": (
        memory.stopped_readers,
        memory.planning_snapshots,
        memory.planning_ranges,
    ),
    "Copies and `follow`": (
        *(rewriting.rewriting, following.mirroring, following.reading),
        following.commit_latency,
    ),
    "Policies and doors": (
        *(policies.policies, doors.manifests, doors.gateway_scan),
        doors.first_loads,
    ),
    "A thousand tenants": (slices.packing, slices.live_tenants, slices.packing_memory),
    "Views and Iceberg tables": (
        *(views.view_refresh, views.view_memory),
        iceberg_sources.iceberg_sources,
    ),
    "Push": (pushing.webhooks, pushing.destinations),
    "Administration": (administration.administration,),
}
"""The benchmarks under each heading of docs/performance.md."""
BENCHMARKS = {each.__name__: each for section in SECTIONS.values() for each in section}


def rows_of(name, bench):
    """Runs one benchmark, and prints its rows. A failure gives None, so that the others go on."""
    started, rows = time.monotonic(), []
    try:
        for result in BENCHMARKS[name](bench):
            rows.append(result.row())
            print(rows[-1], flush=True)
            if target := result.missed_target():
                print(f"That misses its target of {target}.", file=sys.stderr)
    except Exception:
        traceback.print_exc()
        return None
    print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return rows


if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"No benchmark {min(unknown)}; there are: {', '.join(BENCHMARKS)}")
    with tempfile.TemporaryDirectory() as folder, Bench(Path(folder)) as bench:
        print(HEADER)
        rows = {name: rows_of(name, bench) for name in names}
    if failed := [name for name in names if rows[name] is None]:
        sys.exit(f"Failed: {', '.join(failed)}")
    if not sys.argv[1:]:
        tables = {
            heading: [row for each in section for row in rows[each.__name__]]
            for heading, section in SECTIONS.items()
        }
        page.publish(tables, bench.bars)
