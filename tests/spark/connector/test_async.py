"""The connector polls for an answer that is not ready."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import yaml

from tests.spark.connector.recipient import SparkRecipient, both_formats
from tests.spark.tables import collected
from tests.support.holding import held_while
from tests.support.processes import eventually
from tests.support.servers import config_of


@both_formats
@pytest.mark.parametrize("is_paged", ["false", "true"])
def test_a_slow_load(spark, written, start, tmp_path, format, is_paged):
    table, held = written("rewritten"), tmp_path / "held"
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_of({"t": table})))
    loading = partial(held_while, held, "sharing_server.scan.planner.authorised_files")
    server = start("serve", "-c", "config.yaml", prepare=loading)
    held.touch()

    def release_once_polled():
        try:
            eventually(lambda: server.audited("query_info") >= 2, seconds=90)
        finally:
            held.unlink()

    with (
        table.configured("spark.delta.sharing.network.useAsyncQuery", "true"),
        table.configured("spark.delta.sharing.network.asyncQueryRetryInterval", "200"),
        table.configured("spark.delta.sharing.queryPagination.enabled", is_paged),
        table.configured("spark.delta.sharing.maxFilesPerQueryRequest", "2"),
        ThreadPoolExecutor(1) as pool,
    ):
        polled = pool.submit(release_once_polled)
        assert collected(SparkRecipient(spark, server, format).read()) == collected(table.read())
        polled.result()
    assert {each["status"] for each in server.audit() if each["action"] != "download"} == {200}
