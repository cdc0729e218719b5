"""Serves the files of local and proxied tables, under the URLs of signing/served_urls.py."""

from typing import NamedTuple

from aiohttp import web

from sharing_server.access.recipient import Grant
from sharing_server.api.context import admit, event_of, state_of
from sharing_server.api.file_sending import send_file
from sharing_server.api.routes import DELTA_SHARING, Routes
from sharing_server.delta.actions.keys import name_of
from sharing_server.errors import NotFound
from sharing_server.scan.recipes import Recipe
from sharing_server.scan.remaking import remake
from sharing_server.signing.served_urls import served_file, verify_served_url
from sharing_server.storage.location import Location
from sharing_server.turns import request_of

routes = Routes(DELTA_SHARING)

_FILE = r"/files/{share:[^/]+}/{schema:[^/]+}/{table:[^/]+}/{root:\d+}/{path:[\s\S]+}"
_SEGMENTS_BEFORE_PATH = 6


class _SignedFile(NamedTuple):
    grant: Grant
    root: Location
    name: str


async def _signed_file(request: web.Request) -> _SignedFile:
    """Admits the recipient for whom this server has signed a URL."""
    state = state_of(request)
    route = request.rel_url.raw_path.removeprefix(state.settings.endpoint)
    name = name_of(route.split("/", _SEGMENTS_BEFORE_PATH)[-1])
    copies = state.rewriter.places
    grant, root = await verify_served_url(
        state.keyring, state.authenticator, copies, request.match_info, name, request.query
    )
    admit(request, grant.recipient)
    event_of(request).granted = grant.table.names
    return _SignedFile(grant, root, name)


@routes.add("GET HEAD", _FILE, action="download", admit=_signed_file)
async def download(request: web.Request, signed: _SignedFile) -> web.StreamResponse:
    state = state_of(request)
    grant, root, name = signed
    slices = state.rewriter.slices
    folder = slices if root == slices.location else await state.tables.folder(root)
    try:
        file = await served_file(folder, name)
    except NotFound:
        if not (recipe := request.query.get("recipe")):
            raise
        signed_at = int(request.query["expires"]) - state.settings.pre_signed_url_timeout_seconds
        with request_of(grant.recipient.name):
            same = await remake(state.granted_table(grant), Recipe.parse(recipe), name, signed_at)
        file = same or await served_file(folder, name)
    return await send_file(request, file)
