"""The recorded releases: a folder for each, named by its commit."""

import json
from pathlib import Path

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
OLDEST_REPLICA = "816eb24"
"""The oldest release whose replicas may run beside today's."""


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def upload_tables(release, minio):
    """Puts its tables in their fixed place, in place of what an earlier test has left there."""
    for each in minio.client.list_objects_v2(Bucket="lake", Prefix="release/").get("Contents", ()):
        minio.client.delete_object(Bucket="lake", Key=each["Key"])
    minio.upload(release / "stored/lake", "release")
