"""The pages that invite a recipient, and rotate and end its secrets."""

from aiohttp import web

from sharing_server.admin import invitations
from sharing_server.admin.edits.secrets import Rotation, revoke_secret, rotate
from sharing_server.admin.invitations import InvitationTerms
from sharing_server.api.rotation_routes import profile_reply
from sharing_server.console.provider.recipients import named_recipient
from sharing_server.console.provider.visit import ConsoleVisit
from sharing_server.console.rendering import link
from sharing_server.console.visit import Pages
from sharing_server.errors import SharingError

pages = Pages(ConsoleVisit)


@pages.add("/invite", "GET", "POST")
async def invite(visit: ConsoleVisit) -> web.Response:
    """Also for a recipient that a file defines."""
    found, form = await named_recipient(visit), visit.form
    visit.require_changeable()
    if visit.request.method != "POST":
        form.fields = InvitationTerms().model_dump(by_alias=True)
        return visit.render("invite", recipient=found)
    try:
        terms = InvitationTerms.from_values({k: v.strip() for k, v in form.fields.items()}, None)
        made = await visit.call.apply(lambda change: invitations.invite(change, found.name, terms))
    except SharingError as error:
        form.refuse(error)
        return visit.render("invite", visit.explained(error)[1], recipient=found)
    return visit.render("invited", recipient=found, invitation=made)


@pages.add("/withdraw", "POST")
async def withdraw(visit: ConsoleVisit) -> web.Response:
    await visit.call.apply(lambda change: invitations.withdraw(change, visit["name"], visit["id"]))
    return visit.redirect("recipient-secrets", name=visit["name"], done="withdrawn")


@pages.add("/rotate", "GET", "POST")
async def rotate_secrets(visit: ConsoleVisit) -> web.Response:
    """The page itself says which secrets end, so the POST can answer with the profile."""
    found, form = await named_recipient(visit), visit.form
    visit.require_changeable(found)
    if visit.request.method != "POST":
        form.fields = {"grace": "24h"}
        return visit.render("rotate", recipient=found)
    try:
        rotation = Rotation.from_values(
            {key: form[key].strip() or None for key in ("grace", "expires")}, None
        )
        credential = await visit.call.apply(lambda change: rotate(change, found.name, rotation))
    except SharingError as error:
        form.refuse(error)
        return visit.render("rotate", visit.explained(error)[1], recipient=found)
    return profile_reply(found.name, credential.full_profile(visit.state.settings))


@pages.add("/revoke", "GET", "POST")
async def revoke(visit: ConsoleVisit) -> web.Response:
    name, id = visit["name"], visit["id"]
    return await visit.act(
        lambda change: revoke_secret(change, name, id),
        title=f"Revoke the secret {id} of {name}?",
        verb="Revoke secret",
        back=link("recipient-secrets", name=name),
        done=lambda: visit.redirect("recipient-secrets", name=name, done="revoked"),
    )
