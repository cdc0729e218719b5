"""Erasing rows as the manual says, and reading the receipt of `purge --prove`."""

import json
import re

from deltalake import DeltaTable

from tests.support.processes import run

ADA = "ada@example.com"


def erase(root, condition):
    """Leaves no file or commit with the rows, and gives the table's version."""
    table = DeltaTable(root)
    table.delete(condition)
    table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full=True)
    keys = ("delta.logRetentionDuration", "delta.deletedFileRetentionDuration")
    table.alter.set_table_properties(dict.fromkeys(keys, "interval 0 seconds"))
    table.create_checkpoint()
    table.cleanup_metadata()
    table.alter.set_table_properties(dict.fromkeys(keys, "interval 7 days"))
    return table.version()


def prove(folder, condition, *flags, table="s.d.t", config="config-0.yaml", **options):
    arguments = ("purge", table, "--prove", condition, *flags, "--json", "-c", config)
    command = run(*arguments, folder=folder, **options)
    assert command.output, command.log
    done = json.loads(command.output)
    assert command.status == (not done["receipt"]["isClean"]) == bool(found(done))
    return done


def found(done, place=None):
    """Each file that a receipt names, with the first words of its reason."""
    return {
        each["file"]: re.match(r"has the value|does not|\w+", each["reason"])[0]
        for each in done["receipt"]["findings"]
        if place in (None, each["place"])
    }
