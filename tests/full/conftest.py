import pytest

from tests.support.azurite import Azurite
from tests.support.minio import Minio


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    store = Minio(tmp_path_factory.mktemp("minio"))
    yield store
    store.stop()


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    store = Azurite(tmp_path_factory.mktemp("azurite"))
    yield store
    store.stop()
