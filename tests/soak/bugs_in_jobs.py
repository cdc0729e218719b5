"""Proof that the soak catches a bug in each part that jobs make. `make soak` runs it first."""

import pytest

from tests.soak import bugs
from tests.soak.run import Soak


@pytest.mark.parametrize(
    ("bug", "complaint"),
    [
        (bugs.give_a_tenant_anothers_slice, "(slice|slices|hashed): wrong rows|at the destination"),
        (bugs.keep_the_rows_that_leave_a_view, "view: stale or wrong rows"),
        (bugs.keep_the_rows_that_leave_an_iceberg_table, "iceberg source: stale or wrong rows"),
        (bugs.call_a_webhook_only_once, "the webhook is behind"),
        (bugs.keep_the_files_that_leave_a_destination, "wrong rows at the destination"),
    ],
)
def test_a_planted_bug_is_caught(tmp_path, monkeypatch, bug, complaint):
    monkeypatch.setattr(Soak, "patience_seconds", 45)
    with pytest.raises(AssertionError, match=complaint):
        Soak(tmp_path, seed=1, bug=bug).run(faults=300)
