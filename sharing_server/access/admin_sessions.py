"""Keeps an admin signed in. A session is a sealed cookie, so it holds on every replica."""

import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from typing import Any

from sharing_server.access.admins import Admin, Admins
from sharing_server.access.sessions import Session
from sharing_server.errors import InvalidRequest
from sharing_server.tokens.keyring import Keyring

SESSION, LINK = "console session", "sign-in link"


def seal_admin(keyring: Keyring, admins: Admins, purpose: str, admin: Admin, seconds: float) -> str:
    """Seals an admin into a cookie or a sign-in link.

    It ends with the admin's token, and with any change of its role.
    """
    binding = admins.binding_of(admin.name)
    claims = {"role": admin.role, "id": secrets.token_hex(16), "session": Session.begin(seconds)}
    assert binding
    name = urlsafe_b64encode(admin.name.encode()).decode().rstrip("=")
    return f"{name}~{keyring.seal(purpose, admin.name + binding, claims, seconds)}"


def open_admin(
    keyring: Keyring, admins: Admins, purpose: str, text: str
) -> tuple[Admin, dict[str, Any]] | None:
    """Gives the admin and the claims in a sealed text, or None if it is not valid.

    The claims have the `id` that uses a link up, and the `session`.
    """
    encoded, _, sealed = text.partition("~")
    with suppress(ValueError, InvalidRequest):
        name = urlsafe_b64decode(encoded + "==").decode()
        if binding := admins.binding_of(name):
            claims: dict[str, Any] = keyring.open(purpose, name + binding, sealed)
            return Admin(name, claims["role"]), claims
    return None
