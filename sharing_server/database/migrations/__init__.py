"""Alembic's scripts. The name of the last one is the version of the database's format."""
