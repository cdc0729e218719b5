"""Reads a recipient's profile file (Delta Sharing protocol, "Profile File Format")."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sharing_server.config.yaml_text import parse_yaml
from sharing_server.errors import ConfigError
from sharing_server.follow.credentials import (
    BearerToken,
    ClientSecret,
    Credentials,
    Password,
    PrivateKey,
    is_token,
)


@dataclass(frozen=True)
class ProfileFile:
    """Where a server is, and how to sign in to it."""

    endpoint: str
    credentials: Credentials


def read_profile(path: Path) -> ProfileFile:
    # JSON is YAML, apart from tabs and editors' comments. Read so, a token of digits stays text.
    content = re.sub(rb"(?m)^ *//", b"#", path.read_bytes().replace(b"\t", b" "))
    values, _ = parse_yaml(content, path)
    if not isinstance(values, dict):
        raise ConfigError(f"{path}: not a profile file: it must hold a JSON object")
    try:
        return ProfileFile(credentials=_credentials(values), endpoint=_url(values, "endpoint"))
    except KeyError as error:
        raise ConfigError(f"{path}: the profile lacks {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise ConfigError(f"{path}: not a profile file: {error}") from None


def _credentials(values: dict[str, Any]) -> Credentials:
    # A pasted token often ends in a newline, and the error for a bad header would quote it.
    if "bearerToken" in values and not is_token(_text(values, "bearerToken").strip()):
        raise ValueError("the bearerToken holds a character that no token has")
    version = str(values["shareCredentialsVersion"]).strip().removesuffix(".0")
    if version not in ("1", "2"):
        raise ValueError(f"its shareCredentialsVersion is {version}, and only 1 and 2 are known")
    match "bearer_token" if version == "1" else values["type"]:
        case "bearer_token":
            return BearerToken(_text(values, "bearerToken").strip())
        case "basic":
            return Password(_text(values, "username"), _text(values, "password"))
        case "oauth_client_credentials":
            client = Password(_text(values, "clientId"), _text(values, "clientSecret"))
            return ClientSecret(_url(values, "tokenEndpoint"), client, values.get("scope"))
        case "oauth_jwt_bearer_private_key_jwt":
            auth, key = values["auth"], values["auth"]["privateKey"]
            claims = {"iss": auth["clientId"], "aud": auth["issuer"], "resource": auth["audience"]}
            return PrivateKey(
                _url(auth, "tokenEndpoint"),
                claims | ({"scope": auth["scope"]} if auth.get("scope") else {}),
                Path(key["privateKeyFile"]).expanduser(),
                key.get("keyId"),
                key.get("algorithm") or "RS256",
            )
        case other:
            raise ValueError(f"its type {other!r} is not known")


def _text(values: dict[str, Any], key: str) -> str:
    if not isinstance(text := values[key], str):
        raise ValueError(f"its {key} is not a string")
    return text


def _url(values: dict[str, Any], key: str) -> str:
    url = _text(values, key).strip().removesuffix("/")
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError(f"its {key} does not start with https:// or http://")
    return url
