"""Chooses where the jobs' tables are: in the admin database, or without one in stateDir."""

from sqlalchemy import Connection

from sharing_server.config.settings import Settings
from sharing_server.database import tables
from sharing_server.database.connection import Database
from sharing_server.errors import ConfigError

JOBS_FILE = "jobs.sqlite"
JOBS_FILE_VERSION = 1


class _JobsFile(Database):
    """An SQLite file in stateDir that has the jobs' tables alone."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, settings.state_dir / JOBS_FILE)
        self._reserve, self.is_wanted = None, False

    def _upgrade(self, connection: Connection) -> str:
        found = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
        if found > JOBS_FILE_VERSION:
            raise ConfigError(
                f"{self.file} has format {found}, and this release reads up to "
                f"{JOBS_FILE_VERSION}. Run the newer release."
            )
        if not found:
            tables.metadata.create_all(connection, tables.OF_JOBS)
            connection.exec_driver_sql(f"PRAGMA user_version = {JOBS_FILE_VERSION}")
        return str(JOBS_FILE_VERSION)


def job_database(settings: Settings) -> Database:
    """Opens the database of the jobs' tables, with threads and connections of its own.

    Until it `is_in_use`, nothing has been written there, and reading would only create it.
    """
    return Database(settings) if settings.needs_database else _JobsFile(settings)
