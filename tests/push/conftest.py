import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO

from tests.support.push import FolderStore


@pytest.fixture
def store(tmp_path, monkeypatch):
    """PyIceberg is led to the folder for the bucket's files."""
    opened = PyArrowFileIO.new_input
    local = f"file://{tmp_path}/store/"
    monkeypatch.setattr(
        PyArrowFileIO, "new_input", lambda io, url: opened(io, url.replace("s3://", local))
    )
    with FolderStore(tmp_path / "store") as store:
        yield store
