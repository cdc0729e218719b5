"""PostgreSQL stops, and comes back."""

import requests

from tests.support.administered import AdministeredProvider, ids
from tests.support.postgres import Postgres
from tests.support.processes import eventually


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
