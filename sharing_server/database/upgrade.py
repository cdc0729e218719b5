"""Brings a database to this release's format."""

from pathlib import Path

from sqlalchemy import Connection, inspect

from sharing_server.errors import ConfigError

SCRIPTS = Path(__file__).with_name("migrations")


def upgrade(connection: Connection) -> str:
    """Migrates a database to this release's format, and gives the format's version.

    The caller holds the write lock, so of replicas that start together one migrates, and the others
    then find nothing to do. A migration that fails leaves nothing behind.
    """
    newest = max((path.stem[1:] for path in SCRIPTS.glob("versions/v*.py")), key=int)
    if inspect(connection).has_table("alembic_version"):
        stored = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        if stored == newest:
            return newest
    return _migrate(connection)


def _migrate(connection: Connection) -> str:
    # Alembic is slow to import, and is seldom needed.
    from alembic import command
    from alembic.config import Config
    from alembic.migration import MigrationContext
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    found = MigrationContext.configure(connection).get_current_revision()
    if found not in (None, *known):
        raise ConfigError(
            f"the database has format {found}, and this release reads up to {known[0]}. "
            "Run the newer release, or restore a backup from before the upgrade."
        )
    if found != known[0]:
        command.upgrade(config, "head")
    return known[0]
