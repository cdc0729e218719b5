"""PostgreSQL stops, and comes back."""

import requests

from tests.support.administered import AdministeredProvider, ids
from tests.support.gateway import Bucket
from tests.support.postgres import Postgres
from tests.support.processes import eventually
from tests.support.store_proxy import StoreProxy


def test_reading_goes_on_and_usage_catches_up(start, tmp_path, request):
    request.addfinalizer((postgres := Postgres()).remove)
    provider = AdministeredProvider(tmp_path, start, postgres.new_database())
    (first, acme), second = provider.serve_sales(metricsPort=0), provider.serve()
    link = first.admin.post("/recipients/acme/invitations")["url"]
    postgres.stop()

    assert ids(acme) == ids(second.with_token(acme.token)) == [11, 12]
    assert "database is not available" in first.admin.refusal(503, "DELETE", "/recipients/acme")
    assert first.admin.get("/recipients/acme")["shares"] == ["sales"]
    assert requests.post(link).status_code == 503
    eventually(lambda: first.metric("sharing_database_up") == 0)
    second.stop()
    late = provider.serve()
    assert late.with_token(acme.token).get("/shares").status == 503
    assert requests.get(f"http://127.0.0.1:{late.port}/readyz").status_code == 503
    assert provider.recipient("add", "filed", "--share", "s").status == 0

    postgres.start()
    eventually(lambda: late.with_token(acme.token).get("/shares").status == 200)
    assert requests.post(link).ok

    def agrees():
        audited = sum(record["recipient"] == "acme" for record in provider.audit())
        return audited == sum(item["requests"] for item in first.admin.items("/usage"))

    eventually(agrees)
    first.admin.delete("/recipients/acme")
    eventually(lambda: late.with_token(acme.token).get("/shares").status == 401)


def test_a_replica_that_is_cut_off_is_unready_and_then_refuses(start, tmp_path, postgres, request):
    url = postgres.new_database()
    provider = AdministeredProvider(tmp_path, start, url)
    first, acme = provider.serve_sales(databaseGraceSeconds=8)
    request.addfinalizer((cable := StoreProxy(f"http://127.0.0.1:{postgres.port}")).stop)
    (tmp_path / "cut-off.yaml").write_text(
        provider.path.read_text().replace(f"127.0.0.1:{postgres.port}", cable.endpoint[7:])
    )
    second = start("serve", "-c", "cut-off.yaml", "--state-dir", "second")
    caller, bucket = second.with_token(acme.token), Bucket(second.with_token(acme.token))
    (file, _), key = (
        caller.query("sales.eu.orders").files,
        f"{bucket.access['root']}/sales/eu/orders/_delta_log/{2:020}.json",
    )
    assert bucket.refusal(key) != "ServiceUnavailable"

    def is_ready(server):
        return requests.get(f"http://127.0.0.1:{server.port}/readyz").ok

    cable.fault = "drop"
    first.admin.delete("/recipients/acme")
    eventually(lambda: not is_ready(second))
    assert is_ready(first)
    eventually(lambda: caller.get("/shares").status == 503)
    assert requests.get(file["url"]).status_code == 503
    assert bucket.refusal(key) == "ServiceUnavailable"
    cable.fault = None
    eventually(lambda: caller.get("/shares").status == 401 and is_ready(second))
