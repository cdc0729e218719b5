"""The pages that invite a recipient, and rotate and end its secrets."""

from aiohttp import web

from sharing_server.admin import invitations
from sharing_server.admin.edits.secrets import Rotation, revoke_secret, rotate
from sharing_server.admin.invitations import InvitationTerms
from sharing_server.api.rotation_routes import profile_reply
from sharing_server.console.page_request import Pages
from sharing_server.console.provider.page_request import ConsoleRequest
from sharing_server.console.provider.recipients import named_recipient
from sharing_server.console.rendering import link
from sharing_server.errors import SharingError

pages = Pages(ConsoleRequest)


@pages.add("/invite", "GET", "POST")
async def invite(page_request: ConsoleRequest) -> web.Response:
    """Invites a recipient, even one that a file defines."""
    found, form = await named_recipient(page_request), page_request.form
    page_request.require_changeable()
    if page_request.request.method != "POST":
        form.fields = InvitationTerms().model_dump(by_alias=True)
        return page_request.render("invite", recipient=found)
    try:
        terms = InvitationTerms.from_values({k: v.strip() for k, v in form.fields.items()}, None)
        made = await page_request.call.apply(
            lambda change: invitations.invite(change, found.name, terms)
        )
    except SharingError as error:
        form.refuse(error)
        return page_request.render(
            "invite", page_request.describe_failure(error)[1], recipient=found
        )
    return page_request.render("invited", recipient=found, invitation=made)


@pages.add("/withdraw", "POST")
async def withdraw(page_request: ConsoleRequest) -> web.Response:
    await page_request.call.apply(
        lambda change: invitations.withdraw(change, page_request["name"], page_request["id"])
    )
    return page_request.redirect("recipient-secrets", name=page_request["name"], done="withdrawn")


@pages.add("/rotate", "GET", "POST")
async def rotate_secrets(page_request: ConsoleRequest) -> web.Response:
    """Rotates a recipient's secrets.

    The page itself says which secrets end, so the POST can answer with the profile.
    """
    found, form = await named_recipient(page_request), page_request.form
    page_request.require_changeable(found)
    if page_request.request.method != "POST":
        form.fields = {"grace": "24h"}
        return page_request.render("rotate", recipient=found)
    try:
        rotation = Rotation.from_values(
            {key: form[key].strip() or None for key in ("grace", "expires")}, None
        )
        credential = await page_request.call.apply(
            lambda change: rotate(change, found.name, rotation)
        )
    except SharingError as error:
        form.refuse(error)
        return page_request.render(
            "rotate", page_request.describe_failure(error)[1], recipient=found
        )
    return profile_reply(found.name, credential.full_profile(page_request.state.settings))


@pages.add("/revoke", "GET", "POST")
async def revoke(page_request: ConsoleRequest) -> web.Response:
    name, id = page_request["name"], page_request["id"]
    return await page_request.act(
        lambda change: revoke_secret(change, name, id),
        title=f"Revoke the secret {id} of {name}?",
        verb="Revoke secret",
        back=link("recipient-secrets", name=name),
        done=lambda: page_request.redirect("recipient-secrets", name=name, done="revoked"),
    )
