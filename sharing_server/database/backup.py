"""Backs up and restores an SQLite database, also while it is being served."""

import sqlite3
from contextlib import closing
from pathlib import Path

from sharing_server.database.connection import Database
from sharing_server.errors import ConfigError


def back_up(database: Database, target: Path) -> None:
    source = _file_of(database, "pg_dump")
    if not source.exists():
        raise ConfigError(f"there is no database at {source}")
    target.touch(mode=0o600, exist_ok=False)
    try:
        _copy(source, target)
    except BaseException:
        target.unlink()
        raise


def restore(database: Database, source: Path) -> None:
    target = _file_of(database, "pg_restore")
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch(mode=0o600)
    _copy(source, target)


def _file_of(database: Database, tool: str) -> Path:
    if database.file is None:
        raise ConfigError(f"this is for SQLite; for PostgreSQL, use {tool}")
    return database.file


def _copy(source: Path, target: Path) -> None:
    try:
        with closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as reader:
            reader.execute("SELECT * FROM revisions, alembic_version LIMIT 1").fetchall()
            if (found := reader.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(found)
            with closing(sqlite3.connect(target)) as writer:
                reader.backup(writer)
    except sqlite3.Error as error:
        raise ConfigError(f"cannot copy the admin database {source} to {target}: {error}") from None
