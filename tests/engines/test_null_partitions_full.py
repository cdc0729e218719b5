"""No engine takes a null partition for a value, where one manifest has both."""

import pytest

from tests.support.engines import ENGINES, read
from tests.support.logs import Log, field, metadata, protocol


@pytest.mark.parametrize("engine", [name for name in ENGINES if name.endswith("_catalog")])
def test_filters(serve, tmp_path, engine):
    about = metadata(field("id", "long"), field("p", "integer"), partition_by=["p"])
    log = Log(tmp_path / "t", protocol(), about)
    log.commit(*(log.data(f"{id}", {"p": p}, id=[id]) for id, p in enumerate([None, "1", "2"])))
    server = serve({"t": log})
    expected = {"true": [0, 1, 2], "p IS NULL": [0], "p IS NOT NULL": [1, 2], "p < 2": [1]}
    for where, ids in expected.items():
        assert sorted(read(engine, server, where=where)["id"].to_pylist()) == ids, where
