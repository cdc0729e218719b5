"""Reads a Delta table's log. Nothing here knows about sharing.

A `Table` keeps up with the log and gives its `LatestSnapshot`, from which any `Snapshot` or range
of changes is read.
"""
