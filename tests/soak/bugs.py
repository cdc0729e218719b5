"""Bugs to plant in the replicas, to prove that the soak can fail."""

import os

from sharing_server.access.authenticator import Authenticator
from sharing_server.admin import transactions
from sharing_server.database.objects import latest_revision
from sharing_server.delta import table
from sharing_server.delta.log import delta_log
from sharing_server.errors import Unavailable
from sharing_server.telemetry.audit import AuditLog


def trust_the_last_head_when_storage_fails():
    checked = table.Table._checked

    async def hopeful(self):
        try:
            return await checked(self)
        except Unavailable:
            if self._snapshot is None:
                raise
            return self._snapshot

    table.Table._checked = hopeful


def skip_a_commit_when_catching_up():
    advance = delta_log.advance
    delta_log.advance = lambda live, commits, spill: advance(live, commits[1:] or commits, spill)


def remember_secrets_for_ever():
    by_secret, seen = Authenticator._by_secret, {}

    def remembering(self, secret, type):
        found = by_secret(self, secret, type) or (secret in seen and self.defined(seen[secret]))
        if found:
            seen[secret] = found.name
        return found or None

    Authenticator._by_secret = remembering


def acknowledge_changes_of_policy_without_storing_them():
    store = transactions.store_revision

    def forgetful(connection, draft, rows, entries):
        kept = [row for row in rows if row.kind != "table" or '"whole"' in row.document]
        return (
            store(connection, draft, kept, entries)
            if kept or not rows
            else latest_revision(connection)
        )

    transactions.store_revision = forgetful


def leak_files_with_each_request():
    write = AuditLog.write

    def leaky(self, event):
        os.pipe()
        write(self, event)

    AuditLog.write = leaky
