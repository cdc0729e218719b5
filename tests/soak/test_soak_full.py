"""A short run of `make soak`, and proof that it can fail."""

import pytest

from tests.soak import bugs
from tests.soak.run import DOORS, Soak


def test_answers_stay_right_through_faults(tmp_path):
    soak = Soak(tmp_path, seed=1)
    soak.run(faults=400)
    soak.require_flat("stateDir (KiB)")  # The rest takes minutes to level off.
    assert soak.faults.keys() >= {"kill", "stopped database", "refused writes", "damaged index"}
    assert all(soak.outcomes[door]["right"] for door in (*DOORS, "follow"))


@pytest.mark.parametrize(
    ("bug", "complaint"),
    [
        (bugs.trust_the_last_head_when_storage_fails, "stale|does not exist yet"),
        (bugs.skip_a_commit_when_catching_up, "wrong rows"),
        (bugs.remember_secrets_for_ever, "a leak"),
        (bugs.acknowledge_changes_of_policy_without_storing_them, "was lost|wrong rows"),
    ],
)
def test_a_planted_bug_is_caught(tmp_path, bug, complaint):
    with pytest.raises(AssertionError, match=complaint):
        Soak(tmp_path, seed=1, bug=bug, has_jobs=False).run(faults=3000)


def test_planted_leaks_of_descriptors_and_threads_are_caught(tmp_path):
    soak = Soak(tmp_path, seed=1, bug=bugs.leak_files_and_threads_with_each_request, has_jobs=False)
    soak.run(faults=80)
    for name in ("open files", "threads"):
        with pytest.raises(AssertionError, match=f"{name} grew"):
            soak.require_flat(name)
