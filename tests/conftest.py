import itertools
import os

import pytest
import yaml

from sharing_server.api.app import create_app
from sharing_server.api.context import Service
from sharing_server.config.settings import Settings
from sharing_server.state import ServerState
from sharing_server.telemetry.audit import AuditLog
from sharing_server.tokens.keyring import Keyring
from tests.support.admin_in_process import AdminInProcess
from tests.support.administered import AdministeredProvider
from tests.support.azurite import Azurite
from tests.support.minio import Minio
from tests.support.postgres import Postgres
from tests.support.processes import Command
from tests.support.provider import Provider
from tests.support.servers import TOKEN, Server, config_of
from tests.support.tenants import Tenants

# No test may find this machine's cloud credentials, or probe for a metadata service.
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_METADATA_ENDPOINT="http://127.0.0.1:9",  # These two are for deltalake's stores.
    AZURE_MSI_ENDPOINT="http://127.0.0.1:9",
    AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",
    CLOUDSDK_CONFIG=os.devnull,
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
    NO_PROXY="127.0.0.1,localhost",
)


@pytest.fixture
def start(tmp_path):
    """Runs a serving command of the product in a process of its own, until the test ends."""
    servers = []

    def start(*arguments, folder=tmp_path, **options):
        servers.append(Server(arguments, folder, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
        print(server.log)


@pytest.fixture
def work(tmp_path):
    """Runs `sharing-server work` until the test ends."""
    workers = []

    def work(config, *flags, **options):
        workers.append(Command(["work", "-c", config, *flags], tmp_path, **options))
        return workers[-1]

    yield work
    for worker in workers:
        worker.kill()
        print(worker.log)


@pytest.fixture
def serve(start, tmp_path):
    """Serves tables as s.d.<name>, with their history. Servers of one test are replicas."""
    numbers = itertools.count()

    def serve(tables, env=None, prepare=None, **settings):
        path = tmp_path / f"config-{next(numbers)}.yaml"
        path.write_text(yaml.safe_dump(config_of(tables, **settings)))
        return start("serve", "--config", path, env=env, prepare=prepare)

    return serve


@pytest.fixture
def provider(start, tmp_path):
    return Provider(tmp_path, start)


@pytest.fixture
def database(request):
    """Its URL, or None for the default. `make test-all` runs these tests on PostgreSQL too."""
    return (
        request.getfixturevalue("postgres").new_database() if os.getenv("ON_POSTGRESQL") else None
    )


@pytest.fixture
def administered(start, tmp_path, database):
    return AdministeredProvider(tmp_path, start, database)


@pytest.fixture
def tenants(start, tmp_path, database):
    return Tenants(tmp_path, start, database)


@pytest.fixture
def in_process(aiohttp_client, tmp_path):
    """For faults and counts that only a patched server can show."""

    async def connect(tables, **keys):
        settings = Settings.from_values(config_of(tables, endpoint="/", **keys), tmp_path)
        service = Service(
            ServerState.build(settings, {}, Keyring(["k" * 32])), AuditLog.from_settings(settings)
        )
        return await aiohttp_client(
            create_app(service), headers={"Authorization": f"Bearer {TOKEN}"}
        )

    return connect


@pytest.fixture
async def admin_in_process(aiohttp_client, tmp_path):
    return await AdminInProcess.start(aiohttp_client, tmp_path)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    store = Minio(tmp_path_factory.mktemp("minio"))
    yield store
    store.stop()


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    store = Azurite(tmp_path_factory.mktemp("azurite"))
    yield store
    store.stop()


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()
