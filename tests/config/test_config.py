import re

import pytest
import yaml
from pydantic import BaseModel

from sharing_server.config.document import Section, read_document
from sharing_server.config.settings import Settings
from sharing_server.config.yaml_text import parse_yaml
from sharing_server.errors import ConfigError
from tests.support.manual import PROJECT
from tests.support.servers import config_of

MINIMAL = """\
version: 1
shares:
- name: s
  schemas:
  - name: d
    tables:
    - name: t
      location: données/t
"""

# Every key that the reference server has.
REFERENCE = """\
version: 1
shares:
- name: "one"
  schemas:
  - name: "first"
    tables:
    - {name: "a", location: "s3a://bucket/a", id: "00000000-0000-0000-0000-000000000000"}
    - {name: "b", location: "wasbs://box@account.blob.core.windows.net/b", cdfEnabled: true}
    - {name: "c", location: "abfss://box@account.dfs.core.windows.net/c", historyShared: true}
    - {name: "d", location: "gs://bucket/d", startVersion: 3}
authorization:
  bearerToken: 12345
ssl:
  selfSigned: true
  certificateFile: null
  certificateKeyFile: null
  certificatePasswordFile: null
host: "localhost"
port: 8080
endpoint: "/delta-sharing"
preSignedUrlTimeoutSeconds: 3600
temporaryCredentialValiditySeconds: 3600
deltaTableCacheSize: 10
stalenessAcceptable: false
evaluatePredicateHints: false
evaluateJsonPredicateHints: true
evaluateJsonPredicateHintsV2: true
requestTimeoutSeconds: 30
queryTablePageSizeLimit: 10000
queryTablePageTokenTtlMs: 259200000
refreshTokenTtlMs: 3600000
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return read_document(tmp_path / "config.yaml", Settings)

    return load


def test_a_reference_config_loads_unchanged(load):
    settings = load(REFERENCE)
    tables = settings.shares[0].schemas[0].tables
    assert [table.shares_history for table in tables] == [False, True, True, False]
    assert settings.authorization.bearer_token.get_secret_value() == "12345"
    assert (settings.listen, settings.public_endpoint) == (
        "0.0.0.0",
        "https://localhost:8080/delta-sharing",
    )


def test_paths_are_relative_to_the_config(load, tmp_path):
    settings = load(MINIMAL)
    assert settings.shares[0].schemas[0].tables[0].location == f"{tmp_path}/données/t"
    assert settings.state_dir == tmp_path / ".sharing-server"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (MINIMAL, "utf-8-sig"),
        (MINIMAL, "utf-16"),
        (MINIMAL.replace("\n", "  # note\r\n"), "utf-8"),
        (MINIMAL.replace("/t", "/t/"), "utf-8"),
        ("x-t: &t {name: t}\n" + MINIMAL.replace("- name: t", "- <<: *t"), "utf-8"),
    ],
)
def test_files_as_people_save_them(load, text, encoding):
    assert load(text, encoding) == load(MINIMAL)


def test_home_spaces_and_names_that_look_like_numbers(load, monkeypatch):
    monkeypatch.setenv("HOME", "/home/zoé")
    text = MINIMAL.replace("données/t", "~/my lake/t").replace("name: t", "name: 007")
    table = load(text).shares[0].schemas[0].tables[0]
    assert (table.name, table.location) == ("007", "/home/zoé/my lake/t")


def test_secrets_come_from_the_environment_or_a_file(load, tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "from env")
    (tmp_path / "token").write_text("from file\r\n", encoding="utf-8-sig")
    for reference, value in (("env:A_TOKEN", "from env"), ("file:token", "from file")):
        settings = load(MINIMAL + f"authorization:\n  bearerToken: ${{{reference}}}")
        assert settings.authorization.bearer_token.get_secret_value() == value
        assert value not in repr(settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL.replace("tables", "tabels"), ':6: unknown key "tabels"; use "tables"'),
        (MINIMAL + "authorisation: {}", ':9: unknown key "authorisation"; use "authorization"'),
        (
            MINIMAL + "      history_shared: true",
            ':9: unknown key "history_shared"; use "historyShared"',
        ),
        (MINIMAL + "      name: again", ':9: cannot be read: the key "name" appears twice'),
        (MINIMAL + "    - {name: T, location: x}", ':9: "T" is in tables twice'),
        (MINIMAL + "    - name: u", ':9: "location" is missing; give that, or else a "view"'),
        (MINIMAL + "port: eighty", ":9: port: Input should be a valid integer"),
        (
            MINIMAL + "authorization: {bearerToken: '${env:NOPE}'}",
            ":9: bearerToken: the environment variable NOPE",
        ),
        (MINIMAL + "authorization: {bearerToken: ''}", ":9: bearerToken: must not be empty"),
        (MINIMAL.replace("données", "ftp://x"), ":8: location: 'ftp://x/t' is neither"),
        (MINIMAL.replace("version: 1", "version: 2"), ":1: version: this release reads version 1"),
        (MINIMAL.replace("données/t", "catalog://uc/a"), ":8: location: 'catalog://uc/a' must"),
        (MINIMAL.replace("données/t", "catalog://uc/a.b.c"), ':7: there is no catalog "uc"'),
        (
            MINIMAL + "storage: [{prefix: 'gs://b', options: {region: x}}]",
            ':9: unknown option "region"; known: service_account_key',
        ),
        (MINIMAL + "      rowFilter:", ':9: "rowFilter" is empty'),
        (MINIMAL + "      rowFilter: a = ", ":9: rowFilter: not valid SQL"),
        (MINIMAL + "      rowFilter: a; b", ":9: rowFilter: must be one condition"),
        (MINIMAL + "      rowFilter: a = rand()", ":9: rowFilter: cannot evaluate RAND()"),
        (MINIMAL + "      rowFilter: a = '${tenant}'", ":9: rowFilter: write a property as"),
        (MINIMAL + "      rowFilter: a LIKE '%${recipient.a}%'", ":9: rowFilter: "),
        ("", ':1: the key "version" is required'),
        (
            MINIMAL.replace("version: 1", "version:\xa01"),
            ":2: cannot be read: mapping values are not allowed here; line 1 has a no-break space",
        ),
    ],
)
def test_mistakes_give_file_line_and_fix(load, text, message):
    with pytest.raises(ConfigError, match=re.escape(f"config.yaml{message}")):
        load(text)


@pytest.mark.parametrize(
    ("keys", "obstacle"),
    [
        ({"partitionFilter": {"a": "1"}}, "partitionFilter"),
        ({"startVersion": 1}, "startVersion"),
        ({"hideColumns": "a"}, "hideColumns"),
        ({"rowFilter": "a"}, "rowFilter"),
        ({"purgeDeletedRows": True}, "purgeDeletedRows"),
        ({"historyShared": False}, "unshared history"),
        ({"location": "catalog://uc/a.b.c"}, "a catalog"),
        ({"location": "t"}, "a local folder"),
    ],
)
def test_directory_access_goes_with_no_restriction(load, keys, obstacle):
    config = config_of({"t": {"location": "s3://lake/t", **keys}})
    config["shares"][0]["schemas"][0]["tableDefaults"] = {"accessModes": ["url", "dir"]}
    with pytest.raises(ConfigError, match=f"cannot go with {obstacle}"):
        load(yaml.safe_dump(config))


def test_a_tables_restrictions_add_to_its_schemas(load):
    config = config_of(
        {"t": {"location": "t", "hideColumns": "b", "rowFilter": "b"}}, rewriteLocation="c"
    )
    config["shares"][0]["schemas"][0]["tableDefaults"] = {
        "hideColumns": "a",
        "rowFilter": "a -- why",
    }
    ((_, _, options),) = load(yaml.safe_dump(config)).table_locations()
    assert (options.hide_columns, options.row_filter) == (("a", "b"), "(a -- why\n) AND (b\n)")


def test_every_key_is_documented():
    def sections(model: type[BaseModel]):
        return [each for child in model.__subclasses__() for each in (child, *sections(child))]

    manual = "".join(page.read_text() for page in (PROJECT / "docs").glob("*.md"))
    keys = {field.alias for section in sections(Section) for field in section.model_fields.values()}
    assert {key for key in keys if f"`{key}`" not in manual} == set()


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        *(
            (key, "known: ")
            for key in ("allowColumns", "showColumns", "unhideColumns", "unmaskColumns")
        ),
        *(
            (key, "known: ")
            for key in ("keepDeletedRows", "endVersion", "historyUnshared", "cdfDisabled")
        ),
        *((key, 'use "hideColumns"') for key in ("hideColums", "hide_columns", "hiddenColumns")),
    ],
)
def test_only_a_slip_is_respelled_and_never_an_opposite(load, key, advice):
    with pytest.raises(ConfigError, match=f'unknown key "{key}"; {advice}'):
        load(yaml.safe_dump(config_of({"t": {"location": "t", key: ["id"]}})))


@pytest.mark.parametrize("key", ["stateDir", "auditLog", "recipientsDir"])
def test_a_url_is_not_taken_for_a_folder(load, key):
    with pytest.raises(ConfigError, match="is a URL"):
        load(f"version: 1\n{key}: s3://lake/x")


@pytest.mark.parametrize("text", ["a: |\n \n  x\n", "a: >-\r\n \r\n  x\r\n", '{"a":"x"}'])
def test_yaml_is_read_as_the_first_release_read_it(text, tmp_path):
    assert parse_yaml(text.encode(), tmp_path)[0] == yaml.safe_load(text)
