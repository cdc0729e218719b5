"""Released names do what they did. tests/release/ checks that none of them is missing."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.features import People
from tests.support.servers import config_of

# As the first release printed it.
PRINTED = r"""
"f!$Kw"
["delta.columnMapping.mode", "delta.constraints.c", "delta.enableChangeDataFeed"]
true
"{\"partitionFilter\": {\"a\": [\"1\"]}}"
4
2
2
["parquet", 3, 3]
["delta", 5]
["s.d.t", 3, false, 1]
[["s.d.t", false]]
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_a_program_written_against_the_release_runs_with_warnings(tmp_path):
    config = config_of({"t": People(tmp_path / "t")}, rewriteLocation="copies")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    result = python(Path(__file__).with_name("released_program.py"), tmp_path / "config.yaml")
    assert result.stdout == PRINTED.lstrip(), result.stderr
    for old, new in (
        ("sharing_server.api.site.Site", "sharing_server.state.ServerState"),
        ("Policy.view", "fingerprint"),
        ("The argument head of read_changes", "snapshot"),
    ):
        assert f"DeprecationWarning: {old} is deprecated; use {new}." in result.stderr


@pytest.mark.parametrize("module", ["delta.table", "delta.files", "delta.log"])
def test_a_name_that_never_was_is_still_an_error(module):
    with pytest.raises(ImportError):
        exec(f"from sharing_server.{module} import Absent")


@pytest.mark.slow
def test_a_program_that_imports_no_moved_name_finds_released_members(tmp_path):
    program = f"""
import asyncio
from sharing_server.delta.cache import Cache
from sharing_server.delta.table import PathTable
from sharing_server.storage.local import LocalFolder
from sharing_server.storage.location import Location
table = PathTable(LocalFolder(Location.parse("{People(tmp_path / "t")}")), Cache(10**8))
print(asyncio.run(table.head()).definition.mapped)
"""
    assert python("-c", program).stdout == "True\n"
