"""Refuses derived tables on a replica whose local `rewriteLocation` is not that of the others.

Its version 7 of a table would not be theirs. So the folder holds an empty file, the marker, whose
name is in the ledger. A replica that lacks the marker has another folder, unless its stateDir shows
that it once had it. Then the folder was lost, and gets a new marker, which all must have.
"""

from pathlib import Path
from uuid import uuid4

from sharing_server import threads
from sharing_server.config.settings import Settings
from sharing_server.database.ledger import SHARED_LOGS, Ledger, LedgerEntry, Remember
from sharing_server.errors import BrokenTable, OutOfResources
from sharing_server.storage.location import Location

_KEY = "marker"


async def require_shared_logs(
    settings: Settings, ledger: Ledger, remember: Remember | None
) -> None:
    """Raises BrokenTable unless derived logs lie where those of the database's replicas do."""
    place = Location.parse(settings.derived_location)
    if not (place.is_local and settings.rewrite_location) or settings.keeps_database_in_state_dir:
        return
    folder, seen = Path(str(place)), settings.state_dir / "seen-markers"
    marker = ledger.get(SHARED_LOGS, _KEY)

    def unless_another_was_first(latest: Ledger) -> list[LedgerEntry]:
        nonlocal marker
        if (stored := latest.get(SHARED_LOGS, _KEY)) != ledger.get(SHARED_LOGS, _KEY):
            marker = stored
        return [LedgerEntry(SHARED_LOGS, _KEY, marker)]

    try:
        if not await threads.blocking(_has_marker, folder, seen, marker) and remember:
            marker = f"marker-{uuid4().hex}"
            await threads.blocking(_mark, marker, folder)
            await remember(unless_another_was_first)
            await threads.blocking(_has_marker, folder, seen, marker)
    except OSError as error:
        raise OutOfResources(error) from None


def _has_marker(folder: Path, seen: Path, marker: str | None) -> bool:
    """Whether the folder has the marker. Raises BrokenTable if this replica has never had it."""
    if marker is None:
        return False
    is_there, was_seen = (folder / marker).exists(), (seen / marker).exists()
    if not (is_there or was_seen):
        raise BrokenTable(
            "This replica's rewriteLocation is not the folder that the other replicas have. The "
            "provider must give them all the same.",
            detail=f"If that folder is lost, create the empty file {folder / marker}",
        )
    if not was_seen:
        _mark(marker, seen)
    return is_there


def _mark(marker: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / marker).touch()
