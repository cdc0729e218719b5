"""What is worked out from a schema is kept while that is in use, within a limit in bytes."""

import gc
import pickle
import tracemalloc
from weakref import ref

from sharing_server import memos
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.doors.iceberg.schemas import iceberg_schema
from sharing_server.policy.column_index import index_of
from sharing_server.policy.redaction import Redaction
from sharing_server.rewrite.spec import copy_spec_for, trim_spec_for
from tests.support.logs import field, metadata, protocol


def configuration(columns=2):
    fields = (field(f"c{n}", "long") for n in range(columns))
    return TableConfiguration(protocol()["protocol"], metadata(*fields)["metaData"], 0)


def test_a_configuration_that_is_out_of_use_is_let_go():
    used = configuration()
    for derive in (index_of, iceberg_schema, trim_spec_for):
        assert derive(used) is derive(used)
    copy_spec_for(used, used, Redaction())
    remains = ref(used), ref(used.schema)
    del used
    gc.collect()
    assert [each() for each in remains] == [None, None]


def test_many_policies_on_a_wide_table_stay_within_the_limit(monkeypatch):
    monkeypatch.setattr(memos, "MOST_BYTES", 2 << 20)
    wide = configuration(columns=100)

    def spec(n):
        return copy_spec_for(wide, wide, Redaction(), frozenset([str(n)]))

    first = spec(0)
    tracemalloc.start()
    for n in range(40):
        spec(n)
        assert spec(0) is first
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert memos.MOST_BYTES / 4 < held < memos.MOST_BYTES


def test_a_copy_with_other_former_names_takes_no_result_along():
    used = configuration()
    assert not index_of(used).once_named("old")
    knowing = used.with_former_names(used.former_names._replace(ever={("c0",): {"old"}}))
    assert index_of(knowing).once_named("old") == [("c0",)]
    assert not pickle.loads(pickle.dumps(used)).memos
