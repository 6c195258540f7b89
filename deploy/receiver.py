"""Prints Alertmanager notifications instead of paging: `python receiver.py HOST:PORT`."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class NotificationHandler(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for alert in message["alerts"]:
            line = {
                "receiver": message["receiver"],
                "status": alert["status"],
                "alert": alert["labels"]["alertname"],
            }
            print(json.dumps(line | alert["annotations"]), flush=True)
        self.do_GET()

    def do_GET(self) -> None:
        self.send_response_only(200)
        self.end_headers()


if __name__ == "__main__":
    host, port = sys.argv[1].split(":")
    HTTPServer((host, int(port)), NotificationHandler).serve_forever()
