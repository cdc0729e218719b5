"""A server of many tables, for engines to read one at a time."""

import io

import pyarrow.parquet as pq
import requests
import yaml

from tests.support.servers import Server, config_of, route


def config_of_shares(tables, **settings):
    """Each table is s.d.NAME, and also NAME.d.t, as ClickHouse loads all of a share."""
    config = config_of(tables, **settings)
    for name, location in tables.items():
        config["shares"].append(config_of({"t": location})["shares"][0] | {"name": name})
    return config


def serving(folder, tables, env=None, prepare=None, **settings):
    (folder / "config.yaml").write_text(yaml.safe_dump(config_of_shares(tables, **settings)))
    return Server(["serve", "-c", "config.yaml"], folder, env, prepare)


def download(caller, table="t", format="parquet", **parameters):
    reply = requests.get(
        f"{caller.endpoint}{route(table)}/export",
        {"format": format, **parameters},
        headers={"Authorization": f"Bearer {caller.token}"},
    )
    assert reply.ok, reply.text
    return reply.content


def downloaded_rows(caller, table="t", **parameters):
    return pq.read_table(io.BytesIO(download(caller, table, **parameters)))
