"""What `diff` says of released and renamed columns, and which of their keys are refused."""

import pytest
import yaml

from sharing_server.admin.diff import consequences_between
from sharing_server.config.shares import ShareSettings
from sharing_server.errors import ConfigError

AB = {"columns": ["a", "b"]}
RENAMED = {"renameColumns": {"c": "b"}}


def share(table=(), schema=(), defaults=()):
    entry = {"name": "t", "location": "/lake/t", "historyShared": True, **dict(table)}
    schemas = [{"name": "d", "tables": [entry], "tableDefaults": dict(schema)}]
    return {"name": "s", "tableDefaults": dict(defaults), "schemas": schemas}


def changes(folder, *shares):
    for name, each in zip(("old", "new"), shares, strict=True):
        config = {"version": 1, "authorization": {"bearerToken": "t"}, "shares": [each]}
        (folder / name).mkdir()
        (folder / name / "config.yaml").write_text(yaml.safe_dump(config))
    found = consequences_between(folder / "old", folder / "new")
    return [f"{each.kind} {each.key}" for each in found if each.subject == "s.d.t"]


def since(**versions):
    return {"columnsSince": versions}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"columns": ["a"]}, AB, ["lifted columns", "restarted id"]),
        ({"columns": ["a"]}, AB | since(b=5), ["lifted columns"]),
        ({"hideColumns": ["b"]}, since(b=5), ["lifted hideColumns"]),
        (AB | since(b=5), AB | since(b=4), ["lifted columnsSince"]),
        (AB | since(b=5), AB | since(b=6), ["ended columnsSince"]),
        (AB | since(b=5), AB, ["lifted columnsSince", "restarted id"]),
        (AB | since(b=5), {"columns": ["a"]}, ["ended columns"]),
        (since(b=5), since(**{"b.x": 5}), ["lifted columnsSince", "restarted id"]),
        (
            {"columns": ["a", "b.*"]} | since(**{"b.*": 5}),
            {"columns": ["a", "b.*", "b.x"]} | since(**{"b.*": 5}),
            ["lifted columnsSince", "restarted id"],
        ),
        (AB, {"columns": ["a", "c"]} | RENAMED, ["begun renameColumns"]),
        (AB, AB | RENAMED, ["begun renameColumns"]),
        ({"rowFilter": "b > 1"}, {"rowFilter": "c > 1"} | RENAMED, ["begun renameColumns"]),
        (
            AB | RENAMED,
            {"columns": ["a", "d"], "renameColumns": {"d": "b"}},
            ["lifted renameColumns"],
        ),
        (since(b=5), since(c=4) | RENAMED, ["lifted columnsSince", "begun renameColumns"]),
        (
            {"hideColumns": ["b"]},
            RENAMED,
            ["lifted hideColumns", "restarted id", "begun renameColumns"],
        ),
        ({"columns": ["c"]} | RENAMED, {"columns": ["c"]}, ["ended renameColumns", "restarted id"]),
    ],
)
def test_what_a_change_of_a_table_does(tmp_path, old, new, expected):
    assert changes(tmp_path, share(old), share(new)) == expected


@pytest.mark.parametrize("layer", ["schema", "defaults"])
@pytest.mark.parametrize(
    ("table", "expected"), [({}, ["lifted columns"]), ({"columns": ["a"]}, [])]
)
def test_a_release_in_defaults_restarts_no_table(tmp_path, layer, table, expected):
    old, new = (share(table, **{layer: keys}) for keys in ({"columns": ["a"]}, AB | since(b=5)))
    assert changes(tmp_path, old, new) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "a LIKE 'c%' AND {0} > 1 AND a <> 'c'",
        "lower({0}) = ${{recipient.c}} OR {0}.c IS NULL -- c",
        "`{0}` > DATE '2026-01-01' AND a.c = \"c\" /* it's c */ AND {0} IN (1)",
    ],
)
def test_a_filter_is_the_same_under_either_name(tmp_path, sql):
    old, new = {"rowFilter": sql.format("b")}, {"rowFilter": sql.format("c")} | RENAMED
    assert changes(tmp_path, share(old), share(new)) == ["begun renameColumns"]


def test_a_table_cannot_bring_the_release_of_its_share_forward(tmp_path):
    assert (
        changes(tmp_path, share(defaults=since(b=5)), share(since(b=1), defaults=since(b=5))) == []
    )


def test_a_table_renames_a_column_that_the_defaults_name(tmp_path):
    defaults = AB | {"rowFilter": "b = 1"}
    old, new = (
        share(AB, defaults, defaults),
        share({"columns": ["a", "c"]} | RENAMED, defaults, defaults),
    )
    assert changes(tmp_path, old, new) == ["begun renameColumns"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (since(b=-1), "greater than or equal to 0"),
        (since(b="soon"), "valid integer"),
        (since(b={"wasIn": "columns"}), "needs a version"),
        (since(b=1, B=2), "in columnsSince twice"),
        ({"renameColumns": {"a": "x", "b": "X"}}, "a and b would both be shown as X"),
        ({"renameColumns": {"a": ""}}, "needs the name of one column"),
        ({"renameColumns": {"a.b": "c.b"}}, "a field stays in its struct"),
        ({"renameColumns": {"a": "_change_type"}}, "a column of the change feed"),
        (RENAMED | {"location": "s3://b/t", "accessModes": "dir"}, "cannot go with renameColumns"),
        (
            since(b=1) | {"location": "s3://b/t", "accessModes": "dir"},
            "cannot go with columnsSince",
        ),
    ],
)
def test_keys_that_fit_no_table_are_refused(tmp_path, keys, words):
    with pytest.raises(ConfigError, match=words):
        ShareSettings.from_values(share(keys), tmp_path)
