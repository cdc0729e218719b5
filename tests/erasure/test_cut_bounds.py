"""Which least and greatest values count as the beginning of a sought text."""

import pytest

from sharing_server.erasure.cut_bounds import CutBounds

UUID = "0b0e8f0c-7b3e-4c58-9d55-1f0c6a2f7e11"
WIDE = "李" * 30


@pytest.mark.parametrize(
    ("sought", "bound", "is_cut_from_it"),
    [
        (UUID, UUID[:32], True),
        (UUID, UUID[:32] + "\ufffd", True),
        (UUID, UUID[:32] + "\x7f", True),
        (WIDE, WIDE[:21], True),
        (WIDE, WIDE[:20] + chr(ord("李") + 1), True),
        (UUID, UUID[:16], True),
        (UUID, UUID[:15] + "d", True),
        (UUID, UUID[:-1] + "2", False),
        (UUID, UUID[:20], False),
        (UUID[:32], UUID[:31] + "0", False),
        (UUID, "", False),
    ],
)
def test_whole(sought, bound, is_cut_from_it):
    assert CutBounds([sought]).whole(bound) == (sought if is_cut_from_it else bound)
