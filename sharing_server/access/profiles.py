"""Profile files, with which recipients connect (sharing protocol, "Profile File Format")."""

import json
from pathlib import Path

from sharing_server.tokens.secrets import write_atomically

Profile = dict[str, str | int]


def bearer_profile(endpoint: str, token: str) -> Profile:
    return {"shareCredentialsVersion": 1, "endpoint": endpoint, "bearerToken": token}


def profile_text(profile: Profile) -> str:
    return json.dumps(profile, indent=2) + "\n"


def write_profile(path: Path, profile: Profile) -> None:
    write_atomically(path, profile_text(profile))
