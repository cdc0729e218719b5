"""Moves the day that a server's windows go by."""

from datetime import date

from sharing_server.policy import window


def day_from(path):
    """To `prepare` a process: it is whichever date the file holds."""
    window.today = lambda: date.fromisoformat(path.read_text())
