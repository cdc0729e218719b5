"""The config and recipient files, each as it last was when it was sound.

Start, check and reload all read through this. Each file stands or falls alone, so a mistake in one
never holds up a change to another.
"""

import logging
import os
import threading
from collections.abc import Hashable, Mapping, Sequence
from copy import copy, deepcopy
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from sharing_server.config.document import Origin, read_document
from sharing_server.config.folder_watch import FolderWatch, stamps_of
from sharing_server.config.recipients import RecipientSettings, recipient_files, recipient_name
from sharing_server.config.settings import CONFIG_VERSION, Settings
from sharing_server.errors import ConfigError

logger = logging.getLogger(__name__)

_refreshing = threading.Lock()

_FIXED_AT_START = (
    "listen",
    "port",
    "endpoint",
    "state_dir",
    "index_bytes",
    "metrics_listen",
    "metrics_port",
    "audit_log",
    "audit_bytes",
    "database",
)


class _ProfileSettings(Settings):
    """Those of the config's keys that say where recipients' files are, and where they connect."""

    @model_validator(mode="before")
    @classmethod
    def _ignore_the_rest(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        keys = ("recipientsDir", "publicUrl", "host", "port", "endpoint")
        kept: dict[str, Any] = {"version": CONFIG_VERSION} | {key: data.get(key) for key in keys}
        default = data.get("authorization")
        if isinstance(default, dict) and default.get("bearerToken"):
            kept["authorization"] = {"bearerToken": default["bearerToken"]}
        return kept | {"ssl": {"selfSigned": True} if data.get("ssl") else None}


class _DatabaseSettings(Settings):
    """Those of the config's keys that say where the database is."""

    @model_validator(mode="before")
    @classmethod
    def _ignore_the_rest(cls, data: Any) -> Any:
        keys = ("database", "stateDir")
        return (
            {"version": CONFIG_VERSION} | {key: data.get(key) for key in keys}
            if isinstance(data, dict)
            else data
        )


class ConfigFiles:
    """Reads the config and recipient files, and reads them again when they change."""

    def __init__(self, settings: Settings) -> None:
        """Starts from settings that have no file, and so never change."""
        self.settings = settings
        self.faults: dict[Path, ConfigError] = {}
        self.path: Path | None = None
        self.recipient_paths: Mapping[str, Path] = {}
        """The file of each recipient by its name, broken files too."""
        self._flags: Mapping[str, object] = {}
        self._as_written = settings
        self._drawn_on: list[Path] = []
        self._recipients: dict[Path, RecipientSettings] = {}
        self._folder_watch = FolderWatch()
        self._seen: dict[Path, Hashable] = {}
        self._read: dict[Path, Hashable] = {}

    @classmethod
    def open(
        cls, path: Path, flags: Mapping[str, object] | None = None, *, with_secrets: bool = True
    ) -> Self:
        """Reads a config and its recipients' files, and raises if the config is unsound.

        A recipient's unsound file only goes into `faults`.
        """
        origin, stamp = Origin(path.absolute().parent, with_secrets=with_secrets), stamps_of([path])
        files = cls(read_document(path, Settings, origin).with_flags(flags or {}))
        files.path, files._flags, files._drawn_on = path, flags or {}, origin.files
        files._read[path] = (*stamp, *stamps_of(origin.files))
        files._refresh_recipients(wait=False)
        return files

    @classmethod
    def open_for_database(cls, path: Path, *, strict: bool = True) -> Self:
        """Reads no secret but the database's URL, so the server's others need not be at hand.

        Unless `strict`, a mistake in the config leaves only the keys that lead to the database.
        """
        leading = read_document(path, _DatabaseSettings)
        try:
            files = cls.open(path, with_secrets=False)
        except ConfigError:
            if strict:
                raise
            return cls(leading)
        files.settings = files.settings.model_copy(update={"database": leading.database})
        return files

    @classmethod
    def open_for_rotation(cls, path: Path) -> Self:
        """Reads only what a new profile needs, so that no other mistake keeps a leaked secret
        alive. The mistake goes into `faults`."""
        try:
            return cls.open(path, with_secrets=False)
        except ConfigError as fault:
            origin = Origin(path.absolute().parent, with_secrets=False)
            files = cls(read_document(path, _ProfileSettings, origin))
            files._refresh_recipients(wait=False)
            files.faults[path] = fault
            return files

    @property
    def recipients(self) -> dict[str, RecipientSettings]:
        return {path.stem.lower(): settings for path, settings in self._recipients.items()}

    def is_certain_of(self, name: str, recipient: RecipientSettings | None) -> bool:
        """Whether a recipient's file says this right now, or is really gone and not just broken."""
        folder = self.settings.recipients_dir
        path = self.recipient_paths.get(name) or folder / f"{name}.yaml"
        if recipient is None:
            return folder not in self.faults and not os.path.lexists(path)
        try:
            return read_document(path, RecipientSettings) == recipient
        except ConfigError:
            return False

    def refresh(self) -> bool:
        """Reads what has changed and then held still since the last call. True if anything did."""
        if self.path is None:
            return False
        with _refreshing:
            return self._refresh_settings(self.path) | self._refresh_recipients(wait=True)

    def __getstate__(self) -> dict[str, Any]:
        """Gives a child process the state between two refreshes.

        During one, a file counts as read before it has been, and the child would never read it.
        """
        with _refreshing:
            state = {name: copy(value) for name, value in vars(self).items()}
            return state | {"_folder_watch": deepcopy(self._folder_watch)}

    def _refresh_settings(self, path: Path) -> bool:
        if not self._is_due(path, stamps_of([path, *self._drawn_on]), wait=True):
            return False
        origin = Origin(path.absolute().parent)
        try:
            written = read_document(path, Settings, origin).with_flags(self._flags)
        except ConfigError as error:
            self.faults[path] = error
        else:
            self.faults.pop(path, None)
            self.settings, self._as_written = self._without_restart(written), written
        self._drawn_on = origin.files
        return True

    def _without_restart(self, written: Settings) -> Settings:
        fixed = list(_FIXED_AT_START)
        if bool(written.ssl) != bool(self.settings.ssl):
            fixed.append("ssl")
        for key in fixed:
            if getattr(written, key) != getattr(self._as_written, key):
                logger.warning("A change of %s needs a restart.", Settings.model_fields[key].alias)
        admin, earlier, bound = written.admin, self._as_written.admin, self.settings.admin
        if (admin.listen, admin.port) != (earlier.listen, earlier.port):
            logger.warning("A change of admin.listen or admin.port needs a restart.")
        admin = admin.model_copy(update={"listen": bound.listen, "port": bound.port})
        kept = {key: getattr(self.settings, key) for key in fixed}
        return written.model_copy(update={**kept, "admin": admin})

    def _refresh_recipients(self, wait: bool) -> bool:
        folder = self.settings.recipients_dir
        if wait and not self._folder_watch.may_have_changed(folder):
            return False
        self._folder_watch.begin_reading(folder)
        before = dict(self._recipients), dict(self.faults)
        try:
            paths = recipient_files(folder)
        except OSError as error:
            self.faults.setdefault(folder, ConfigError(f"{folder}: {error.strerror}"))
            return self.faults != before[1]

        for gone in {*self._seen, *self.faults} - {*paths, self.path}:
            for known in (self._recipients, self.faults, self._seen, self._read):
                known.pop(gone, None)
        self.recipient_paths = {path.stem.lower(): path for path in paths}
        namesakes: dict[str, list[Path]] = {}
        for path in paths:
            namesakes.setdefault(path.stem.lower(), []).append(path)
        for path in paths:
            same = namesakes[path.stem.lower()]
            if self._is_due(path, stamps_of(same), wait):
                self._read_recipient(path, [other for other in same if other != path])
        if all(self._read.get(path) == self._seen[path] for path in paths):
            self._folder_watch.settle({same[0]: self._seen[same[0]] for same in namesakes.values()})
        return (self._recipients, self.faults) != before

    def _read_recipient(self, path: Path, namesakes: Sequence[Path]) -> None:
        self.faults.pop(path, None)
        try:
            if namesakes:
                raise ConfigError(f"{namesakes[0].name} names the same recipient; remove one")
            recipient_name(path.stem)
        except ConfigError as error:
            self.faults[path] = ConfigError(f"{path}: {error}")
            return
        try:
            self._recipients[path] = read_document(path, RecipientSettings)
        except ConfigError as error:
            if os.path.exists(path):
                self.faults[path] = error
            else:
                self._recipients.pop(path, None)  # A link whose target is gone.

    def _is_due(self, path: Path, stamp: Hashable, wait: bool) -> bool:
        """Whether a file has changed and then held still.

        Half of a saved file can be valid, and lack the very line that restricts a table.
        """
        is_still = not wait or self._seen.get(path) == stamp
        self._seen[path] = stamp
        if is_due := is_still and self._read.get(path) != stamp:
            self._read[path] = stamp
        return is_due
