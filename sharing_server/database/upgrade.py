"""Brings a database to this release's format."""

from pathlib import Path

from sqlalchemy import Connection

from sharing_server.errors import ConfigError

SCRIPTS = Path(__file__).with_name("migrations")


def upgrade(connection: Connection) -> str:
    """Gives the format's version.

    The caller holds the write lock, so of replicas that start together one migrates, and the
    others then find nothing to do. A migration that fails leaves nothing behind.
    """
    # Alembic is slow to import, and most commands open no database.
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
