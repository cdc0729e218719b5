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


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL)


def shared_as_in_the_manual(start, folder):
    """Serves three rows as sales.eu.orders, and writes acme.share."""
    write_deltalake(folder / "orders", pa.table({"id": [1, 2, 3]}))
    config = config_of({"orders": folder / "orders"}, port=free_port())
    config["shares"][0]["name"], config["shares"][0]["schemas"][0]["name"] = "sales", "eu"
    (folder / "config.yaml").write_text(json.dumps(config))
    run(
        "recipient", "add", "acme", "--share", "sales", "--profile-out", "acme.share", folder=folder
    )
    return start("serve", "-c", "config.yaml")
