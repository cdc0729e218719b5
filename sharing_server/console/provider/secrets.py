"""The pages that invite a recipient, and rotate and end its secrets."""

from contextlib import suppress

from aiohttp import web

from sharing_server.admin import invitations
from sharing_server.admin.credentials import Credential
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.secrets import Rotation, revoke_secret, rotate
from sharing_server.admin.invitations import InvitationTerms
from sharing_server.config.recipients import parse_moment, token_id
from sharing_server.console.pages import Pages
from sharing_server.console.provider.page_request import ConsoleRequest
from sharing_server.console.provider.recipients import named_recipient
from sharing_server.console.rendering import link
from sharing_server.console.secret_forms import (
    earlier_credential,
    grace_choices,
    profile_download,
    repeatable_keys,
)
from sharing_server.database.form_receipts import FormReceipt
from sharing_server.errors import Conflict, Gone, NotFound, SharingError
from sharing_server.state import ServerState
from sharing_server.tokens.secrets import secret_from

pages = Pages(ConsoleRequest)


async def _link_again(page_request: ConsoleRequest, receipt: FormReceipt) -> web.Response:
    page_request.require_changeable()
    for key in repeatable_keys(page_request, receipt):
        with suppress(NotFound, Gone):
            made = await invitations.invitation_made_of(page_request.administration, key)
            return page_request.render("invited", invitation=made)
    raise Gone("Its link can no longer be shown. The recipient's tab Secrets says if it is open.")


@pages.add("/invite", "GET", "POST", repeat=_link_again)
async def invite(page_request: ConsoleRequest) -> web.Response:
    """Invites a recipient, even one that a file defines."""
    found, form = await named_recipient(page_request), page_request.form
    page_request.require_changeable()
    if page_request.request.method != "POST":
        form.fields = InvitationTerms().model_dump(by_alias=True)
        return page_request.render("invite", recipient=found)
    try:
        terms = InvitationTerms.from_values({k: v.strip() for k, v in form.fields.items()}, None)
        key = page_request.secret_keys()[0]
        made = await page_request.store(
            lambda change: invitations.invite(change, found.name, terms, key)
        )
    except SharingError as error:
        form.refuse(error)
        return page_request.render(
            "invite", page_request.describe_failure(error)[1], recipient=found
        )
    return page_request.render("invited", invitation=made)


@pages.add("/withdraw", "POST")
async def withdraw(page_request: ConsoleRequest) -> web.Response:
    name, id = page_request["name"], page_request["id"]
    next_page = link("recipient-secrets", name=name, done="withdrawn")
    await page_request.store(lambda change: invitations.withdraw(change, name, id), next_page)
    return page_request.redirect(next_page)


async def _profile_again(page_request: ConsoleRequest, receipt: FormReceipt) -> web.Response:
    page_request.require_changeable()
    remedy = "Rotate once more, or invite the recipient."
    credential, _ = await earlier_credential(page_request, receipt, remedy)
    return profile_download(page_request, credential)


@pages.add("/rotate", "GET", "POST", repeat=_profile_again)
async def rotate_secrets(page_request: ConsoleRequest) -> web.Response:
    """Rotates a recipient's secrets.

    The page itself says which secrets end, so the POST can answer with the profile.
    """
    found, form, status = await named_recipient(page_request), page_request.form, 200
    page_request.require_changeable(found)

    def edit(change: AccessChange) -> Credential:
        if form["etag"] not in ("", _newest_secret(change.state, found.name)):
            raise Conflict(
                f"The secrets of {found.name} have changed since you opened this page. "
                "Send it again to rotate all the same."
            )
        keys = {key: form[key].strip() or None for key in ("grace", "expires")}
        secret = secret_from(page_request.secret_keys()[0])
        return rotate(change, found.name, Rotation.from_values(keys | {"secret": secret}, None))

    if page_request.request.method == "POST":
        try:
            return profile_download(page_request, await page_request.store(edit))
        except SharingError as error:
            form.refuse(error)
            status = page_request.describe_failure(error)[1]
    form.fields["etag"] = _newest_secret(page_request.state, found.name)
    ends = [each.expires for each in found.secrets if each.live]
    end = max(parse_moment(each) for each in ends if each) if ends and all(ends) else None
    graces = grace_choices(end, "None: the secret has leaked")
    return page_request.render("rotate", status, recipient=found, graces=graces)


def _newest_secret(state: ServerState, name: str) -> str:
    tokens = state.recipients[name].tokens if name in state.recipients else ()
    return token_id(tokens[-1].sha256) if tokens else "none"


@pages.add("/revoke", "GET", "POST")
async def revoke(page_request: ConsoleRequest) -> web.Response:
    name, id = page_request["name"], page_request["id"]
    return await page_request.act(
        lambda change: revoke_secret(change, name, id),
        title=f"Revoke the secret {id} of {name}?",
        verb="Revoke secret",
        back=link("recipient-secrets", name=name),
        next_page=link("recipient-secrets", name=name, done="revoked"),
    )
