"""An OpenID provider on loopback: discovery, a key set, and tokens."""

import json
import time
from base64 import b64decode, urlsafe_b64encode
from hashlib import sha256
from urllib.parse import parse_qsl
from uuid import uuid4

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.web import StandIn


class IdentityProvider(StandIn):
    def __init__(self):
        self.fetches, self.is_down, self.person = 0, False, {}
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
        self._asked = query
        return 302, b"", {"Location": f"{query['redirect_uri']}?code=a-code&state={query['state']}"}

    def redeem(self, request):
        form, asked = dict(parse_qsl(request.body.decode())), self._asked
        challenge = urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        client = b64decode(request.headers["Authorization"].split()[1]).decode()
        if (challenge.decode(), form["redirect_uri"], client) != (
            asked["code_challenge"],
            asked["redirect_uri"],
            "console:hush",
        ):
            return 400, {"error": "invalid_grant"}
        claims = {"aud": asked["client_id"], "nonce": asked["nonce"]} | self.person
        return 200, {"id_token": self.token(**claims)}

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
        return 500 if self.is_down else 200, keys if request.route == "/keys" else discovery
