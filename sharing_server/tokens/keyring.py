"""Signs what the server hands out and expects back, so that no replica has to remember it.

Each token is signed with a key derived from its purpose and its binding (who may use it, and on
what). It is therefore worthless for anything else, yet reveals nothing of what it is bound to.
"""

import hmac
import logging
import math
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Self

import jwt

from sharing_server.config.settings import Settings
from sharing_server.errors import ConfigError, InvalidRequest
from sharing_server.tokens.secrets import kept_secret, new_secret

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_LONG_BINDING = 8192


class Keyring:
    """The server's signing keys. The first signs and all verify, which is how one is rotated."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = [key.encode() for key in keys]

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        if settings.signing_keys:
            return cls([key.get_secret_value() for key in settings.signing_keys])
        path = settings.state_dir / "signing-key"
        try:
            key = kept_secret(path)
        except OSError as error:
            logger.warning(
                "Cannot keep a signing key in %s (%s), so a restart will break running reads. "
                "Set stateDir or signingKeys.",
                settings.state_dir,
                error.strerror,
            )
            key = new_secret()
        except UnicodeError:
            raise ConfigError(f"{path} must be saved as UTF-8") from None
        if not key:
            raise ConfigError(f"{path} is empty; delete it to have a new key made")
        return cls([key])

    def derive(self, purpose: str, binding: str, ending: str = "") -> list[bytes]:
        """Derives a key for one purpose and binding from each signing key.

        `ending` is the part of the binding that differs between requests. A long rest is read once.
        """
        begin = _begun_once if len(binding) > _LONG_BINDING else _begun
        digests = [begin(key, purpose, binding).copy() for key in self._keys]
        for digest in digests:
            digest.update(ending.encode(errors="backslashreplace"))
        return [digest.digest() for digest in digests]

    def seal(
        self,
        purpose: str,
        binding: str,
        claims: dict[str, Any],
        seconds: float,
        ending: str = "",
        note: dict[str, Any] | None = None,
    ) -> str:
        """Signs claims into a token that lasts some seconds. Its holder can read them.

        A `note` is signed too, but is no claim, so a release that does not know it opens the token.
        """
        header = {"typ": None, **({"note": note} if note else {})}
        claims = {**claims, "exp": math.ceil(time.time() + seconds)}
        return jwt.encode(claims, self.derive(purpose, binding, ending)[0], "HS256", header)

    def open(
        self, purpose: str, binding: str, token: str, ending: str = "", grace_seconds: int = 0
    ) -> dict[str, Any]:
        """Gives a token's claims.

        Refuses one that has expired, grace and all, or has another purpose or binding.
        """
        for key in self.derive(purpose, binding, ending):
            try:
                claims = jwt.decode(
                    token, key, ["HS256"], {"require": ["exp"]}, leeway=grace_seconds
                )
            except jwt.ExpiredSignatureError:
                raise InvalidRequest(
                    f"The {purpose} has expired. Start again without it."
                ) from None
            except (jwt.InvalidTokenError, UnicodeError, RecursionError):
                continue
            del claims["exp"]
            return claims
        raise InvalidRequest(
            f"The {purpose} was not issued for this request, or access has changed since. "
            "Start again without it."
        )


def note_in(token: str) -> dict[str, Any] | None:
    """Gives the note of a token that has been opened."""
    return jwt.get_unverified_header(token).get("note")


def _begun(key: bytes, purpose: str, binding: str) -> hmac.HMAC:
    context = f"{_FORMAT_VERSION}\n{purpose}\n{binding}".encode(errors="backslashreplace")
    return hmac.new(key, context, "sha256")


_begun_once = lru_cache(maxsize=128)(_begun)
