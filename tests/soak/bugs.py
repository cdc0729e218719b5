"""Bugs to plant in the replicas, to prove that the soak can fail."""

import os
import threading
from dataclasses import replace

from sharing_server.access.authenticator import Authenticator
from sharing_server.admin import transactions
from sharing_server.database.objects import latest_revision
from sharing_server.delta import table
from sharing_server.delta.log import delta_log
from sharing_server.derived.iceberg.table import IcebergSource
from sharing_server.derived.views.table import ViewTable
from sharing_server.errors import Unavailable
from sharing_server.jobs import webhooks
from sharing_server.push import delivery
from sharing_server.push.journal import JournalCommit
from sharing_server.rewrite.pack_index import PackIndex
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


def leak_files_and_threads_with_each_request():
    write = AuditLog.write

    def leaky(self, event):
        os.pipe()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        write(self, event)

    AuditLog.write = leaky


def give_a_tenant_anothers_slice():
    find = PackIndex.find
    PackIndex.find = lambda self, key: next(iter(self.slices()), None) or find(self, key)


def _keep_removed_files(kind):
    commit = kind.commit
    kind.commit = lambda self, head, new: commit(self, head, replace(new, removed=()))


def keep_the_rows_that_leave_a_view():
    _keep_removed_files(ViewTable)


def keep_the_rows_that_leave_an_iceberg_table():
    _keep_removed_files(IcebergSource)


def call_a_webhook_only_once():
    async def has_news(table, told, mark):
        return told is None

    webhooks.has_news = has_news


def keep_the_files_that_leave_a_destination():
    delivery.JournalCommit = lambda **keys: JournalCommit(**keys | {"removed": {}})
