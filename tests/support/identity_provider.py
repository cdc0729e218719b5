"""An OpenID provider on loopback: discovery, a key set, and tokens."""

import json
import time
from uuid import uuid4

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.web import StandIn


class IdentityProvider(StandIn):
    def __init__(self):
        self.fetches, self.is_down = 0, False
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

    def answer(self, request):
        self.fetches += request.route == "/keys"
        key = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        keys = {"keys": [key | {"kid": self.key_id}]}
        discovery = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        return 500 if self.is_down else 200, keys if request.route == "/keys" else discovery
