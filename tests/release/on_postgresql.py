"""Gives PostgreSQL what a release stored in SQLite, in that release's format."""

from contextlib import ExitStack

from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, text

from sharing_server.database.upgrade import SCRIPTS


def load_into(url, file):
    with ExitStack() as stack:
        source, target = (
            _connected(stack, each)
            for each in (f"sqlite:///{file}", url.replace("://", "+psycopg://"))
        )
        config = Config(attributes={"connection": target})
        config.set_main_option("script_location", str(SCRIPTS))
        command.upgrade(config, source.scalar(text("SELECT version_num FROM alembic_version")))
        (released := MetaData()).reflect(source, only=lambda name, _: name != "alembic_version")
        for table in released.sorted_tables:
            if rows := source.execute(table.select()).mappings().all():
                target.execute(table.insert(), rows)
        target.execute(text("SELECT setval('trail_id_seq', max(id)) FROM trail"))


def _connected(stack, url):
    engine = create_engine(url)
    stack.callback(engine.dispose)
    return stack.enter_context(engine.begin())
