"""Removes what this server keeps of a table's past, and says what is beyond its reach."""

from dataclasses import dataclass

from sharing_server.access.recipient import Grant, Recipient
from sharing_server.admin.lookup import shared_table
from sharing_server.admin.prewarm import copy_targets, plans_of
from sharing_server.policy.policy import Policy
from sharing_server.scan.erasure import Erasure, erase
from sharing_server.state import ServerState
from sharing_server.storage.location import Location

_KINDS = ("copies", "manifests", "temporary files", "index entries")


@dataclass(frozen=True)
class Purge:
    """The outcome of purging one table."""

    table: str
    version: int | None
    """The one whose needs were spared. None if the table could not be read, and none were."""
    removed: dict[str, int]
    removed_bytes: int
    kept_copies: int
    warnings: list[str]
    out_of_reach: list[str]


async def purge(state: ServerState, name: str) -> Purge:
    """A copy that is removed but wanted after all, as by a federated recipient, is made again."""
    shared = await shared_table(state, name)
    table = state.granted_table(Grant(Recipient("", state.shares), shared, Policy()))

    def may_be_the_same(other: Location) -> bool:
        return other == shared.location or other.is_in_catalog or shared.location.is_in_catalog

    targets = await copy_targets(state) if state.rewriter else []
    planned, failures = await plans_of(
        [t for t in targets if may_be_the_same(t.table.grant.table.location)]
    )
    erasure = await erase(table.without_deadline(), [plan for _, plan in planned])
    warnings = (
        [f"The table cannot be read, so nothing was kept: {erasure.fault}"]
        if erasure.fault
        else [
            f"No copies were kept for {target}: {error}"
            for target, error in failures
            if target.table.grant.table.location == shared.location
        ]
    )
    counts = erasure.counts
    removed = {kind: counts[kind] for kind in _KINDS}
    beyond = _out_of_reach(state, erasure)
    return Purge(
        str(shared), erasure.version, removed, counts["bytes"], counts["kept"], warnings, beyond
    )


def _out_of_reach(state: ServerState, erasure: Erasure) -> list[str]:
    is_in_a_bucket = state.rewriter and not state.rewriter.location.is_local
    conditional = {
        "Rows that the latest version's deletion vectors mark. They stay in the table's own files "
        "until REORG TABLE ... APPLY (PURGE) and VACUUM.": erasure.has_deletion_vectors,
        "The table's own removed files, until VACUUM; and the statistics and partition values in "
        "its log, until that is cleaned up behind a checkpoint.": True,
        "Old object versions and incomplete uploads under rewriteLocation.": is_in_a_bucket,
        "The index in any other replica's stateDir. Run purge there too.": True,
        "Statistics that a running server holds in memory, until it is restarted.": True,
        "Backups, and whatever recipients have already read.": True,
    }
    return [text for text, applies in conditional.items() if applies]
