"""Finds the claim that a config names in a token, at its top level or nested."""

from collections.abc import Iterator, Mapping
from typing import Any

from sharing_server.errors import Unauthenticated

Claims = Mapping[str, Any]


def claim_named(claims: Claims, name: str) -> object:
    """Gives the claim of a name, or None. Periods in the name may lead into nested objects.

    A top-level claim of exactly that name is the only one that counts, even if it is empty.
    File URLs and S3 keys rely on that: they carry each claim flat, under its name in the config.
    """
    if name in claims:
        return claims[name]
    found = list(_readings(claims, name))
    if len(found) > 1:
        # Taking it for absent would let the token slip past a list of denied values.
        raise Unauthenticated(f'The token has several claims that "{name}" could mean.')
    return found[0] if found else None


def claim_texts(claim: object) -> list[str]:
    """Gives a claim's values. What is neither text nor a whole number counts as absent."""
    values = claim if isinstance(claim, list) else [claim]
    return sorted({str(value) for value in values if type(value) in (str, int) and value != ""})


def _readings(claims: Claims, path: str) -> Iterator[object]:
    """Yields each value that a path leads to, as any of its periods may be part of a key."""
    for key, value in claims.items():
        if key == path:
            yield value
        elif isinstance(value, Mapping) and path.startswith(f"{key}."):
            yield from _readings(value, path.removeprefix(f"{key}."))
