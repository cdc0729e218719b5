"""Keeps a mirror of each table in a share or a schema."""

import logging
import time
from pathlib import Path
from typing import NoReturn

from sharing_server.errors import ConfigError, FollowError, SharingError
from sharing_server.follow.client import SharingClient
from sharing_server.follow.mirror import Mirror
from sharing_server.follow.mirror_store import MirrorStore, location_under
from sharing_server.follow.mirror_table import MirrorTable
from sharing_server.follow.remote import Remote

logger = logging.getLogger(__name__)

_TABLE_PATIENCE_SECONDS = 5


class ShareMirror:
    """The mirrors of a share's tables, at ROOT/schema/table, brought up to date in turn.

    A table that is no longer shared keeps its mirror as it was.
    """

    def __init__(self, url: str, root: Path | str, patience_seconds: float) -> None:
        """Takes a `url` that is PROFILE#SHARE or PROFILE#SHARE.SCHEMA."""
        profile, _, name = url.rpartition("#")
        self._share, _, schema = name.partition(".")
        if not (profile and all(name.split("."))):
            raise ConfigError(f"{url!r} must be like profiles/demo.share#share or #share.schema")
        self._schema = schema or None
        self._root = root
        self._listing = SharingClient(profile, patience_seconds)
        self._tables = SharingClient(profile, _TABLE_PATIENCE_SECONDS)
        self._mirrors: dict[tuple[str, str], Mirror] = {}
        self._listing.tables(self._share, self._schema)  # A mistyped name leaves no folder.
        store = MirrorStore(root)
        with store.reporting_failures():
            if store.log():
                raise FollowError(
                    f"{root} holds a table, and so cannot hold others. Use a new folder."
                )

    def catch_up(self) -> list[str]:
        """Goes through the tables that are shared now, and gives the names of those that failed."""
        failed = []
        for schema, table in self._listing.tables(self._share, self._schema):
            name = f"{self._share}.{schema}.{table}"
            try:
                self._mirror(name, schema, table).catch_up()
            except Exception as error:  # Whatever it is, the other tables go on.
                is_foreseen = isinstance(error, SharingError | OSError)
                logger.error("Cannot mirror %s: %s", name, error, exc_info=not is_foreseen)
                failed.append(name)
        return failed

    def keep_up(self, poll_seconds: float) -> NoReturn:
        while True:
            next_round = time.monotonic() + poll_seconds
            self.catch_up()
            time.sleep(max(0, next_round - time.monotonic()))

    def _mirror(self, name: str, schema: str, table: str) -> Mirror:
        if (schema, table) not in self._mirrors:
            location = location_under(self._root, schema, table)
            remote = Remote(name, 0, _TABLE_PATIENCE_SECONDS, self._tables)
            self._mirrors[schema, table] = Mirror(remote, MirrorTable(location, name))
        return self._mirrors[schema, table]
