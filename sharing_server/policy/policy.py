"""What a table's settings let a recipient see."""

from dataclasses import dataclass

from sharing_server.errors import InvalidRequest
from sharing_server.storage.location import Location


@dataclass(frozen=True)
class Policy:
    history_shared: bool = False
    start_version: int = 0
    auxiliary_locations: tuple[Location, ...] = ()

    def require_history(self) -> None:
        if not self.history_shared:
            raise InvalidRequest(
                "This table's history is not shared, so it cannot be read by version or "
                "timestamp, streamed, or asked for changes. Read its latest version, or ask the "
                "provider to set historyShared."
            )

    def require_version(self, version: int) -> None:
        if version < self.start_version:
            raise InvalidRequest(
                f"This table is shared from version {self.start_version} on. "
                f"Ask for version {self.start_version} or later."
            )
