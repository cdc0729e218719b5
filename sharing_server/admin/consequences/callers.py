"""Compares the callers that the config itself admits: by its token, by an issuer, or anybody."""

from collections.abc import Iterator, Mapping

from sharing_server.access.federation import Issuer
from sharing_server.admin.consequences.consequence import Effect
from sharing_server.admin.consequences.recipients import (
    effects_on_addresses,
    effects_on_contract,
    effects_on_grants,
)
from sharing_server.config.issuers import IssuerSettings
from sharing_server.config.recipients import ANONYMOUS, DEFAULT
from sharing_server.config.values import Texts
from sharing_server.state import ServerState


def effects_on_callers(before: ServerState, after: ServerState) -> Iterator[tuple[str, Effect]]:
    """Yields each effect on callers that the config admits, after the name of those it reaches."""
    old, new = before.settings, after.settings
    if new.allow_anonymous and not old.allow_anonymous:
        yield ANONYMOUS, Effect("lifted", "allowAnonymous", "anybody can read every share")
    if old.allow_anonymous and not new.allow_anonymous:
        yield ANONYMOUS, Effect("ended", "allowAnonymous", "all access ends")
    if new.self_rotation and not old.self_rotation:
        yield "every recipient", Effect("lifted", "selfRotation", "it may replace its own secret")
    for effect in _default(before, after):
        yield DEFAULT, effect
    earlier, later = (
        {issuer.settings.holder: issuer for issuer in state.authenticator.issuers}
        for state in (before, after)
    )
    for name in sorted(earlier.keys() | later.keys()):
        for effect in _issuer(earlier.get(name), later.get(name)):
            yield name, effect


def _default(before: ServerState, after: ServerState) -> Iterator[Effect]:
    old, new = (state.authenticator.defined(DEFAULT) for state in (before, after))
    earlier, later = before.settings.authorization, after.settings.authorization
    if later and later.shares is None and (earlier is None or earlier.shares is not None):
        yield Effect("lifted", "shares", "it gets every share, now and later")
    elif earlier != later:
        yield from effects_on_grants(old.shares if old else {}, new.shares if new else {})
    if old and new:
        yield from effects_on_addresses(old.allowed_ips, new.allowed_ips)


def _issuer(old: Issuer | None, new: Issuer | None) -> Iterator[Effect]:
    if old and new and old.settings == new.settings:
        return
    yield from effects_on_grants(old.shares if old else {}, new.shares if new else {})
    if old and new:
        yield from effects_on_addresses(old.settings.allowed_ips, new.settings.allowed_ips)
        yield from effects_on_contract(old.settings.expires, new.settings.expires)
        for key in _loosened(old.settings, new.settings):
            yield Effect("lifted", key, f"{key} may now admit others, or give them more")
        for key in _loosened(new.settings, old.settings):
            yield Effect("ended", key, f"{key} may now refuse some, or give them less")


def _loosened(old: IssuerSettings, new: IssuerSettings) -> Iterator[str]:
    """Yields the keys by which the new settings may admit a token that the old ones refuse."""
    if old.allow is not None and (new.allow is None or {*new.allow} - {*old.allow}):
        yield "allow"
    required = new.require_claims
    if any(c not in required or {*required[c]} - {*v} for c, v in old.require_claims.items()):
        yield "requireClaims"
    if {*old.deny} - {*new.deny}:
        yield "deny"
    if _pairs(old.deny_properties) - _pairs(new.deny_properties):
        yield "denyProperties"
    if old.shares_claim and old.shares_claim != new.shares_claim:
        yield "sharesClaim"
    if any(old.property_claims.get(p, claim) != claim for p, claim in new.property_claims.items()):
        yield "propertyClaims"
    earlier, later = (each.model_dump(by_alias=True) for each in (old, new))
    for key in ("issuer", "audience", "audienceClaim", "jwksUrl", "recipientClaim"):
        if earlier[key] != later[key]:
            yield key


def _pairs(values: Mapping[str, Texts]) -> set[tuple[str, str]]:
    return {(key, value) for key, each in values.items() for value in each}
