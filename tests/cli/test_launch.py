"""The warning about an old aiohttp. Sockets are stand-ins, so that nothing is exposed."""

from types import SimpleNamespace

import aiohttp
import pytest
import yaml

from sharing_server.cli import launch
from sharing_server.config.files import ConfigFiles
from tests.support.servers import config_of


@pytest.mark.parametrize(
    ("version", "address", "warns"),
    [
        ("3.13.4", "0.0.0.0", True),
        ("3.14.0", "::", True),
        ("3.13.4", "127.0.0.1", False),
        ("3.13.4", "::1", False),
        ("3.14.1", "0.0.0.0", False),
        ("3.100.0", "0.0.0.0", False),
    ],
)
def test_an_old_aiohttp_beyond_loopback(monkeypatch, caplog, tmp_path, version, address, warns):
    monkeypatch.setattr(aiohttp, "__version__", version)
    monkeypatch.setattr(
        launch, "bind", lambda *_: SimpleNamespace(getsockname=lambda: (address, 1))
    )
    monkeypatch.setattr(launch, "run", lambda work: work.close())
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config_of({})))
    launch.launch(ConfigFiles.open(tmp_path / "c.yaml"))
    assert ("pip install --upgrade 'aiohttp>=3.14.1'" in caplog.text) == warns
