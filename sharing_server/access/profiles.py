"""Profile files, with which recipients connect (sharing protocol, "Profile File Format")."""

import json
from datetime import datetime
from pathlib import Path

from sharing_server.atomic_files import write_atomically
from sharing_server.config.recipients import utc_text
from sharing_server.config.settings import Doors

Profile = dict[str, str | int]

TOKEN_ROUTE = "/oauth/token"
ICEBERG_ROUTE = "/iceberg"


def bearer_profile(endpoint: str, token: str, expires: datetime | None = None) -> Profile:
    profile: Profile = {"shareCredentialsVersion": 1, "endpoint": endpoint, "bearerToken": token}
    return profile | {"expirationTime": utc_text(expires)} if expires else profile


def oauth_profile(endpoint: str, client_id: str, secret: str) -> Profile:
    return {
        "shareCredentialsVersion": 2,
        "type": "oauth_client_credentials",
        "endpoint": endpoint,
        "tokenEndpoint": endpoint + TOKEN_ROUTE,
        "clientId": client_id,
        "clientSecret": secret,
    }


def with_doors(profile: Profile, doors: Doors) -> Profile:
    """Adds OpenSharing's `icebergEndpoint` to a profile, if that door is on."""
    iceberg = {"icebergEndpoint": f"{profile['endpoint']}{ICEBERG_ROUTE}"}
    return {**profile, **iceberg} if doors.iceberg else profile


def profile_text(profile: Profile) -> str:
    return json.dumps(profile, indent=2) + "\n"


def write_profile(path: Path, profile: Profile) -> None:
    write_atomically(path, profile_text(profile))
