"""Opens the admin database, and runs transactions on it."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, Table, create_engine, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from sharing_server import threads
from sharing_server.config.admin import SQLITE
from sharing_server.config.settings import Settings
from sharing_server.database.disk_reserve import DiskReserve
from sharing_server.database.upgrade import upgrade
from sharing_server.errors import ConfigError, Unavailable

T = TypeVar("T")

PATIENCE_SECONDS = 10
_QUERIES_AT_ONCE = 3  # The other threads are for polling, changes, usage and invitations.
_LOCK_SECONDS = 8
_WRITE_LOCK = 0x64737331
_POSTGRESQL_OPTIONS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "application_name": "sharing-server",
}
# A replica that freezes while it holds the lock must not keep the others from writing.
_TAKE_LOCK = (
    f"SELECT set_config('lock_timeout', '{_LOCK_SECONDS}s', true), "
    "set_config('idle_in_transaction_session_timeout', '120s', true); "
    f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
)


class DatabaseUnavailable(Unavailable):
    """The admin database cannot be reached, or cannot do its work."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            "The server's database is not available, or did not finish in time, so this could not "
            "be confirmed. Try again.",
            detail=cause,
        )


class Database:
    """The admin database. Its first transaction makes or upgrades it."""

    def __init__(self, settings: Settings, file: Path | None = None) -> None:
        url = settings.database.get_secret_value() if settings.database else None
        url = url or f"{SQLITE}{file or settings.default_database_file}"
        self.file = Path(url.removeprefix(SQLITE)) if url.startswith(SQLITE) else None
        """The SQLite file, or None for PostgreSQL."""
        self.format_version: str | None = None
        """The version of the database's format, or None until it has been reached."""
        self.is_wanted = settings.needs_database
        """The last answer of `is_in_use`, for those who cannot wait for a look at the disk."""
        self.is_full = False
        """Whether SQLite's disk had no room for a change when the database was last read."""
        self._url, self._reserve = url, DiskReserve(self.file) if self.file else None
        self._opening = threading.Lock()
        self._queries = asyncio.Semaphore(_QUERIES_AT_ONCE)
        self._threads = threads.database_pool()

    @property
    def is_in_use(self) -> bool:
        """Whether the settings ask for a database, or something has made the default one."""
        self.is_wanted = self.is_wanted or bool(self.file and self.file.exists())
        return self.is_wanted

    async def run(
        self,
        work: Callable[[], T],
        queue: asyncio.Semaphore | None = None,
        seconds: float | None = PATIENCE_SECONDS,
    ) -> T:
        """Does work that uses the database on one of a few threads, so a hang takes no others.

        It first waits for a place in `queue`, which it keeps until the thread is done.
        """
        try:
            async with asyncio.timeout(seconds):
                return await self._threads.run(work, queue or asyncio.Semaphore())
        except TimeoutError:
            raise DatabaseUnavailable(f"no answer in {seconds} seconds") from None

    async def query(
        self, work: Callable[[Connection], T], queue: asyncio.Semaphore | None = None
    ) -> T:
        """Runs a function that reads from a connection, on one of the database's threads."""

        def read() -> T:
            with self.reading() as connection:
                return work(connection)

        return await self.run(read, queue or self._queries)

    async def execute(self, work: Callable[[Connection], T], queue: asyncio.Semaphore) -> T:
        """Runs a function whose statements each commit by themselves, on one of the threads.

        So a process that freezes between two of them holds no lock.
        """

        def execute() -> T:
            with self.reading() as connection:
                if not self.file:  # SQLite's connections are opened that way.
                    connection.execution_options(isolation_level="AUTOCOMMIT")
                return work(connection)

        return await self.run(execute, queue)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        self.is_full = bool(self._reserve and self._reserve.is_exhausted())
        with _reporting_outages():
            self._open()
            with self._engine.connect() as connection:
                yield connection

    @contextmanager
    def writing(self, *, alone: bool = True) -> Iterator[Connection]:
        """Opens a transaction. With `alone`, it waits for all others that are, on every replica."""
        with _reporting_outages():
            self._open()
            with self._transaction(alone) as connection:
                yield connection

    @contextmanager
    def _transaction(self, alone: bool) -> Iterator[Connection]:
        if alone and self._reserve:
            self._reserve.make_room()
        with self._engine.begin() as connection:
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif alone:
                for statement in _TAKE_LOCK.split("; "):
                    connection.exec_driver_sql(statement)
            yield connection

    def _open(self) -> None:
        with self._opening:
            if self.format_version:
                return
            if self.file:
                self.file.parent.mkdir(parents=True, exist_ok=True)
                if self._reserve:
                    self._reserve.make_room()
                # SQLite does not wait for a lock when it changes the journal's mode.
                with FileLock(f"{self.file}.lock"), self._private_connection() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self._transaction(alone=True) as connection:
                version = self._upgrade(connection)
            self.format_version = version

    def _upgrade(self, connection: Connection) -> str:
        return upgrade(connection)

    def _private_connection(self) -> Connection:
        if self.file and not self.file.exists():
            self.file.touch(mode=0o600)
        return self._engine.connect()

    @cached_property
    def _engine(self) -> Engine:
        if self.file:
            url = URL.create("sqlite", database=str(self.file))
            options = {"timeout": _LOCK_SECONDS, "isolation_level": None}
            return create_engine(url, connect_args=options, hide_parameters=True)
        try:
            url = make_url(self._url).set(drivername="postgresql+psycopg")
            url = url.set(query={**_POSTGRESQL_OPTIONS, **url.query})
            return create_engine(
                url, isolation_level="READ COMMITTED", pool_pre_ping=True, hide_parameters=True
            )
        except ImportError:
            raise ConfigError("PostgreSQL needs this package's extra: postgres") from None
        except (ArgumentError, ValueError):
            raise ConfigError("database must be like postgresql://user@host:5432/name") from None


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """Gives an INSERT that can be told what to do on a conflict."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


@contextmanager
def _reporting_outages() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OSError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        raise DatabaseUnavailable(str(cause).strip().partition("\n")[0]) from None
