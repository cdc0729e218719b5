"""The keys of policies, and those that describe shares and tables."""

import pytest
import requests

from sharing_server.config.settings import Settings
from sharing_server.errors import ConfigError
from tests.support.logs import Log
from tests.support.rows import column
from tests.support.servers import config_of

WINDOW = {"column": "day", "last": "9d"}


def load(folder, table, defaults=None, **settings):
    config = config_of(
        {"t": {"location": "s3://lake/t", **table}}, **({"rewriteLocation": "c"} | settings)
    )
    config["shares"][0]["schemas"][0]["tableDefaults"] = defaults or {}
    (schema,) = Settings.from_values(config, folder).shares[0].schemas
    return schema.options_of(schema.tables[0])


@pytest.mark.parametrize(
    ("table", "more", "cause"),
    [
        ({"columns": []}, {}, "list at least one column"),
        *(
            ({key: None}, {}, "is empty")
            for key in ("columns", "maskColumns", "window", "historyWindow")
        ),
        ({"maskColumns": {"a": "md5"}}, {}, "'hash', 'blank', 'last4', 'year' or 'month'"),
        ({"maskColumns": {"a": "blank", "A": "year"}}, {}, "twice"),
        ({"maskColumns": {"a": "hash"}}, {}, "needs a maskKey"),
        ({}, {"maskKey": "short"}, "maskKey needs 32 characters"),
        ({"window": WINDOW}, {}, "window cannot go with historyShared"),
        ({"window": WINDOW | {"last": "36h"}}, {}, "whole days"),
        ({"historyWindow": "30"}, {}, "not a length of time like 90d"),
        ({"historyWindow": "99999w"}, {}, "36500d or less"),
        ({"historyWindow": "1d", "accessModes": "dir"}, {}, "cannot go with historyWindow"),
        ({"maskColumns": {"a": "blank"}, "accessModes": "dir"}, {}, "cannot go with maskColumns"),
        ({"columns": ["a", "b"]}, {"defaults": {"columns": "a"}}, "b is not among the columns"),
        (
            {"window": WINDOW, "historyShared": False},
            {"defaults": {"window": WINDOW | {"column": "at"}}},
            "another column",
        ),
        ({"formerNames": ["old", "T"]}, {}, '"T" is already a name'),
    ],
)
def test_a_policy_that_would_mislead_is_refused(tmp_path, table, more, cause):
    with pytest.raises(ConfigError, match=cause):
        load(tmp_path, table, **more)


def test_a_table_adds_to_the_restrictions_of_its_schema(tmp_path):
    defaults = {"columns": ["a", "s.*"], "maskColumns": {"a": "blank", "B": "blank"}}
    options = load(tmp_path, {"columns": "S.x", "maskColumns": {"b": "year"}}, defaults)
    assert (options.columns, options.mask_columns) == (("S.x",), {"a": "blank", "b": "year"})


def test_the_shorter_history_window_holds(tmp_path):
    assert (
        load(tmp_path, {"historyWindow": "300d"}, {"historyWindow": "30d"}).history_window.days
        == 30
    )


def test_descriptions_and_former_names_change_no_id(serve, tmp_path):
    (log := Log(tmp_path / "t")).append(1)
    about = {"displayName": "Sales <EU>", "comment": "Ünïcode", "properties": {"tier": "1"}}
    table = {"location": log, "comment": "One row each", "formerNames": ["Old"]}
    bare = serve({"t": log})
    described = serve({}, shares=[config_of({"t": table})["shares"][0] | about])

    (share,) = bare.get("/shares").lines[0]["items"]
    assert described.get("/shares").lines[0]["items"] == [share | about]
    assert described.get("/shares/s").lines[0]["share"] == share | about
    (listed,) = bare.get("/shares/s/all-tables").lines[0]["items"]
    assert described.get("/shares/s/all-tables").lines[0]["items"] == [
        listed | {"comment": "One row each"}
    ]
    for name in ("t", "OLD"):
        answer = described.query(name)
        assert answer.metadata == bare.query().metadata | {"description": "One row each"}
        assert answer.files[0]["id"] == bare.query().files[0]["id"]
        assert requests.get(answer.files[0]["url"]).ok
    assert column(described.rows("old")) == [1]
