"""Every kind of policy for the tables of histories.py, each with a model of what it shows."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.support.rows import rows_of

_WITHOUT_ITS_PAIR = {"update_preimage": "delete", "update_postimage": "insert"}


@dataclass(frozen=True)
class Model:
    keys: dict
    keeps: Callable = lambda row: True

    def shown(self, rows):
        hidden = self.keys.get("hideColumns", ())
        rows = [{k: v for k, v in r.items() if k not in hidden} for r in rows if self.keeps(r)]
        rows = _without_unchanged(rows) if hidden else rows
        for row in rows if "rowFilter" in self.keys else ():
            if row.get("_change_type") in _WITHOUT_ITS_PAIR:
                row["_change_type"] = _WITHOUT_ITS_PAIR[row["_change_type"]]
        return rows_of(rows)


def _without_unchanged(rows):
    """Leaves out each pair of an update's images that are equal in what is shown."""
    left = [row for row in rows if row.get("_change_type") != "update_preimage"]
    for row in (row for row in rows if row.get("_change_type") == "update_preimage"):
        after = row | {"_change_type": "update_postimage"}
        left.remove(after) if after in left else left.append(row)
    return left


def _passes(row):
    return row["n"] == 7 or (row["s"] is not None and not row["s"].startswith("b"))


_FILTER, _SLICE = {"rowFilter": "n = 7 OR s NOT LIKE 'b%'"}, {"partitionFilter": {"rank": [2, 10]}}
POLICIES = {
    "whole": Model({}),
    "hidden": Model({"hideColumns": ["cost", "area"]}),
    "filtered": Model(_FILTER, _passes),
    "purged": Model({"purgeDeletedRows": True}),
    "sliced": Model(_SLICE, lambda row: row["rank"] in (2, 10)),
    "all": Model(
        {"hideColumns": ["s", "rank"], **_FILTER, **_SLICE},
        lambda row: _passes(row) and row["rank"] in (2, 10),
    ),
}


def under_every_policy(root):
    """For `serve`. The table must be partitioned by rank."""
    return {name: {"location": root, **model.keys} for name, model in POLICIES.items()}


def require_shown(read, expected, **options):
    """`read` gives, under each policy, its part of the rows that an independent reader gave."""
    for name, model in POLICIES.items():
        assert read(name, **options) == model.shown(expected), (name, options)
