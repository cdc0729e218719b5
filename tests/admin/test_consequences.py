"""What a change lifts and ends, and `diff`."""

import json

import pytest
import yaml

from sharing_server.admin.consequences.filters import implies
from sharing_server.admin.diff import consequences_between
from tests.support.processes import run
from tests.support.servers import config_of

TENANT = "tenant = ${recipient.tenant}"
HISTORY = {"historyShared": True}


@pytest.mark.parametrize(
    ("new", "old", "is_no_wider"),
    [
        (f"({TENANT}) AND a > 1", TENANT, True),
        ("${recipient.tenant} = `Tenant`", TENANT, True),
        ("a IN (1, 2)", "a = 3 OR a IN (2, 1)", True),
        ("a = 1 AND (b = 2 OR b = 3)", "b IN (2, 3, 4)", True),
        ("FALSE", TENANT, True),
        (f"{TENANT} OR a > 1", TENANT, False),
        (f"NOT ({TENANT})", TENANT, False),
        (f"NOT ({TENANT} AND a > 1)", TENANT, False),
        (f"a > 1 OR b > 1 AND {TENANT}", TENANT, False),
        ("tenant = ${recipient.region}", TENANT, False),
        ("a NOT IN (1)", "a IN (1, 2)", False),
        ("a NOT IN (1)", "a NOT IN (1, 2)", False),
        ("a = 'x'", "a = 'X'", False),
        ("a NOT LIKE 'x%'", "a LIKE 'x%'", False),
        ("a IS NOT NULL", "a IS NULL", False),
        ("id > 0", TENANT, False),
    ],
)
def test_a_filter_is_no_wider_only_if_that_is_proved(new, old, is_no_wider):
    assert implies((new,), old) is is_no_wider


def write(folder, table, **settings):
    folder.mkdir(exist_ok=True)
    keys = {"location": "/lake/t", "historyShared": False} | table
    config = config_of({"t": keys}, maskKey="k" * 32, **settings)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder


@pytest.mark.parametrize(
    ("strict", "loose", "key"),
    [
        ({"hideColumns": ["a"]}, {}, "hideColumns"),
        ({"hideColumns": ["a"]}, {"hideColumns": ["A.b"]}, "hideColumns"),
        ({"columns": ["a.b"]}, {"columns": ["a.*"]}, "columns"),
        ({"columns": ["a"]}, {"columns": ["a", "b"]}, "columns"),
        ({"maskColumns": {"a": "year"}}, {"maskColumns": {"a": "month"}}, "maskColumns"),
        ({"maskColumns": {"a": "blank"}}, {"maskColumns": {"a": "hash"}}, "maskColumns"),
        ({"hideColumns": ["a"]}, {"maskColumns": {"a": "blank"}}, "hideColumns"),
        ({"rowFilter": "a = 1 AND b = 2"}, {"rowFilter": "b = 2"}, "rowFilter"),
        ({"partitionFilter": {"a": [1]}}, {"partitionFilter": {"a": [1, 2]}}, "partitionFilter"),
        (
            {"window": {"column": "d", "last": "1d"}},
            {"window": {"column": "d", "last": "1w"}},
            "window",
        ),
        ({}, HISTORY, "historyShared"),
        (HISTORY | {"startVersion": 5}, HISTORY | {"startVersion": 4}, "startVersion"),
        (HISTORY | {"historyWindow": "1d"}, HISTORY, "historyWindow"),
        ({}, {"purgeDeletedRows": False}, "purgeDeletedRows"),
        ({}, {"auxiliaryLocations": ["/lake/u"]}, "auxiliaryLocations"),
    ],
)
def test_each_restriction_is_lifted_one_way_and_not_the_other(tmp_path, strict, loose, key):
    first, second = write(tmp_path / "strict", strict), write(tmp_path / "loose", loose)

    def lifted(old, new):
        return [each.key for each in consequences_between(old, new) if each.kind == "lifted"]

    assert (lifted(first, second), lifted(second, first)) == ([key], [])
    assert consequences_between(first, first) == []


def test_diff_says_who_gains_and_loses_what_and_needs_no_secret(tmp_path):
    secret = {"authorization": {"bearerToken": "${env:NOT_SET}"}}
    write(tmp_path / "old", {"rowFilter": TENANT, "hideColumns": ["ssn"]}, **secret)
    write(tmp_path / "new", {"rowFilter": "id > 0"}, allowAnonymous=False, **secret)
    for folder, recipients in (("old", ("acme", "gone")), ("new", ("acme",))):
        (tmp_path / folder / "recipients").mkdir()
        for name in recipients:
            (tmp_path / folder / f"recipients/{name}.yaml").write_text("version: 1\nshares: [s]\n")

    diff = run("diff", "old/config.yaml", "new/config.yaml", folder=tmp_path)
    assert diff.status == 1
    for words in (
        "ssn is no longer hidden. For acme",
        "is replaced by id > 0",
        "gone: all access ends",
    ):
        assert words in diff.output
    assert run("diff", "old", "old", folder=tmp_path).status == 0
    assert run("diff", "old", "missing.yaml", folder=tmp_path).status == 2
    listed = json.loads(run("diff", "old", "new", "--json", folder=tmp_path).output)
    assert [each["key"] for each in listed if each["kind"] == "lifted"] == [
        "hideColumns",
        "rowFilter",
    ]


def test_diff_does_not_claim_that_a_share_has_no_recipients(tmp_path):
    write(tmp_path / "old", {"hideColumns": ["ssn"]}, authorization=None)
    write(tmp_path / "new", {}, authorization=None)
    assert "For nobody in these files." in run("diff", "old", "new", folder=tmp_path).output


SLICED = {"rowFilter": TENANT}
LISTED = {"name": "d", "tables": [{"name": "t", "location": "lake/t"}]}
FOUND = {"name": "d", "discover": "lake/gold", "exclude": ["tmp_*"]}


@pytest.mark.parametrize(
    ("old", "new", "lifted"),
    [
        ({"schemas": [FOUND]}, {"schemas": [FOUND]}, []),
        ({"schemas": [FOUND]}, {"schemas": [FOUND | {"exclude": []}]}, ["exclude"]),
        ({"schemas": [FOUND]}, {"schemas": [FOUND | {"discover": "lake"}]}, ["exclude"]),
        *(
            (
                {"schemas": [schema], "tableDefaults": SLICED},
                {"name": "b", "schemas": [schema]} | keys,
                found,
            )
            for schema in (LISTED, FOUND)
            for keys, found in (({}, ["rowFilter"]), ({"tableDefaults": SLICED}, []))
        ),
        (
            {"schemas": [LISTED], "tableDefaults": SLICED, "exempt": "d.t"},
            {
                "schemas": [LISTED | {"tables": [{"name": "t", "location": "lake/people"}]}],
                "tableDefaults": SLICED,
                "exempt": "d.t",
            },
            ["exempt"],
        ),
    ],
)
def test_side_effects_are_lifts_also_between_two_checkouts(tmp_path, old, new, lifted):
    for name, share in (("old", old), ("new", new)):
        (tmp_path / name).mkdir()
        config = {"version": 1, "shares": [{"name": "a"} | share]}
        (tmp_path / name / "config.yaml").write_text(yaml.safe_dump(config))
    found = consequences_between(tmp_path / "old", tmp_path / "new")
    assert [each.key for each in found if each.kind == "lifted"] == lifted
