"""The admin port in the test's own process, for races and counts that only a patch can show."""

import re
from dataclasses import dataclass

from aiohttp.test_utils import TestClient

from sharing_server.admin.administration import Administration
from sharing_server.api.admin.app import create_admin_app
from sharing_server.api.context import Service
from sharing_server.config.files import ConfigFiles
from sharing_server.config.settings import Settings
from sharing_server.console.apps import add_console
from sharing_server.state import ServerState
from sharing_server.telemetry.audit import AuditLog
from sharing_server.tokens.keyring import Keyring
from tests.support.administered import ADMIN


@dataclass
class AdminInProcess:
    """`client` is signed in to the console, and has the admin's token."""

    client: TestClient
    administration: Administration

    @classmethod
    async def start(cls, aiohttp_client, folder):
        tokens = [{"name": "ops", "token": ADMIN, "role": "admin"}]
        admin = {"port": 0, "tokens": tokens, "allowedLocations": str(folder)}
        settings = Settings.from_values({"version": 1, "admin": admin}, folder)
        state = ServerState.build(settings, {}, Keyring(["k" * 32]))
        service = Service(state, AuditLog.from_settings(settings))
        service.administration = Administration(service, ConfigFiles(settings), serves=True)
        await service.administration.catch_up()
        app, headers = add_console(create_admin_app(service)), {"Authorization": f"Bearer {ADMIN}"}
        started = cls(await aiohttp_client(app, headers=headers), service.administration)
        assert (await started.submit("/sign-in", token=ADMIN))[0] == 200
        return started

    async def call(self, method, path, body=None):
        """Gives the status and the text of the API's reply."""
        reply = await self.client.request(method, f"/api/v1{path}", json=body)
        return reply.status, await reply.text()

    async def put(self, path, /, **keys):
        status, text = await self.call("PUT", path, keys)
        assert status < 300, text

    async def open(self, page):
        reply = await self.client.get(page)
        return reply.status, await reply.text()

    async def submit(self, page, /, **fields):
        hidden = re.findall(r'name="(csrf|etag)" value="([^"]*)"', (await self.open(page))[1])
        reply = await self.client.post(page, data=dict(hidden) | fields)
        return reply.status, await reply.text()
