"""A webhook receiver on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.response_statuses.pop(0) if self.server.response_statuses else 200
        if status == 200:
            self.server.messages.append(message)
            self.server.authorization = self.headers["Authorization"]
        self.send_response_only(status)
        self.send_header("Location", "/elsewhere")
        if self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()

    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()


@contextmanager
def run_webhook_receiver():
    """Yield a server that responds with each of `response_statuses` in turn, and then with 200.

    It appends the messages that it accepts to `messages`. Its `url` contains the secret "s3cret".
    """
    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.messages, server.response_statuses, server.retry_after = [], [], None
        server.url = f"http://me:s3cret@127.0.0.1:{server.server_port}/s3cret"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
