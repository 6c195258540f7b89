"""An OAuth 2.0 token endpoint on loopback, which issues unsigned JWTs."""

import base64
import json
import ssl
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote_plus

CLIENT_ID, CLIENT_SECRET = "monitor", "test-only: s3cret+%"


def encode_jwt(claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


class TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.server.forms.append(form)
        status, body = self.server.forced_response or self.build_response(form)
        self.send_response_only(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def build_response(self, form):
        encoded = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        client_id, secret = map(unquote_plus, encoded.split(":"))
        if (client_id, secret) != (CLIENT_ID, self.server.client_secret):
            return 401, json.dumps({"error": "invalid_client", "error_description": secret})
        lifetime_seconds = self.server.lifetime_seconds
        claims = {"sub": client_id, "scope": form.get("scope", "none"), "jti": uuid.uuid4().hex}
        self.server.tokens.append(encode_jwt(claims | {"exp": time.time() + lifetime_seconds}))
        response = {"access_token": self.server.tokens[-1], "expires_in": lifetime_seconds}
        return 200, json.dumps(response | {"token_type": "Bearer"})


@contextmanager
def run_token_endpoint(keystore_path=None):
    """Yield a server that records `forms` and `tokens`. With `keystore_path`, it uses TLS.

    Set `forced_response` to a (status, body) to make it fail.
    """
    with HTTPServer(("127.0.0.1", 0), TokenHandler) as server:
        if keystore_path:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(keystore_path)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.forms, server.tokens, server.forced_response = [], [], None
        server.client_secret, server.lifetime_seconds = CLIENT_SECRET, 3_600
        scheme = "https" if keystore_path else "http"
        server.url = f"{scheme}://127.0.0.1:{server.server_port}/{uuid.uuid4().hex}/token"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
