"""Usage: python -m benchmarks [NAME...]. Prints a table; a full run also redraws the chart."""

import sys
import tempfile
import time
import traceback
from pathlib import Path
from statistics import median

from benchmarks import (
    administration,
    doors,
    following,
    iceberg_sources,
    load,
    memory,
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
from benchmarks.report import HEADER, chart

BENCHMARKS = {
    each.__name__: each
    for each in (
        *(queries.full_queries, queries.a_million_files, queries.windows),
        *(load.polling, load.heavy_replies, load.downloads, load.storage_requests),
        *(scale.ten_million_files, scale.workers, scale.small_cache, scale.paging),
        *(scale.large_actions, scale.long_history, tenants.neighbours, tenants.idle_recipients),
        *(stalls.long_lists, stalls.oversized_change, stalls.wide_editor),
        *(rewriting.rewriting, policies.policies),
        *(slices.packing, slices.live_tenants, slices.packing_memory),
        *(doors.manifests, doors.gateway_scan, administration.administration),
        *(doors.first_loads, memory.stopped_readers),
        *(memory.planning_snapshots, memory.planning_ranges),
        *(views.view_refresh, views.view_memory),
        *(pushing.webhooks, pushing.destinations),
        *(following.mirroring, following.reading, following.commit_latency),
        iceberg_sources.iceberg_sources,
    )
}


def ran(name, bench):
    """Prints one benchmark's rows. If it fails, the hour that the others take is not lost."""
    started = time.monotonic()
    try:
        for ratio in BENCHMARKS[name](bench):
            print(ratio.row(), flush=True)
    except Exception:
        traceback.print_exc()
        return False
    print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return True


if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"No benchmark {min(unknown)}; there are: {', '.join(BENCHMARKS)}")
    with tempfile.TemporaryDirectory() as folder, Bench(Path(folder)) as bench:
        print(HEADER)
        failed = [name for name in names if not ran(name, bench)]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")
    if not sys.argv[1:]:
        seconds = {name: median(samples) for name, samples in bench.bars.items()}
        path = Path(__file__).parents[1] / "docs/performance.svg"
        path.write_text(chart("A query for 100,000 files, to the last byte", seconds))
