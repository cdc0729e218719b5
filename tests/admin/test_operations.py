"""What commands do can be had from plain functions, which print nothing."""

from datetime import timedelta

import pytest

from sharing_server.access.recipient_store import RecipientStore
from sharing_server.admin import recipients
from sharing_server.admin.credentials import Credential
from sharing_server.config.files import ConfigFiles
from sharing_server.jobs.preparing import Preparer
from sharing_server.jobs.pruning import prune_store
from sharing_server.jobs.targets import all_tables, targets_of
from sharing_server.scan.copy_plans import plan_copies
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from sharing_server.tokens.secrets import new_secret


def test_a_recipient_from_first_to_last(provider, capsys):
    files, profiles = ConfigFiles.open(provider.path), []
    store, credential = (
        RecipientStore(files.settings.recipients_dir),
        Credential("acme", new_secret(), "bearer", None),
    )
    assert recipients.add_recipient(files, credential, profiles.append, shares=["S"]).shares == (
        "s",
    )
    assert recipients.grant_shares(files.settings, "acme", ["other"]).shares == ("s", "other")
    assert recipients.ungrant_shares(store, "acme", ["s"]).shares == ("other",)

    before = store.read("acme")
    with pytest.raises(ZeroDivisionError):
        recipients.rotate_secret(files, "acme", new_secret(), lambda _: 1 / 0, grace=timedelta())
    assert store.read("acme") == before
    recipients.rotate_secret(files, "acme", new_secret(), profiles.append, grace=timedelta())
    server = provider.serve()
    callers = (server.with_token(profile["bearerToken"]) for profile in profiles)
    assert [caller.version("other.d.t").status for caller in callers] == [401, 200]

    recipients.remove_recipient(store, "acme")
    assert (store.paths(), *capsys.readouterr()) == ({}, "", "")


async def test_copies_are_made_and_pruned(provider, capsys):
    provider.table["rowFilter"] = "id > 0"
    provider.save(rewriteLocation="copies")
    provider.add("acme", 1)
    files = ConfigFiles.open(provider.path)
    state = ServerState.build(files.settings, files.recipients, Keyring(["k"]))
    tables = await all_tables(state)
    outcomes = Preparer().prepare(await targets_of(state, tables), plan_copies)
    files = {str(target): outcome.files async for target, outcome in outcomes}
    assert files == {"s.d.t for acme": 2, "other.d.t": 0}
    (name,) = await state.rewriter.store_names()
    assert (await prune_store(state, name, tables))["kept"] == 2
    assert capsys.readouterr() == ("", "")
