"""The manual's recipes for Keycloak, against a real one: the console's sign-in, and federation."""

import json

import delta_sharing
import jwt
import pytest
import requests
import yaml

from tests.support.gateway import access_of, storage_options
from tests.support.keycloak import Keycloak
from tests.support.manual import examples
from tests.support.minio import free_port
from tests.support.pages import Visitor
from tests.support.rows import column, deltalake_rows, rows_of

pytestmark = pytest.mark.timeout(600)

SECRET, PASSWORD = "a-secret-for-tests", "a-password-for-tests"
CONSOLE_SECRET = "needs+encoding: 100%41 &é"
ROLES = {"kim": ["sharing-admin"], "lee": ["sharing-viewer"], "max": ["sales"]}


def recipe(page, language, marker, addresses=None):
    """The one block of a page that has the marker, with other addresses for the examples'."""
    (text,) = (text for text in examples(f"docs/{page}.md", language) if marker in text)
    for name, address in (addresses or {}).items():
        text = text.replace(f"https://{name}.example.com", address)
    return yaml.safe_load(text)


def user(name, roles):
    return {
        "username": name,
        "enabled": True,
        "firstName": name,
        "lastName": name,
        "email": f"{name}@example.com",
        "credentials": [{"type": "password", "value": PASSWORD}],
        "realmRoles": roles,
    }


@pytest.fixture(scope="session")
def admin_port():
    return free_port()


@pytest.fixture(scope="session")
def keycloak(tmp_path_factory, admin_port):
    console = recipe(
        "administration", "json", "redirectUris", {"admin": f"http://127.0.0.1:{admin_port}"}
    )
    acme = recipe("recipients", "json", "protocolMappers") | {"secret": SECRET}
    stranger = json.loads(json.dumps(acme).replace("delta-sharing", "another-service"))
    realm = {
        "realm": "example",
        "enabled": True,
        "roles": {"realm": [{"name": role} for (role,) in ROLES.values()]},
        "users": [user(name, roles) for name, roles in ROLES.items()],
        "clients": [
            console | {"secret": CONSOLE_SECRET},
            console | {"secret": CONSOLE_SECRET, "clientId": "unmapped", "protocolMappers": []},
            acme,
            stranger | {"clientId": "stranger"},
        ],
    }
    server = Keycloak(tmp_path_factory.mktemp("keycloak"), realm)
    yield server
    server.stop()


@pytest.fixture
def sign_in(keycloak, admin_port, provider, monkeypatch):
    """Serves the console with any other keys of `admin.oidc`, and signs a user in by the form."""
    origin = f"http://127.0.0.1:{admin_port}"
    settings = recipe(
        "administration", "yaml", "keycloak", {"keycloak": keycloak.origin, "admin": origin}
    )
    settings["admin"]["port"] = admin_port
    monkeypatch.setenv("CONSOLE_SECRET", CONSOLE_SECRET)

    def sign_in(username, **keys):
        settings["admin"]["oidc"] |= keys
        provider.serve(**settings)
        page = Visitor(f"{origin}/").open("trail")
        (start,) = (link for link in page.links if "oidc-start" in link)
        return keycloak.log_in(page.visitor.open(start), username, PASSWORD)

    return sign_in


@pytest.fixture
def server(keycloak, provider):
    provider.config["shares"][0]["name"] = "sales"
    return provider.serve(**recipe("recipients", "yaml", "keycloak", {"keycloak": keycloak.origin}))


@pytest.fixture
def profile(keycloak, server):
    addresses = {"keycloak": keycloak.origin, "share": f"http://127.0.0.1:{server.port}"}
    return recipe("recipients", "json", "tokenEndpoint", addresses) | {"clientSecret": SECRET}


def read_with(profile, folder):
    path = folder / "keycloak.share"
    path.write_text(json.dumps(profile))
    return column(rows_of(delta_sharing.load_as_pandas(f"{path}#sales.d.t")))


def access_token(profile):
    client = profile["clientId"], profile["clientSecret"]
    reply = requests.post(
        profile["tokenEndpoint"], {"grant_type": "client_credentials"}, auth=client
    )
    return reply.json()["access_token"]


def claims_of(token):
    return jwt.decode(token, options={"verify_signature": False})


@pytest.mark.parametrize(("username", "role"), [("kim", "admin"), ("lee", "viewer")])
def test_a_realm_role_signs_in_to_the_console(sign_in, username, role):
    page = sign_in(username)
    assert page.url.endswith("/trail") and f"oidc:{username} {role}" in page.text


def test_a_user_without_the_role_is_refused(sign_in):
    page = sign_in("max")
    assert page.status == 403 and 'max has no value of "realm_access.roles"' in page.text
    assert "sign-in" in page.visitor.open("trail").url


def test_the_recipes_mapper_is_needed(sign_in):
    assert sign_in("kim", clientId="unmapped").status == 403


def test_keycloaks_reason_for_refusing_the_console_is_shown(sign_in):
    page = sign_in("kim", clientSecret="wrong")
    assert page.status == 401 and "Invalid client or Invalid client credentials" in page.text


def test_the_python_client_reads_the_slice_of_a_nested_claim(server, profile, tmp_path):
    assert claims_of(access_token(profile))["customer"] == {"tenant": "2"}
    assert read_with(profile, tmp_path) == [21, 22]
    assert {record["recipient"] for record in server.settled().audit()} == {"keycloak:acme"}


def test_a_token_for_another_audience_is_refused(profile, tmp_path):
    stranger = profile | {"clientId": "stranger"}
    assert "another-service" in claims_of(access_token(stranger))["aud"]
    with pytest.raises(requests.HTTPError, match="401") as refused:
        read_with(stranger, tmp_path)
    assert refused.value.response.url.startswith(profile["endpoint"])


def test_s3_keys_read_the_same_slice(server, profile):
    access = access_of(server.with_token(access_token(profile)))
    rows = deltalake_rows(f"{access['root']}/sales/d/t", storage_options=storage_options(access))
    assert column(rows) == [21, 22]
