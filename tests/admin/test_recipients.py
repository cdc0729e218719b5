"""The `recipient` commands, and the credentials that they issue."""

import json
from datetime import UTC, datetime, timedelta

import delta_sharing
import pytest
import requests

from tests.support.minio import free_port
from tests.support.processes import Command, eventually, run
from tests.support.rows import column, rows_of
from tests.support.servers import route


@pytest.mark.parametrize("flags", [[], ["--oauth"]])
@pytest.mark.slow
def test_the_official_client_reads_with_the_profile(provider, flags):
    server = provider.serve(port=free_port())
    added = provider.recipient("add", "Acme", "--share", "S", "--property", "tenant=2", *flags)
    assert "load_as_pandas('acme.share#s.d.t')" in added.output
    assert "Applied new settings" in server.settled().log

    path = provider.folder / "profiles/acme.share"
    assert column(rows_of(delta_sharing.load_as_pandas(f"{path}#s.d.t"))) == [21, 22]
    assert [share.name for share in delta_sharing.SharingClient(path).list_shares()] == ["s"]
    assert (
        run("follow", f"{path}#s.d.t", "--available-now", folder=provider.folder).output.count("\n")
        == 2
    )
    assert path.stat().st_mode & 0o777 == 0o600
    profile = json.loads(path.read_text())
    secret = profile.get("bearerToken") or profile["clientSecret"]
    assert secret not in (provider.folder / "recipients/acme.yaml").read_text() + added.output


def test_grants_are_shown_changed_and_removed(provider):
    def shown(*arguments):
        return json.loads(provider.recipient(*arguments, "--json").output)

    added = shown(
        "add",
        "acme",
        "--property",
        "a=007",
        "--property",
        "a=x=y",
        "--property",
        "b=no",
        "--expires",
        "never",
    )
    assert added["properties"] == {"a": ["007", "x=y"], "b": "no"}
    assert (added["profilePath"], added["tokens"][0]["expires"]) == ("profiles/acme.share", None)
    assert shown("grant", "acme", "s", "--share", "other", "S")["shares"] == ["s", "other"]
    assert shown("ungrant", "ACME", "s")["shares"] == ["other"]
    assert shown("list") == [shown("show", "acme")]
    assert "acme" in provider.recipient("list").output
    assert "shares: other" in provider.recipient("show", "acme").output
    assert shown("remove", "acme")["removed"]
    assert shown("list") == []


def test_a_file_written_by_hand_keeps_its_comments(provider):
    (folder := provider.folder / "recipients").mkdir()
    text = "# Contract 17\r\nversion: 1\r\nproperties: {tenant: 01}  # Theirs\r\nshares: s\r\n"
    (folder / "Acme.yml").write_text(text, encoding="utf-8-sig")
    provider.recipient("grant", "acme", "other")
    token = provider.issue("rotate", "acme")
    assert all(
        kept in (folder / "Acme.yml").read_text() for kept in ("# Contract 17", "01}  # Theirs")
    )
    assert column(provider.serve().with_token(token).rows()) == [11, 12]


@pytest.mark.slow
def test_rotation_has_a_grace_period(provider):
    first = provider.add("acme", 1, "--expires", "10d")
    second = provider.issue("rotate", "acme", "--grace", "1h")
    server = provider.serve()
    assert [server.with_token(token).version().status for token in (first, second)] == [200, 200]
    tokens = json.loads(provider.recipient("show", "acme", "--json").output)["tokens"]
    left = [datetime.fromisoformat(token["expires"]) - datetime.now(UTC) for token in tokens]
    assert [round(each / timedelta(hours=1)) for each in left] == [1, 240]

    url = server.with_token(first).query().files[0]["url"]
    third = provider.issue(
        "rotate", "acme", "--grace", "0", "--token-stdin", stdin="\ufeff" + "v" * 30 + "\r\n"
    )
    assert third == "v" * 30
    eventually(lambda: server.with_token(third).version().status == 200)
    assert [server.with_token(token).version().status for token in (first, second)] == [401, 401]
    assert requests.get(url).status_code == 403


def test_commands_at_once_lose_nothing(provider):
    provider.add("acme", 1)
    provider.save(shares=[{"name": f"share-{n}"} for n in range(8)])
    commands = [
        Command(["recipient", "grant", "acme", f"share-{n}"], provider.folder) for n in range(8)
    ]
    commands += [Command(["recipient", "add", "rival"], provider.folder) for _ in range(3)]
    assert sorted(command.wait() for command in commands) == [0] * 9 + [1] * 2
    assert len(json.loads(provider.recipient("show", "acme", "--json").output)["shares"]) == 9


def test_commands_need_none_of_the_servers_secrets(provider):
    provider.save(signingKeys="${env:ONLY_ON_THE_SERVER}")
    assert provider.add("acme", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["add", "ACME"], "exists already"),
        (["add", "../x"], "no recipient name"),
        (["add", "default"], "choose another name"),
        (["add", "x", "--share", "nope"], 'no share "nope"; there are: s, other'),
        (["add", "x", "--property", "tenant"], "KEY=VALUE"),
        (["add", "x", "--expires", "soon"], "use a length like 90d"),
        (["add", "x", "--expires", "2020-01-01"], "not in the future"),
        (["add", "x", "--allow-ip", "10.0.0.1/8"], "has host bits set"),
        (["add", "x", "--token-stdin"], "acme has that token already"),
        (["add", "x", "--profile-out", "config.yaml"], "exists already"),
        (["ungrant", "acme", "other"], "has no share other"),
        (["rotate", "nobody"], 'no recipient "nobody"'),
    ],
)
@pytest.mark.slow
def test_mistakes_change_nothing(provider, arguments, message):
    token = provider.add("acme", 1)
    before = {path: path.read_bytes() for path in provider.folder.rglob("*.yaml")}
    command = provider.recipient(*arguments, stdin=token)
    assert (command.status, "Traceback" in command.log) == (1, False)
    assert message in command.log
    assert {path: path.read_bytes() for path in provider.folder.rglob("*.yaml")} == before


def test_a_copied_token_stands_for_nobody(provider):
    token, folder = provider.add("acme", 1), provider.folder / "recipients"
    (folder / "copy.yaml").write_text((folder / "acme.yaml").read_text())
    server = provider.serve(authorization={"bearerToken": "x"})
    assert server.with_token(token).version().status == 401
    assert "acme and copy have the same token" in server.settled().log
    assert "opens every share" in server.settled().log


@pytest.mark.slow
def test_the_token_endpoint(provider):
    secret, bearer = provider.add("acme", 1, "--oauth"), provider.add("plain", 1)
    server, grant = provider.serve(), {"grant_type": "client_credentials"}

    def exchange(auth=None, **form):
        return requests.post(f"{server.endpoint}/oauth/token", form, auth=auth)

    for auth in (None, ("acme", "wrong"), ("plain", secret), ("plain", bearer)):
        refused = exchange(auth, **grant)
        assert (refused.status_code, refused.json()["error"]) == (401, "invalid_client")
    assert (
        exchange(("acme", secret), grant_type="password").json()["error"]
        == "unsupported_grant_type"
    )
    issued = exchange(client_id="acme", client_secret=secret, **grant).json()
    assert issued["expires_in"] == 3600

    token = issued["access_token"]
    assert column(provider.serve().with_token(token).rows()) == [11, 12]
    assert server.with_token(token.replace("~acme~", "~plain~")).version().status == 401
    provider.issue("rotate", "acme", "--grace", "0")
    eventually(lambda: server.with_token(token).version().status == 401)


@pytest.mark.parametrize(
    ("proxies", "forwarded_for", "status"),
    [
        ([], "192.0.2.7", 403),
        (["127.0.0.1"], None, 403),
        (["127.0.0.1"], "192.0.2.7", 200),
        (["127.0.0.1"], "[::ffff:192.0.2.7]:4711", 200),
        (["127.0.0.1"], "192.0.2.7, 198.51.100.1", 403),
        (["127.0.0.1", "10.0.0.0/8"], "198.51.100.1, 192.0.2.7:80, 10.1.1.1", 200),
        (["127.0.0.1"], "192.0.2.7, garbage", 403),
    ],
)
@pytest.mark.slow
def test_forwarded_addresses_count_only_from_trusted_proxies(
    provider, proxies, forwarded_for, status
):
    token = provider.add("acme", 1, "--allow-ip", "192.0.2.0/24")
    caller = provider.serve(trustedProxies=proxies).with_token(token)
    caller.headers = {"X-Forwarded-For": forwarded_for}
    answer = caller.query()
    assert answer.status == status
    if status == 200:
        url = answer.files[0]["url"]
        assert [requests.get(url, headers=h).status_code for h in (caller.headers, {})] == [
            200,
            403,
        ]


def test_an_edit_changes_no_other_value(provider):
    values = ["+4915", "TRUE", "0123e4", "12e345", "1_000", "2026-1-1", "0x1F"]
    (folder := provider.folder / "recipients").mkdir()
    (folder / "a.yaml").write_text(f"version: 1\nproperties: {{p: [{', '.join(values)}]}}\n")
    assert json.loads(provider.recipient("grant", "a", "s", "--json").output)["properties"] == {
        "p": values
    }
    added = provider.recipient("add", "b", "--property", "p=null", "--json")
    assert json.loads(added.output)["properties"] == {"p": "null"}


def test_a_mistake_in_the_config_delays_no_removal(provider):
    provider.add("acme", 1)
    provider.save(oops=1)
    assert provider.recipient("ungrant", "acme", "s").status == 0
    assert provider.recipient("remove", "acme").status == 0


def test_a_slow_body_does_not_outlast_a_removal(provider):
    token = provider.add("acme", 1)
    caller = provider.serve().with_token(token)

    def body():
        yield b"{"
        provider.recipient("remove", "acme")
        eventually(lambda: caller.version().status == 401)
        yield b"}"

    assert caller.request("POST", f"{route('t')}/query", data=body()).status == 401


@pytest.mark.slow
def test_a_typo_in_the_config_does_not_keep_a_leaked_secret_alive(provider):
    leaked = provider.add("acme", 1)
    server = provider.serve(publicUrl="https://share.example.com")
    provider.table["histroyShared"] = True
    provider.save(prot=1)
    rotated = provider.recipient("rotate", "acme", "--grace", 0, "--profile-out", "-")
    profile = json.loads(rotated.output)
    assert profile["endpoint"] == "https://share.example.com/delta-sharing"
    assert "unknown key" in rotated.log
    eventually(lambda: server.with_token(leaked).version().status == 401)
    # The ledger ends the old secret, and the file brings the new one. Either may be read first.
    eventually(lambda: server.with_token(profile["bearerToken"]).version().status == 200)


def test_the_token_endpoint_names_its_scheme_in_a_401(provider):
    url = f"{provider.serve().endpoint}/oauth/token"
    reply = requests.post(url, {"grant_type": "client_credentials"}, auth=("acme", "wrong"))
    assert (reply.status_code, reply.json()["error"]) == (401, "invalid_client")
    assert reply.headers["WWW-Authenticate"].startswith("Basic realm=")
