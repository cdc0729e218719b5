"""The README and the pages under docs/."""

import json
import re
from pathlib import Path

import pyarrow as pa
from deltalake import write_deltalake

from tests.support.minio import free_port
from tests.support.processes import run
from tests.support.servers import config_of

PROJECT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in PROJECT.glob("docs/*.md"))]


def examples(page, language, section=None):
    """The code blocks of a page, or of the section under one heading."""
    text = (PROJECT / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].partition("\n## ")[0]
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def reading_examples():
    """The recipients' page's Python code, starting with the block that opens the profile."""
    pandas, preamble, *others = examples("docs/reading.md", "python")
    return [preamble, pandas, *others]


def gateway_preamble():
    """The recipients' page's code up to where it has `s3` and `path`. It reads acme.share."""
    first = reading_examples()[0]
    keys = examples("docs/reading.md", "python", "Any Delta reader")[0]
    return first + keys.partition("options = ")[0]


def shared_as_in_the_manual(start, folder, tables=None, **settings):
    """Serves three rows as sales.eu.orders, with any other tables, and writes acme.share."""
    write_deltalake(folder / "orders", pa.table({"id": [1, 2, 3]}))
    tables = {"orders": folder / "orders", **(tables or {})}
    config = config_of(tables, port=free_port(), **settings)
    config["shares"][0]["name"], config["shares"][0]["schemas"][0]["name"] = "sales", "eu"
    (folder / "config.yaml").write_text(json.dumps(config))
    run(
        "recipient", "add", "acme", "--share", "sales", "--profile-out", "acme.share", folder=folder
    )
    return start("serve", "-c", "config.yaml")
