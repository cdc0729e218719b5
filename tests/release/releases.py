"""The recorded releases: a folder for each, named by its commit."""

import json
from pathlib import Path

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
LAST_RELEASE = "d57a214"


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())
