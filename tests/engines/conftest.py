import pytest

from tests.support.shares import serving


@pytest.fixture(scope="module")
def server(tables, tmp_path_factory):
    """Serves a module's `tables`, each as s.d.NAME and as NAME.d.t."""
    server = serving(tmp_path_factory.mktemp("server"), tables, rewriteLocation="copies")
    yield server
    server.stop()
