"""What a reload or a catalog's new lease replaces is given back."""

import gc
import weakref
from functools import partial

import pytest

from sharing_server.api.context import SERVICE
from sharing_server.config.settings import Settings
from sharing_server.config.storage import StorageSettings
from sharing_server.memory import BUDGET
from sharing_server.state import ServerState
from sharing_server.storage.aws.bucket import AwsBucket
from sharing_server.storage.azure.container import AzureContainer
from sharing_server.storage.bucket import VendedCredentials
from sharing_server.storage.cloud import BucketConnection
from sharing_server.storage.gcs.bucket import GcsBucket
from sharing_server.tokens.keyring import Keyring
from tests.support.logs import Log
from tests.support.processes import soon
from tests.support.servers import config_of, route

NOWHERE = "http://127.0.0.1:9"


@pytest.mark.parametrize("kind", [AwsBucket, AzureContainer, GcsBucket])
@pytest.mark.slow
async def test_a_connection_that_is_let_go_is_freed(kind):
    settings = StorageSettings.model_construct(prefix="s3://lake", endpoint=NOWHERE)
    lease = VendedCredentials({"s3.access-key-id": "id", "s3.secret-access-key": "secret"}, None)
    name = "lake@account" if kind is AzureContainer else "lake"
    connection = BucketConnection(partial(kind, name, settings, lease), is_proxied=False)
    bucket = weakref.ref(await connection.bucket())
    del connection
    # The thread that made it lets go a moment later.
    await soon(lambda: gc.collect() >= 0 and bucket() is None, seconds=5)


async def test_an_edit_of_storage_empties_the_cache_that_it_replaces(in_process, tmp_path):
    (log := Log(tmp_path / "t")).append(1)
    client = await in_process({"t": log})
    await (await client.post(f"{route('t')}/query")).read()
    site = client.app[SERVICE].state
    assert site.tables.cache.nbytes
    edited = config_of({"t": log}, storage=[{"prefix": "s3://lake", "endpoint": NOWHERE}])
    site.updated(Settings.from_values(edited, tmp_path), {})
    assert site.tables.cache.nbytes == 0


def test_a_reload_resizes_both_caches_and_the_memory_budget(tmp_path):
    def settings(size):
        return Settings.from_values(config_of({}, cacheBytes=size, memoryBytes=size), tmp_path)

    first = ServerState.build(settings(8000), {}, Keyring(["k" * 32]))
    state = first.updated(settings(1 << 29), {})
    sizes = (state.tables.cache.max_bytes, state.tables.rendered.max_bytes, BUDGET.max_bytes)
    assert sizes == (1 << 29, 1 << 26, 1 << 29)
