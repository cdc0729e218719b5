"""A child process misses no edit, though it is started while its parent reads that."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from sharing_server.config import files as config_files
from sharing_server.config.files import ConfigFiles

EDITS = {
    "config.yaml": ("version: 1\ncacheBytes: 7", lambda files: files.settings.cache_bytes == 7),
    "recipients/a.yaml": ("version: 1\nshares: []", lambda files: not files.recipients["a"].shares),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_child_gets_the_edit_that_is_being_read(tmp_path, monkeypatch, name):
    (tmp_path / "recipients").mkdir()
    (tmp_path / "config.yaml").write_text("version: 1")
    (tmp_path / "recipients/a.yaml").write_text("version: 1\nshares: [sales]")
    files, (text, is_edited) = ConfigFiles.open(tmp_path / "config.yaml"), EDITS[name]
    read, has_begun, may_go_on = config_files.read_document, threading.Event(), threading.Event()

    def read_slowly(*arguments):
        has_begun.set()
        may_go_on.wait()
        return read(*arguments)

    monkeypatch.setattr(config_files, "read_document", read_slowly)
    (tmp_path / name).write_text(text)
    assert not files.refresh()  # It must first hold still.
    with ThreadPoolExecutor(2) as pool:
        pool.submit(files.refresh)
        assert has_begun.wait(10)
        pickled = pool.submit(pickle.dumps, files)
        wait([pickled], timeout=0.1)
        may_go_on.set()
    child = pickle.loads(pickled.result())
    child.refresh(), child.refresh()
    assert is_edited(child)
