"""Lets a recipient replace its own secret, where the provider allows that."""

from aiohttp import web

from sharing_server.access.authenticator import bearer_token
from sharing_server.access.profiles import Profile, profile_text
from sharing_server.access.recipient import Recipient
from sharing_server.admin.edits.secrets import OwnRotation, obstacle_to_own_rotation, rotate_own
from sharing_server.admin.invitations import until_known_everywhere
from sharing_server.api.bodies import keys_of
from sharing_server.api.context import administration_of, admit, endpoint_of, state_of
from sharing_server.api.oauth_routes import client_of
from sharing_server.api.routes import DELTA_SHARING, Routes
from sharing_server.errors import Forbidden, Unauthenticated
from sharing_server.tokens.secrets import new_secret

routes = Routes(DELTA_SHARING)


async def _holder_of_the_secret(request: web.Request) -> Recipient:
    """Admits a profile's own secret. With an access token, an hour could be made to last."""
    secret = bearer_token(request.headers.get("Authorization", "")) or client_of(request, {})[1]
    if (recipient := state_of(request).authenticator.by_secret(secret)) is None:
        raise Unauthenticated(
            "Rotating takes the profile's own secret: its bearer token, or its client id and "
            "secret as Basic credentials."
        )
    return admit(request, recipient)


@routes.add("POST", "/rotate-secret", action="rotate_secret", admit=_holder_of_the_secret)
async def rotate_secret(request: web.Request, recipient: Recipient) -> web.Response:
    rotation = OwnRotation.from_values(await keys_of(request), None)
    if obstacle := obstacle_to_own_rotation(state_of(request), recipient):
        raise Forbidden(obstacle)
    endpoint = endpoint_of(request)
    credential = await administration_of(request).apply(
        f"recipient:{recipient.name}",
        lambda change: rotate_own(change, recipient, rotation, new_secret()),
    )
    await until_known_everywhere()
    return profile_reply(
        recipient.name, credential.full_profile(state_of(request).settings, endpoint)
    )


def profile_reply(name: str, profile: Profile) -> web.Response:
    headers = {
        "Content-Disposition": f'attachment; filename="{name}.share"',
        "Cache-Control": "no-store",
    }
    return web.json_response(text=profile_text(profile), headers=headers)
