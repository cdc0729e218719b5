"""A store's refusal is a 400 for the provider to mend, and its failure a 503 to retry."""

import pytest

from tests.support.gcs import Google
from tests.support.logs import Log
from tests.support.store_proxy import StoreProxy


@pytest.fixture
def log(tmp_path):
    (log := Log(tmp_path / "lake/t")).append(1)
    return log


def test_s3(serve, minio, log):
    proxy, table = StoreProxy(minio.endpoint), minio.upload(log.root, "refusals")
    server = serve(
        {"t": table, "no": "s3://absent/t"}, minio.env | {"AWS_ENDPOINT_URL": proxy.endpoint}
    )
    assert "refused the server" in server.query("no").refusal()
    for proxy.fault in ("drop", "truncate"):
        assert "Try again" in server.query().refusal(503)
    proxy.fault = None
    assert len(server.query().files) == 1
    proxy.stop()


def test_azure(serve, azurite):
    absent = "abfss://absent@account.dfs.core.windows.net"
    server = serve({"t": f"{absent}/t"}, storage=[azurite.entry(absent)])
    assert "refused the server" in server.query().refusal()


@pytest.mark.parametrize(("status", "ours"), [(400, 400), (403, 400), (429, 503), (500, 503)])
@pytest.mark.parametrize("what", ["list-type", ".json", "/token"])
def test_each_status_of_a_listing_a_read_and_a_sign_in(serve, log, tmp_path, what, status, ours):
    class Failing(Google):
        def answer(self, request):
            fails = what in request.route + request.raw_query and request.command != "HEAD"
            return (status, b"") if fails else super().answer(request)

    with Failing(tmp_path) as google:
        assert serve({"t": "gs://lake/t"}, storage=[google.entry("lake")]).query().status == ours
