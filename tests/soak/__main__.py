"""Usage: python -m tests.soak FAULTS SEED"""

import sys
import tempfile
from pathlib import Path

import tests.conftest  # noqa: F401  Keeps this machine's cloud credentials out.
from tests.soak.readers import RIGHT
from tests.soak.run import Soak


def show_progress(soak):
    right = {reader: outcomes[RIGHT] for reader, outcomes in soak.outcomes.items()}
    changes = f"version {soak.writer.published}, {soak.admin.done.total()} changes of access"
    print(f"{soak.faults.total():,} faults, {changes}. Right answers: {right}", flush=True)


if __name__ == "__main__":
    sys.setswitchinterval(0.0005)  # The proxies share this process with the readers.
    faults, seed = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), seed, is_long=True)
        try:
            soak.run(faults, show_progress)
        finally:
            print(f"{soak.faults.total():,} faults: {dict(soak.faults)}")
            print(f"The writer: {dict(soak.writer.done)}\nThe admin: {dict(soak.admin.done)}")
            for reader, outcomes in soak.outcomes.items():
                print(f"{reader}: {dict(outcomes)}")
            for name, (early, late) in soak.growth().items():
                print(f"{name}: {early:g} in the second quarter, {late:g} in the last")
    print(f"Every stream and the mirror ended equal to version {soak.writer.published}.")
    soak.require_work_was_done()
    soak.require_flat()
