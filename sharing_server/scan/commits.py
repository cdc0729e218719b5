"""What a table's commits did, for an operator to look at."""

from dataclasses import dataclass

from sharing_server.config.recipients import utc_text
from sharing_server.delta.actions.file_batch import Kind
from sharing_server.delta.log.commit_times import moment_of
from sharing_server.scan.granted_table import GrantedTable


@dataclass(frozen=True)
class CommitSummary:
    """One version of a table."""

    version: int
    time: str
    operation: str | None
    added_files: int
    removed_files: int


async def commits_until(table: GrantedTable, last: int | None, count: int) -> list[CommitSummary]:
    """Summarises up to `count` commits, newest first, as far as the log still has them.

    The summaries count files of every partition.
    """
    assert not table.policy.fingerprint

    async def read() -> list[CommitSummary]:
        latest = await table.with_whole_log(await table.latest_snapshot())
        listed, newest = latest.commit_versions, latest.version
        newest = newest if last is None else min(last, newest)
        summaries = []
        for version in range(newest, max(table.policy.start_version - 1, newest - count), -1):
            if version not in listed:
                break
            commit = await latest.commit(version)
            added, removed = (
                commit.files.is_kind(kind).true_count for kind in (Kind.ADD, Kind.REMOVE)
            )
            time = utc_text(moment_of(await latest.times.of(version)))
            summaries.append(CommitSummary(version, time, commit.operation, added, removed))
        return summaries

    return await table.attempt(read)
