"""A worker's clock is a day ahead, and is then set right. No job waits for that day to come."""

import shutil
from functools import partial

import pytest

from sharing_server.atomic_files import write_atomically
from sharing_server.tokens.secrets import new_secret
from tests.support.administered import table_path
from tests.support.clock import offset_from
from tests.support.processes import eventually
from tests.support.push import ORDERS, FolderStore, Receiver, add, in_state, reached, serve_orders
from tests.support.tenants import BY_TENANT, caught_up, job
from tests.support.views import view_of

pytestmark = pytest.mark.slow

HOOK = "a/webhooks/hook"


@pytest.fixture
def ahead(administered, work):
    """Gives a server, its table, and a function that sets the worker's clock right."""
    settings = {"jobs": {"enabled": False}, "preSignedUrlTimeoutSeconds": 4}
    server, orders = serve_orders(administered, **settings)
    (clock := administered.folder / "offset").write_text("86400")
    work(administered.path, prepare=partial(offset_from, clock))
    return server, orders, partial(write_atomically, clock, "0")


def test_jobs_that_rest_between_runs_go_on(ahead, tmp_path):
    server, orders, set_right = ahead
    view = view_of("SELECT id FROM t", {"t": orders.path}, refresh="1s")
    server.admin.put("/shares/all")
    server.admin.put(table_path("all.eu.ids"), **view)
    server.admin.post("/recipients/a/rotate", secret=(token := new_secret()))
    server.with_token(token).query(ORDERS).all("file")
    with Receiver() as receiver, FolderStore(tmp_path / "store") as store:
        server.admin.put(f"/recipients/{HOOK}", url=f"{receiver.url}/hook")
        pushed = HOOK, add(server, store, "delta", every="1s")

        def require_all_at(version):
            for path in pushed:
                reached(server, path, version)
            caught_up(server, version, ["copies"], ORDERS)
            eventually(lambda: job(server, "view:all.eu.ids").get("version") == version)

        require_all_at(0)
        pruned_at = eventually(lambda: job(server, "pruning:all").get("lastSuccess"))
        set_right()
        eventually(lambda: job(server, "pruning:all")["lastSuccess"] < pruned_at)
        require_all_at(orders.append((4, "a")))


def test_failures_are_tried_again(ahead):
    server, orders, set_right = ahead
    late = orders.path.with_name("late")
    server.admin.put(table_path("sales.eu.late"), location=str(late), rowFilter=BY_TENANT)
    with Receiver() as receiver:
        receiver.statuses["/hook"] = 500
        server.admin.put(f"/recipients/{HOOK}", url=f"{receiver.url}/hook", tables=ORDERS)
        server.admin.put("/recipients/a/webhooks/late", url=receiver.url, tables="sales.eu.late")
        failed_at = in_state(server, HOOK, "failing")["lastErrorTime"]
        in_state(server, "a/webhooks/late", "failing")
        set_right()
        eventually(lambda: in_state(server, HOOK, "failing")["lastErrorTime"] < failed_at)
        receiver.statuses.clear()
        shutil.copytree(orders.path, late.with_name("partial")).rename(late)
        reached(server, HOOK, 0)
        reached(server, "a/webhooks/late", 0, "sales.eu.late")
