"""Runs the scripts in the transaction that `database.upgrade` has opened and locked."""

from alembic import context

if hasattr(context, "config"):  # Only while Alembic runs this, and not on a mere import.
    context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
    context.run_migrations()
