"""Random histories under random policies. A marker lies in all that a policy can hide, and every
byte that a recipient can obtain is searched for it."""

import os
from datetime import UTC, date, datetime, timedelta
from random import Random

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.leaks import all_obtainable
from tests.support.logs import CHANGE_FEED
from tests.support.rows import column, deltalake_rows

SEEDS = range(int(os.getenv("RANDOM_HISTORIES", "2")))
LISTED = ["id", "tenant", "day", "note", "email", "card", "born", "pin", "name", "home.city"]
TODAY = datetime.now(UTC).date()

# Each part of a policy, and the markers that it has to keep from the recipient.
PARTS = {
    "columns": ({"columns": [*LISTED, "home.street"]}, ["LATER", "UNLISTED"]),
    "hidden": ({"hideColumns": ["pin", "home.street"]}, ["PIN", "STREET"]),
    "hash": ({"maskColumns": {"email": "hash"}}, ["EMAIL"]),
    "last4": ({"maskColumns": {"card": "last4"}}, ["CARD"]),
    "blank": ({"maskColumns": {"name": "blank"}}, ["NAME"]),
    "year": ({"maskColumns": {"born": "year"}}, ["1987-07-17", "1987, 7, 17"]),
    "filter": ({"rowFilter": "tenant = 'own'"}, ["FOREIGN"]),
    "window": ({"window": {"column": "day", "last": "30d"}, "historyShared": False}, ["STALE"]),
}


def people(random, ids, has_grown):
    def person(id):
        is_own, is_recent = (
            (id % 4 < 3, id % 4 != 2) if id < 4 else random.choices([1, 0], [3, 1], k=2)
        )
        later = {"LATER-marker": "LATER-marker"} if has_grown else {}
        return {
            "id": id,
            "tenant": "own" if is_own else "FOREIGN-marker",
            "day": TODAY - timedelta(days=3 if is_recent else 99),
            "note": ("" if is_own else "FOREIGN-marker") + ("" if is_recent else "STALE-marker"),
            "email": f"EMAIL-marker-{id % 2}",
            "card": f"CARD-marker-{id:04}",
            "name": "NAME-marker",
            "born": date(1987, 7, 17),
            "pin": "PIN-marker",
            "UNLISTED-marker": "UNLISTED-marker",
            "home": {"city": "Bonn", "street": "STREET-marker", **later},
            **later,
        }

    return pa.Table.from_pylist([person(id) for id in ids])


def write_history(random, root):
    partitions = random.sample(["tenant", "day", "email", "born", "pin", "name"], 2)
    write_deltalake(
        root, people(random, range(4), False), partition_by=partitions, configuration=CHANGE_FEED
    )
    growth = random.randrange(1, 5)
    for step in range(1, 7):
        table, some = DeltaTable(root), f"id > 3 AND id % 3 = {random.randrange(3)}"
        rows = people(random, range(step * 10, step * 10 + 4), step >= growth)
        match (
            "grow"
            if step == growth
            else random.choice(["append", "delete", "update", "merge", "compact"])
        ):
            case "grow":
                write_deltalake(
                    root,
                    pa.concat_tables([rows, people(random, [0], True)]),
                    mode="append",
                    schema_mode="merge",
                )
            case "append":
                write_deltalake(root, rows, mode="append")
            case "delete":
                table.delete(some)
            case "update":
                table.update({"tenant": "'FOREIGN-marker'"}, predicate=some)
            case "merge":
                merge = table.merge(rows, "t.id = s.id - 10", source_alias="s", target_alias="t")
                merge.when_matched_update_all().when_not_matched_insert_all().execute()
            case "compact":
                table.optimize.compact()
        if random.random() < 0.3:
            DeltaTable(root).create_checkpoint()


def random_policy(random):
    chosen, policy = random.sample(sorted(PARTS), random.randint(1, 6)), {}
    for keys, _ in map(PARTS.get, chosen):
        for key, value in keys.items():
            policy[key] = policy.get(key, {}) | value if key == "maskColumns" else value
    return chosen, policy


def found_in(obtained, markers):
    texts = [marker if marker[0].isdigit() else f"{marker}-marker" for marker in markers]
    return [text for text in texts if text.encode() in obtained]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_no_marker_gets_out(serve, tmp_path, seed):
    random, root = Random(seed), tmp_path / "t"
    write_history(random, root)
    versions = range(DeltaTable(root).version() + 1)
    for _ in range(2):
        chosen, policy = random_policy(random)
        server = serve(
            {"t": {"location": root, **policy}}, rewriteLocation="copies", maskKey="k" * 32
        )
        obtained = all_obtainable(server, versions)
        for part, (_, markers) in PARTS.items():
            found = found_in(obtained, markers)
            # What is not hidden has to be found, or the search would prove nothing.
            assert not found if part in chosen else found, (part, chosen)

        tests = {"filter": "tenant = 'own'", "window": f"day > '{TODAY - timedelta(days=30)}'"}
        where = " AND ".join(["true", *(tests[part] for part in chosen if part in tests)])
        assert column(server.rows()) == column(deltalake_rows(root, where=where)), chosen
