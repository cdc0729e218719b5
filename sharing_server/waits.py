"""Judges waits whose end is stored as a time of day, by a clock that may have been wrong.

After a clock that was ahead is set right, such an end lies too far off, and would hold work up
until then. One within twice the wait's length still counts, as replicas' clocks differ a little.
"""

import time


def is_too_far_off(end: float, longest_seconds: float) -> bool:
    """Whether a wait of at most so many seconds cannot end as late as is stored."""
    return end - time.time() > 2 * longest_seconds


def is_waiting(end: float, longest_seconds: float) -> bool:
    """Whether a wait of at most so many seconds is still going on."""
    return time.time() < end and not is_too_far_off(end, longest_seconds)
