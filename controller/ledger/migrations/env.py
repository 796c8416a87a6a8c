"""Run by Alembic, on the connection that `Ledger` hands it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="gridnap_version")
with context.begin_transaction():
    context.run_migrations()
