"""A short run of `make soak`, and proof that it can fail."""

import pytest

from tests.soak import bugs
from tests.soak.cluster import FAULTS
from tests.soak.run import Soak


def test_answers_stay_right_through_faults(tmp_path):
    soak = Soak(tmp_path, seed=1)
    soak.run(faults=50)
    assert soak.faults.keys() == FAULTS.keys()
    assert soak.outcomes["right"] > 50
    assert soak.outcomes["503"]


@pytest.mark.parametrize(
    ("bug", "faults", "complaint"),
    [
        (bugs.trust_the_last_head_when_storage_fails, 200, "stale|does not exist yet"),
        (bugs.skip_a_commit_when_catching_up, 200, "wrong rows"),
        (bugs.leak_files_with_each_request, 20, "open files grew"),
    ],
)
def test_a_planted_bug_is_caught(tmp_path, bug, faults, complaint):
    with pytest.raises(AssertionError, match=complaint):
        Soak(tmp_path, seed=1, prepare=bug).run(faults)
