"""The HTTP server under slow clients, slow pages and foreign Host headers."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from monitor.config.load import parse_config
from monitor.report.model_state import PipelineHealth
from monitor.server import console, web
from monitor.server.health_cache import HealthCache
from monitor.server.web import Response, WebServer, build_text_response
from monitor.store.database import Database
from tests.servers import wait_until

LARGE_BODY = b"x" * 20_000_000  # more than the socket buffers hold
ROUTES = {
    "/healthz": lambda _: build_text_response("ok"),
    "/large": lambda _: Response(LARGE_BODY, "text/plain"),
}


def get_address(server):
    return "127.0.0.1", int(server.url.rpartition(":")[2])


def send_request(server, path="/healthz", method="GET", **headers):
    with closing(HTTPConnection(*get_address(server), timeout=30)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


@pytest.mark.parametrize(
    "request_bytes",
    [b"", b"G", b"GET /large HTTP/1.1\r\nHost: localhost\r\n\r\n" * 2],
    ids=["idle", "incomplete request", "unread responses"],
)
def test_slow_clients_above_the_connection_limit_do_not_block_a_probe(request_bytes, monkeypatch):
    monkeypatch.setattr(web, "MAX_CONNECTIONS", 32)
    with closing(WebServer("127.0.0.1:0", ROUTES)) as server, ExitStack() as connections:
        for _ in range(100):
            connection = connections.enter_context(socket.create_connection(get_address(server)))
            connection.sendall(request_bytes)
        assert send_request(server) == (200, b"ok\n")
        assert send_request(server, "/large") == (200, LARGE_BODY)


def test_a_slow_status_page_does_not_block_a_probe(monkeypatch, request, tmp_path):
    finish_rendering, render_calls = threading.Event(), []

    def render_slowly(review):
        render_calls.append(review)
        finish_rendering.wait(60)
        return "page"

    monkeypatch.setattr("monitor.report.render.render_html", render_slowly)
    database = Database(f"sqlite:///{tmp_path}/monitor.db")
    request.addfinalizer(database.close)
    pages = console.Console(
        parse_config(""), database, HealthCache(database, 1), lambda _: PipelineHealth()
    )
    routes = ROUTES | pages.routes
    viewer_count = 2 * web.THREAD_COUNT
    refused_count = viewer_count - console.MAX_WAITING_REQUESTS
    with closing(WebServer("127.0.0.1:0", routes)) as server, ThreadPoolExecutor(20) as pool:
        views = [pool.submit(send_request, server, "/") for _ in range(viewer_count)]
        try:
            wait_until(
                lambda: sum(view.done() for view in views) == refused_count, timeout_seconds=30
            )
            assert send_request(server) == (200, b"ok\n")
        finally:
            finish_rendering.set()
        statuses = sorted(view.result()[0] for view in views)
    assert statuses == [200] * console.MAX_WAITING_REQUESTS + [503] * refused_count
    assert len(render_calls) == 1


@pytest.mark.parametrize(
    ("host", "allowed_hosts", "expected_status"),
    [
        ("localhost:9464", (), 200),
        ("127.0.0.1", (), 200),
        ("[::1]:9464", (), 200),
        ("monitor.test", (), 403),
        ("localhost.monitor.test", (), 403),
        ("127.0.0.1.monitor.test:9464", (), 403),
        ("monitor.test@localhost", (), 400),
        ("Monitor.Test:443", ("monitor.test",), 200),
        ("other.test", ("monitor.test",), 403),
    ],
)
def test_a_loopback_server_checks_the_host_header(host, allowed_hosts, expected_status):
    with closing(WebServer("127.0.0.1:0", ROUTES, allowed_hosts)) as server:
        status, body = send_request(server, Host=host)
    assert status == expected_status
    assert (b"serve.allowed_hosts" in body) == (status == 403)


def test_head_has_no_body_and_post_is_refused():
    with closing(WebServer("127.0.0.1:0", ROUTES)) as server:
        with socket.create_connection(get_address(server)) as connection:
            connection.sendall(b"HEAD /healthz HTTP/1.0\r\n\r\n")
            response = connection.makefile("rb").read()
        assert b"Content-Length: 3\r\n" in response and response.endswith(b"\r\n\r\n")
        assert send_request(server, method="POST")[0] == 405
