import pytest

from tests.support.minio import Minio


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    store = Minio(tmp_path_factory.mktemp("minio"))
    yield store
    store.stop()
