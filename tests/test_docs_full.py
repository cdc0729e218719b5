"""The manual's examples work as they are written."""

import json
import re
import shlex
from pathlib import Path

import click
import pyarrow as pa
import pytest
import yaml
from deltalake import write_deltalake

from sharing_server.cli.main import commands
from sharing_server.config.document import read_document
from sharing_server.config.recipients import RecipientSettings
from sharing_server.config.settings import Settings
from tests.support.logs import CHANGE_FEED
from tests.support.manual import PAGES, PROJECT, examples
from tests.support.minio import free_port
from tests.support.processes import Command, eventually, run


def commands_in(page):
    lines = (line for example in examples(page, "sh") for line in example.splitlines())
    found = (
        shlex.split(line.partition(" > ")[0], comments=True)
        for line in lines
        if "sharing-server " in line
    )
    return [words[1:] for words in found if words and words[0].endswith("sharing-server")]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https:)([^)]+)\)", (PROJECT / page).read_text()):
        name, _, anchor = target.partition("#")
        path = (PROJECT / page).parent / name if name else PROJECT / page
        headings = re.findall(r"^#+ (.*)", path.read_text(errors="replace"), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert anchor in ("", *anchors), target


def test_settings_load(tmp_path, monkeypatch):
    texts = [text for page in PAGES for text in examples(page, "yaml")]
    for name in re.findall(r"\$\{env:(\w+)", "".join(texts)):
        monkeypatch.setenv(name, "postgresql:///db" if name == "DATABASE_URL" else name * 8)
    for name in re.findall(r"\$\{file:([\w./-]+)", "".join(texts)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name * 8)
    assert len(texts) > 5
    for text in texts:
        if not text.startswith("version:"):
            values = yaml.safe_load(text)
            if isinstance(values, list):  # Of tables.
                values = {"shares": [{"name": "s", "schemas": [{"name": "d", "tables": values}]}]}
            text = json.dumps({"version": 1, "rewriteLocation": "copies"} | values)
        (path := tmp_path / "example.yaml").write_text(text)
        read_document(path, RecipientSettings if "sha256:" in text else Settings)


def test_every_command_line_is_understood():
    lines = [words for page in PAGES for words in commands_in(page)]
    assert {words[0] for words in lines} >= commands.commands.keys() - {"demo"}
    for words in lines:
        command = commands
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        command.make_context("sharing-server", words)  # Raises UsageError.


def test_the_readme_from_top_to_bottom(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo, (python,) = start("demo", "--port", 0), examples("README.md", "python")
    follow, _, check, serve, add = commands_in("README.md")
    eventually(Path("profiles/demo.share").exists)
    exec(python)
    following = Command(follow, tmp_path)
    eventually(lambda: '"_change_type":"insert"' in following.output)
    following.stop()
    demo.stop()

    config = (PROJECT / "config.yaml").read_text()
    Path("config.yaml").write_text(config.replace("8080", str(free_port())))
    assert run(*check, folder=tmp_path).status == 0
    server = start(*serve)
    assert run(*add, folder=tmp_path).status == 0
    assert "Applied new settings" in server.settled().log
    exec(python.replace("demo.share", "acme.share"))


def test_the_pages_on_recipients_copies_and_streams(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for id in range(3):
        write_deltalake("lake", pa.table({"id": [id]}), mode="append", configuration=CHANGE_FEED)
    table = {"name": "orders", "location": "lake", "historyShared": True}
    config = {"version": 1, "host": "127.0.0.1", "listen": "127.0.0.1", "port": free_port()}
    config["shares"] = [{"name": "sales", "schemas": [{"name": "eu", "tables": [table]}]}]
    Path("config.yaml").write_text(json.dumps(config | {"rewriteLocation": "copies"}))
    for words in (*commands_in("docs/recipients.md"), *commands_in("docs/copies.md")):
        if not {"--watch", "--spark", "work"} & {*words}:  # These never end, or need a cluster.
            assert run(*words, folder=tmp_path).status == 0
    exec(examples("docs/python.md", "python")[0], added := {})
    server = start("serve", "--config", "config.yaml")
    assert server.with_token(added["profiles"][0]["bearerToken"]).get("/shares/sales").status == 200

    monkeypatch.chdir("profiles")
    exec(examples("docs/streaming.md", "python", "The Python client")[0], names := {"done": 0})
    assert sorted(names["changes"]["id"]) == [1, 2]
    Path("load.sh").write_text("cat > loaded.json")
    Path("load.sh").chmod(0o700)

    def follow(words):
        return run(*words, "--available-now", folder=Path.cwd())

    stream, load, mirror, share = commands_in("docs/streaming.md")
    assert len(follow(stream).output.splitlines()) == 3
    Path("orders.json").unlink()
    assert (follow(load).status, len(Path("loaded.json").read_text().splitlines())) == (0, 3)
    assert "at version 2" in follow(mirror).log
    assert "sales.eu.orders is at version 2" in follow([*share[:-1], "in a folder"]).log


def test_the_modules_that_the_architecture_names_exist():
    text = (PROJECT / "docs/architecture.md").read_text().partition("## Layout")[0]
    paths = re.findall(r"\b(?:[a-z0-9]+/)+\w+\.py\b", text)
    source = PROJECT / "sharing_server"
    assert len(paths) > 30
    assert [p for p in paths if not (source / p).exists() and not p.startswith("tests/")] == []
