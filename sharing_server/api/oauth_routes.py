"""The OAuth token endpoint, for the client credentials grant (RFC 6749, section 4.4)."""

from base64 import b64decode
from urllib.parse import parse_qsl

from aiohttp import web

from sharing_server.access.profiles import TOKEN_ROUTE
from sharing_server.api.bodies import body_of
from sharing_server.api.context import admit, state_of
from sharing_server.api.failures import failure_reply
from sharing_server.api.routes import DELTA_SHARING, Routes
from sharing_server.errors import Forbidden, InvalidRequest, Unauthenticated

routes = Routes(DELTA_SHARING)

_LARGEST_FORM_BYTES = 16_384
_TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_GRANT_TYPES = ("client_credentials", _TOKEN_EXCHANGE)
_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:access_token"


async def token_form(request: web.Request) -> dict[str, str]:
    """Reads the form of a request for a token. `exchange` admits the client that it names."""
    return dict(parse_qsl((await body_of(request, _LARGEST_FORM_BYTES)).decode(errors="replace")))


@routes.add("POST", TOKEN_ROUTE, action="token", admit=token_form)
async def token(request: web.Request, form: dict[str, str]) -> web.Response:
    return await exchange(request, form)


async def exchange(request: web.Request, form: dict[str, str]) -> web.Response:
    """Gives an access token for a client's id and secret.

    Iceberg's Java client first tries to exchange its token alone, and gives up for good if that is
    refused. So it gets the same token back, and next time sends its secret. A token never buys
    another, or a leaked one would last for good.
    """
    authenticator = state_of(request).authenticator
    try:
        client_id, secret = client_of(request, form)
        recipient, issued, seconds = (
            authenticator.hand_back(form.get("subject_token", ""))
            if form.get("grant_type") == _TOKEN_EXCHANGE and not secret
            else authenticator.exchange(client_id, secret)
        )
        admit(request, recipient)
    except (Unauthenticated, Forbidden) as error:
        reply = failure_reply(request, error, error="invalid_client")
        if reply.status == Unauthenticated.status:  # RFC 6749, 5.2: the scheme that clients use.
            reply.headers["WWW-Authenticate"] = 'Basic realm="delta-sharing"'
        return reply
    if form.get("grant_type") not in _GRANT_TYPES:
        refusal = InvalidRequest("The grant_type must be client_credentials.")
        return failure_reply(request, refusal, error="unsupported_grant_type")
    fields = {"access_token": issued, "token_type": "Bearer", "expires_in": seconds}
    return web.json_response(
        fields | {"issued_token_type": _TOKEN_TYPE},
        headers={"Cache-Control": "no-store"},
    )


def client_of(request: web.Request, form: dict[str, str]) -> tuple[str, str]:
    """Gives the client id and secret, from Basic credentials or else from the form."""
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return form.get("client_id", ""), form.get("client_secret", "")
    try:
        # The RFC has both parts form-encoded, but no Delta Sharing client does that.
        client_id, _, secret = b64decode(encoded).decode().partition(":")
    except ValueError:
        raise Unauthenticated("The Authorization header is not valid Base64.") from None
    return client_id, secret
