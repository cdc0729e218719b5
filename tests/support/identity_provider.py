"""An OpenID provider on loopback: discovery, a key set, and tokens."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa


class IdentityProvider:
    def __init__(self):
        self.fetches, self.is_down = 0, False
        self.rotate()
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                provider.fetches += self.path == "/keys"
                self.send_response(500 if provider.is_down else 200)
                self.end_headers()
                self.wfile.write(json.dumps(provider._document(self.path)).encode())

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()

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
        return jwt.encode(claims, key, algorithm, {"kid": kid or self.key_id})

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def _document(self, path):
        if path != "/keys":
            return {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        key = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        return {"keys": [key | {"kid": self.key_id}]}
