"""Moves a server's clock, or only the day that its windows go by."""

import threading
import time
from datetime import date

from sharing_server.policy import window


def day_from(path):
    """To `prepare` a process: it is whichever date the file holds."""
    window.today = lambda: date.fromisoformat(path.read_text())


def offset_from(path):
    """To `prepare` a process: Python's wall clock is off by the seconds that the file holds."""
    import time_machine

    def follow(clock, offset):
        while True:
            if (wanted := float(path.read_text())) != offset:
                clock.shift(wanted - offset)
                offset = wanted
            time.sleep(0.05)

    offset = float(path.read_text())
    clock = time_machine.travel(time.time() + offset, tick=True).start()
    threading.Thread(target=follow, args=(clock, offset), daemon=True).start()
