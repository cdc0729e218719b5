"""An OpenID provider on loopback: discovery, a key set, and tokens.

Like Okta, it refuses a request that names its client both in a header and in the body. It also
holds the client to the method that it is registered with, and takes each code once.
"""

import json
import time
from base64 import b64decode, urlsafe_b64encode
from hashlib import sha256
from urllib.parse import parse_qsl, unquote_plus, urlencode
from uuid import uuid4

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.web import StandIn

BASIC, POST, PUBLIC = "client_secret_basic", "client_secret_post", "none"


class IdentityProvider(StandIn):
    def __init__(self):
        self.fetches, self.is_down, self.person = 0, False, {}
        self.client = BASIC, "console", "hush"
        """The registered client's method of authentication, id and secret."""
        self.methods = [BASIC, POST, "client_secret_jwt", "private_key_jwt", PUBLIC]
        """Those that discovery lists. With None, it has no such list."""
        self.methods_used = []
        self.redirect_error = self.token_error = None
        """The fields with which to refuse, in place of a code or of tokens."""
        self._asked = {}
        self.rotate()
        super().__init__()

    def rotate(self):
        self.key, self.key_id = rsa.generate_private_key(65537, 2048), str(uuid4())

    def settings(self, **more):
        mapping = {"recipientClaim": "sub", "propertyClaims": {"tenant": "org"}, "shares": ["s"]}
        return {"name": "idp", "issuer": self.url, "audience": "sharing", **mapping, **more}

    def token(self, key=None, algorithm="RS256", kid=None, **claims):
        usual = {
            "iss": self.url,
            "aud": "sharing",
            "sub": "a b+é",
            "org": 1,
            "exp": time.time() + 600,
        }
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        key = None if algorithm == "none" else key or self.key
        return jwt.PyJWS().encode(
            json.dumps(claims).encode(), key, algorithm, {"kid": kid or self.key_id}
        )

    def authorize(self, query):
        """Whoever comes is signed in at once, with the claims in `person`."""
        code = str(uuid4())
        self._asked[code] = query
        fields = (self.redirect_error or {"code": code}) | {"state": query["state"]}
        return 302, b"", {"Location": f"{query['redirect_uri']}?{urlencode(fields)}"}

    def redeem(self, request):
        form, header = dict(parse_qsl(request.body.decode())), request.headers["Authorization"]
        if header and form.keys() & {"client_id", "client_secret", "client_assertion"}:
            return 400, _error("invalid_request", "Cannot supply multiple client credentials.")
        client = _client_of(header, form)
        self.methods_used.append(client[0])
        if client != self.client:
            return 401, _error("invalid_client", f"Authentication by {client[0]} failed.")
        if self.token_error is not None:
            return 400, self.token_error
        asked = self._asked.pop(form["code"], None)
        challenge = urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        if (
            asked is None
            or form["grant_type"] != "authorization_code"
            or form["redirect_uri"] != asked["redirect_uri"]
            or challenge.decode() != asked["code_challenge"]
        ):
            return 400, _error("invalid_grant", "The code is not valid.")
        tokens = {"access_token": "opaque", "token_type": "Bearer"}
        if "openid" in asked["scope"].split():
            claims = {"aud": asked["client_id"], "nonce": asked["nonce"]} | self.person
            tokens["id_token"] = self.token(**claims)
        return 200, tokens

    def answer(self, request):
        if request.route == "/authorize":
            return self.authorize(request.query)
        if request.route == "/token":
            return self.redeem(request)
        self.fetches += request.route == "/keys"
        key = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        keys = {"keys": [key | {"kid": self.key_id}]}
        discovery = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        discovery |= {
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
        }
        if self.methods is not None:
            discovery["token_endpoint_auth_methods_supported"] = self.methods
        return 500 if self.is_down else 200, keys if request.route == "/keys" else discovery


def _client_of(header, form):
    """The method, the id and the secret with which a request authenticates."""
    if header:
        id, _, secret = b64decode(header.removeprefix("Basic ")).decode().partition(":")
        return BASIC, unquote_plus(id), unquote_plus(secret)
    secret = form.get("client_secret")
    return POST if secret else PUBLIC, form.get("client_id"), secret


def _error(code, description):
    return {"error": code, "error_description": description}
