"""Backs the database up to an SQLite file, and reads a backup's records into it again."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import Connection, Table, case, select

from sharing_server.config.admin import SQLITE
from sharing_server.config.settings import CONFIG_VERSION, Settings
from sharing_server.database import tables
from sharing_server.database.connection import Database, upsert
from sharing_server.errors import ConfigError

_ROWS_AT_ONCE = 2000
_KEPT_AS_THEY_ARE = (
    *(tables.invitations, tables.used_ids, tables.last_requests),
    *(tables.billed, tables.read_terms),
)


def back_up(database: Database, target: Path) -> None:
    """Copies one moment of the database, also while it is being served."""
    if database.file and not database.file.exists():
        raise ConfigError(f"there is no database at {database.file}")
    if target.exists():
        raise ConfigError(f"{target} exists already; back up to a new file")
    target.touch(mode=0o600, exist_ok=False)
    try:
        if database.file:
            _copy_file(database.file, target)
            return
        with _scratch_database() as copy, database.reading() as source:
            assert copy.file
            source = source.execution_options(isolation_level="REPEATABLE READ")
            with copy.writing() as connection:
                for table in tables.metadata.sorted_tables:
                    for rows in _batches(source, table):
                        connection.execute(table.insert(), rows)
            _copy_file(copy.file, target)
    except BaseException:
        target.unlink()
        raise


@contextmanager
def opened_backup(source: Path) -> Iterator[Connection]:
    """Opens a copy of a backup, in this release's format. The backup itself stays as it is."""
    with _scratch_database() as copy:
        assert copy.file
        _copy_file(source, copy.file)
        with copy.reading() as connection:
            yield connection


def is_damaged(database: Database) -> bool:
    """Whether the database is an SQLite file that cannot be read."""
    if not (database.file and database.file.exists()):
        return False
    try:
        with closing(sqlite3.connect(database.file)) as connection:
            _require_sound(connection)
    except sqlite3.OperationalError:  # It is locked, or not ours to read, and may well be sound.
        return False
    except sqlite3.DatabaseError:
        return True
    return False


def set_aside_if_damaged(database: Database) -> Path | None:
    """Renames an SQLite database that cannot be read, and gives its new path."""
    if not is_damaged(database):
        return None
    for suffix in ("", "-wal", "-shm"):
        if (path := Path(f"{database.file}{suffix}")).exists():
            path.replace(f"{database.file}.damaged{suffix}")
    return Path(f"{database.file}.damaged")


def merge_records(backup: Connection, live: Connection) -> None:
    """Adds the records and invitations that only the backup has. No newer row is lost."""
    _merge_trail(backup, live)
    for table in _KEPT_AS_THEY_ARE:
        for rows in _batches(backup, table):
            live.execute(upsert(live, table).on_conflict_do_nothing(), rows)
    insert, usage = upsert(live, tables.usage), tables.usage.c
    larger = {
        name: case((usage[name] < insert.excluded[name], insert.excluded[name]), else_=usage[name])
        for name in tables.USAGE_FIGURES
    }
    for rows in _batches(backup, tables.usage):
        live.execute(insert.on_conflict_do_update(index_elements=["id"], set_=larger), rows)
    insert = upsert(live, tables.reads)
    has_more = tables.reads.c.requests < insert.excluded.requests
    fuller = insert.on_conflict_do_update(
        index_elements=["id"], set_=dict(insert.excluded), where=has_more
    )
    for rows in _batches(backup, tables.reads):
        live.execute(fuller, rows)


def _merge_trail(backup: Connection, live: Connection) -> None:
    keys, trail = ("time", "actor", "action", "subject"), tables.trail
    known = Counter(hash(tuple(row)) for row in live.execute(select(*(trail.c[k] for k in keys))))
    for rows in _batches(backup, trail):
        missing = []
        for row in rows:
            key = hash(tuple(row[name] for name in keys))
            known[key] -= 1
            if known[key] < 0:
                missing.append({name: value for name, value in row.items() if name != "id"})
        if missing:
            live.execute(trail.insert(), missing)


def _batches(connection: Connection, table: Table) -> Iterator[list[dict[str, Any]]]:
    query = select(table).order_by(*table.primary_key).execution_options(yield_per=_ROWS_AT_ONCE)
    for rows in connection.execute(query).mappings().partitions():
        yield [*map(dict, rows)]


@contextmanager
def _scratch_database() -> Iterator[Database]:
    with TemporaryDirectory() as folder:
        keys = {"version": CONFIG_VERSION, "database": f"{SQLITE}{folder}/admin.sqlite"}
        with closing(Database(Settings.from_stored(keys))) as database:
            yield database


def _copy_file(source: Path, target: Path) -> None:
    try:
        with closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as reader:
            reader.execute("SELECT * FROM revisions, alembic_version LIMIT 1").fetchall()
            _require_sound(reader)
            with closing(sqlite3.connect(target)) as writer:
                reader.backup(writer)
    except sqlite3.Error as error:
        raise ConfigError(
            f"{source} cannot be read as an admin database or its backup: {error}"
        ) from None


def _require_sound(connection: sqlite3.Connection) -> None:
    if (found := connection.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(found)
