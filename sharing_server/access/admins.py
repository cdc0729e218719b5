"""Turns credentials into an admin. No credential stands for both an admin and a recipient."""

from dataclasses import dataclass
from datetime import datetime

from sharing_server.access.authenticator import Authenticator
from sharing_server.access.claims import Claims, claim_named, claim_texts
from sharing_server.access.jwts import (
    end_of,
    invalid_token,
    is_for,
    unverified_parts,
    verified_claims,
)
from sharing_server.access.key_sets import KeySet
from sharing_server.config.admin import AdminSettings, Role
from sharing_server.errors import Forbidden, Unauthenticated
from sharing_server.tokens.secrets import secret_hash

_FEDERATED = "oidc:"
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Admin:
    """An authenticated caller of the admin port."""

    name: str
    role: Role
    expires: datetime | None = None
    """When its identity provider's token ends."""

    @property
    def may_change(self) -> bool:
        return self.role == "admin"

    def require_admin_role(self) -> None:
        if not self.may_change:
            raise Forbidden(f"{self.name} is a viewer, and this takes the role admin.")


class Admins:
    """Finds the admin behind a named token or an identity provider's JWT."""

    def __init__(
        self, settings: AdminSettings, recipients: Authenticator, earlier: "Admins | None" = None
    ) -> None:
        self._settings, self._recipients = settings, recipients
        self._by_hash = {
            secret_hash(each.token.get_secret_value()): Admin(each.name, each.role)
            for each in settings.tokens
        }
        issuer = settings.oidc
        self._keys: KeySet | None = KeySet(issuer.issuer, issuer.jwks_url) if issuer else None
        if earlier and earlier._settings.oidc == issuer:
            self._keys = earlier._keys

    async def authenticate(self, token: str) -> Admin:
        digest, issuer = secret_hash(token), self._settings.oidc
        if digest in self._by_hash and not self._recipients.owners_of(digest):
            return self._by_hash[digest]
        if issuer and unverified_parts(token):
            return self.of_claims(await self.verified(token, issuer.audience))
        raise Unauthenticated("The admin token is missing or not valid. See admin.tokens.")

    async def verified(self, token: str, audience: str) -> Claims:
        """Verifies a JWT that is meant for admins and for no recipient, and gives its claims."""
        issuer, parts = self._settings.oidc, unverified_parts(token)
        if not (
            issuer and self._keys and parts and is_for(parts["payload"], issuer.issuer, audience)
        ):
            raise invalid_token("it is not meant for this server's admins")
        if any(each.is_meant_by(parts["payload"]) for each in self._recipients.issuers):
            raise invalid_token("it is meant for a recipient")
        key_id = parts["header"].get("kid")
        return await verified_claims(token, key_id, self._keys, issuer.issuer, issuer.algorithms)

    def of_claims(self, claims: Claims) -> Admin:
        """Gives the admin that verified claims name, and refuses one that has no role."""
        issuer = self._settings.oidc
        assert issuer
        names = claim_texts(claim_named(claims, issuer.name_claim))
        held = claim_texts(claim_named(claims, issuer.role_claim))
        if len(names) != 1 or not names[0].isprintable() or len(names[0]) > _LONGEST_NAME:
            raise invalid_token(f'it needs one short name in "{issuer.name_claim}"')
        roles: dict[Role, tuple[str, ...]] = {"admin": issuer.admins, "viewer": issuer.viewers}
        for role, values in roles.items():
            if set(values).intersection(held):
                return Admin(_FEDERATED + names[0], role, end_of(claims))
        raise Forbidden(f'{names[0]} has no value of "{issuer.role_claim}" that gives a role here.')

    def binding_of(self, name: str) -> str | None:
        """Gives the text that an admin's sessions are bound to, or None if there is no such admin.

        It changes when the admin's credentials or role do, and so ends the sessions.
        """
        if name.startswith(_FEDERATED):
            return self._settings.oidc.model_dump_json() if self._settings.oidc else None
        found = (f"{key} {admin}" for key, admin in self._by_hash.items() if admin.name == name)
        return next(found, None)
