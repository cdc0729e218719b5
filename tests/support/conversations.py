"""Conversations of Spark's connector with the server, in a form that can be replayed.

tests/spark/connector/test_recording.py has the real connector hold them, and
tests/doors/sharing/test_connector_replay.py replays them where the connector is not to be had.
"""

import json
import re
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit
from uuid import UUID

from tests.support.logs import CHANGE_FEED, Log, cdc, field, masked, metadata, protocol, remove

FOLDER = Path(__file__).parent / "conversations"
TOKENS = ("refreshToken", "nextPageToken")
_HEADERS = ("Delta-Table-Version", "delta-sharing-capabilities", "fileidhash", "Content-Type")


class Orders(Log):
    """Always the same table. In the delta format it gets a deletion vector."""

    def __init__(self, root, format):
        self._has_vectors = format == "delta"
        features = ["deletionVectors"] if self._has_vectors else []
        fields = field("id", "long"), field("area", "string")
        # Its commits have fixed times, and Spark travels back only as far as files are kept.
        settings = CHANGE_FEED | {"delta.deletedFileRetentionDuration": "interval 36500 days"}
        about = metadata(*fields, partition_by=["area"], configuration=settings)
        super().__init__(root, protocol(*features), about)
        self._files = [self._file(str(n), "a b%" if n % 2 else None, n, n + 10) for n in range(5)]
        self.commit(*self._files[:3])
        self.commit(*self._files[3:])

    def go_on(self):
        """An update with a change file, a delete, and an append."""
        old, other = self._files[:2]
        images = {"_change_type": ["update_preimage", "update_postimage"]}
        changes = self.data("_change_data/u", {"area": None}, id=[0, 20], **images)
        self.commit(remove(old), self._file("5", None, 20, 10), cdc(changes))
        rest = [masked(other, self.vector([0], name=UUID(int=1)))] if self._has_vectors else []
        self.commit(remove(other), *rest)
        self.commit(self._file("6", "north", 6), self._file("7", "north", 7))

    def _file(self, name, area, *ids):
        return self.data(name, {"area": area}, id=ids)


def name_in(url):
    return unquote(urlsplit(url).path).partition("/t/0/")[2]


def essentials(response, root):
    """All of a reply, but for what differs from run to run, which is checked and then left out."""
    lines = [_steady(json.loads(line), root) for line in response.content.splitlines()]
    headers = {name: response.headers[name] for name in _HEADERS if name in response.headers}
    return {"status": response.status_code, "headers": headers, "lines": lines}


def _steady(value, root):
    if not isinstance(value, dict):
        return value
    steady = {key: _steady(inner, root) for key, inner in value.items()}
    for key in value.keys() & {"url", "path", "pathOrInlineDv"}:
        steady[key] = name_in(value[key])
        if "size" in value:  # Spark reads a footer from where this says that the file ends.
            steady["size"] = value["size"] == (root / steady[key]).stat().st_size
    if "numFiles" in value:
        steady["size"] = value["size"] > 0
    for key in value.keys() & {"expirationTimestamp", "minUrlExpirationTimestamp"}:
        steady[key] = value[key] > 1000 * (time.time() + 900)  # Spark disbelieves a nearer one.
    for key in value.keys() & set(TOKENS):
        steady[key] = bool(re.fullmatch(r"[\w.-]+", value[key]))  # It is pasted into URLs as it is.
    return steady


def tokens_in(response):
    last = json.loads(response.content.splitlines()[-1]) if response.content else {}
    end = last.get("endStreamAction", {})
    return {key: end[key] for key in TOKENS if key in end}
