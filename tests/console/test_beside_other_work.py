"""A page holds up no recipient, and survives what another admin does while it is made."""

import cProfile
import pstats
import threading

import pytest
from jinja2 import Template

from sharing_server import threads
from sharing_server.admin.edits.recipients import delete_recipient
from sharing_server.admin.edits.shares import delete_share
from tests.support.administered import table_path
from tests.support.logs import Log, field, metadata, protocol


async def share_wide_table(admin, folder, count, key):
    names = [f"column_{n}" for n in range(count)]
    fields = (field(name, "long") for name in ("id", *names))
    log = Log(folder / f"t{count}", protocol(), metadata(*fields))
    value = dict.fromkeys(names, "blank") if key == "maskColumns" else names
    await admin.put("/shares/s")
    await admin.put(table_path(f"s.d.t{count}"), location=str(log), **{key: value})
    return f"s.d.t{count}"


@pytest.mark.parametrize("key", ["columns", "hideColumns", "maskColumns"])
@pytest.mark.parametrize("page", ["edit-table", "table-facts"])
async def test_a_wide_table_costs_in_proportion_and_not_on_the_loop(
    admin_in_process, tmp_path, monkeypatch, key, page
):
    admin = admin_in_process
    names = [await share_wide_table(admin, tmp_path, count, key) for count in (100, 400)]
    pages, in_threads = [f"/{page}?name={name}" for name in names], []

    async def run(self, work, queue=None):
        """Does a thread's work here, and counts its calls apart."""
        outer.disable()
        with cProfile.Profile() as profile:
            result = work()
        in_threads[-1] += pstats.Stats(profile).total_calls
        outer.enable()
        return result

    on_the_loop = []
    for each in pages:
        assert (await admin.open(each))[0] == 200
        in_threads.append(0)
        with monkeypatch.context() as patch, cProfile.Profile() as outer:
            patch.setattr(threads.Pool, "run", run)
            assert (await admin.open(each))[0] == 200
        on_the_loop.append(pstats.Stats(outer).total_calls)
    assert in_threads[1] < 5 * in_threads[0]
    assert on_the_loop[1] < (on_the_loop[0] + 300 if page == "edit-table" else 5 * on_the_loop[0])


async def test_no_template_is_rendered_on_the_loop(admin_in_process, monkeypatch):
    used, new_context = set(), Template.new_context

    def noting(*arguments, **options):
        used.add(threading.current_thread())
        return new_context(*arguments, **options)

    monkeypatch.setattr(Template, "new_context", noting)
    for page, status in (("/", 200), ("/recipients", 200), ("/share?name=absent", 404)):
        assert (await admin_in_process.open(page))[0] == status
    assert used and threading.current_thread() not in used


LISTINGS = (
    *("/api/v1/recipients", "/api/v1/recipients?share=s", "/api/v1/expiring-secrets"),
    *("/api/v1/shares", "/api/v1/tables", "/api/v1/health", "/api/v1/streams", "/api/v1/usage"),
    *("/", "/recipients", "/shares", "/tables", "/health", "/expiring", "/failing-tables"),
)
PAGES = (
    *("/share?name=s", "/table?name=s.d.t", "/edit-table?name=s.d.t", "/add-tables?share=s"),
    *("/recipient?name=r", "/edit-recipient?name=r", "/recipient-secrets?name=r"),
    *("/edit-share?name=s", "/table-facts?name=s.d.t", "/recipient-usage?name=r"),
)


@pytest.mark.parametrize("page", [*LISTINGS, *PAGES])
async def test_a_deletion_at_any_moment_spoils_no_page(
    admin_in_process, tmp_path, monkeypatch, page
):
    admin, log, run = admin_in_process, Log(tmp_path / "t"), threads.Pool.run

    def delete(change):
        delete_recipient(change, "r")
        delete_share(change, "s")

    async def run_and_delete(self, work, queue=None):
        nonlocal waits_left
        result = await run(self, work, queue)
        if (waits_left := waits_left - 1) == 0:
            await admin.administration.apply("another", delete)
        return result

    waits_left = 0
    for moment in range(1, 100):
        await admin.put("/shares/s")
        await admin.put(table_path("s.d.t"), location=str(log))
        await admin.put("/recipients/r", shares=["s"])
        assert (await admin.call("POST", "/recipients/r/rotate", {"expires": "1d"}))[0] == 200
        with monkeypatch.context() as patch:
            waits_left = moment + 1  # After the first wait, which is for the latest revision.
            patch.setattr(threads.Pool, "run", run_and_delete)
            status, text = await admin.open(page)
        assert status == 200, (moment, text)
        if waits_left > 0:
            break
    assert waits_left > 0
