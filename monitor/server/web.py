"""A read-only WSGI application, served by waitress on background threads."""

import io
import logging
import socket
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from http import HTTPStatus
from ipaddress import ip_address
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

from waitress import wasyncore
from waitress.server import TcpWSGIServer

from monitor.config.serve import parse_address, parse_host
from monitor.report.assets import CONTENT_SECURITY_POLICY
from monitor.util.errors import MonitorError

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 256  # leaves most of the usual 1,024 file descriptors to Kafka and the database
THREAD_COUNT = 8

_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Response(NamedTuple):
    body: bytes
    content_type: str
    status: HTTPStatus = HTTPStatus.OK


Route = Callable[[Mapping[str, str]], Response]  # takes the query parameters


def build_text_response(text: str, status: HTTPStatus = HTTPStatus.OK) -> Response:
    """Return a text/plain response with `text` and a trailing newline."""
    return Response(f"{text}\n".encode(), "text/plain; charset=utf-8", status)


def _serve_not_found(_: Mapping[str, str]) -> Response:
    return build_text_response("not found", HTTPStatus.NOT_FOUND)


class WebServer:
    """Serves GET and HEAD requests for `routes`, keyed by path, from construction until `close`.

    On a loopback address, or if `allowed_hosts` is not empty, the Host header must name a loopback
    host, the host of `listen` or one of `allowed_hosts`. This keeps a web page from reading the
    monitor through DNS rebinding.
    """

    def __init__(
        self,
        listen: str,
        routes: Mapping[str, Route],
        allowed_hosts: Collection[str] = (),
        default_route: Route = _serve_not_found,
    ) -> None:
        self.routes, self._default_route = routes, default_route
        listener = _bind_socket(listen)
        address = listener.getsockname()
        self.url = f"http://{listen.rpartition(':')[0]}:{address[1]}"
        self._checks_host = _is_loopback_address(address[0]) or bool(allowed_hosts)
        self._allowed_hosts = {"localhost", *map(parse_host, (listen, *allowed_hosts))}
        self._socket_map: dict[int, Any] = {}
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # warns on any queued request
        self._server = _EvictingServer(
            self._handle_request,
            self._socket_map,
            _sock=listener,
            bind_socket=False,
            sockinfo=(listener.family, listener.type, listener.proto, address),
            ident="confusion-monitor",
            threads=THREAD_COUNT,
            connection_limit=2 * MAX_CONNECTIONS,  # reached only if no connection can be evicted
            backlog=socket.SOMAXCONN,
            asyncore_use_poll=True,
            max_request_header_size=65_536,
            max_request_body_size=1_024,
            outbuf_high_watermark=sys.maxsize,  # a thread never waits for a slow reader
            log_socket_errors=False,
        )
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run_event_loop, name="http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop serving and close every connection."""
        self._stopping.set()
        self._server.pull_trigger()
        self._thread.join()
        self._server.task_dispatcher.shutdown(timeout=1)
        wasyncore.close_all(self._socket_map)

    def _run_event_loop(self) -> None:
        while not self._stopping.is_set():
            wasyncore.loop(timeout=1, use_poll=True, map=self._socket_map, count=1)
            self._server.evict_connections()

    def _handle_request(
        self, environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        """The WSGI entry point."""
        body, content_type, status = self._route_request(environ)
        headers = {"Content-Type": content_type, "Content-Length": str(len(body))}
        headers |= {"Allow": "GET, HEAD"} | _SECURITY_HEADERS
        start_response(f"{status.value} {status.phrase}", list(headers.items()))
        if environ["REQUEST_METHOD"] == "HEAD":
            return []
        # waitress sends a file wrapper without copying it, so slow readers share one buffer.
        chunks: Iterable[bytes] = environ["wsgi.file_wrapper"](io.BytesIO(body))
        return chunks

    def _route_request(self, environ: WSGIEnvironment) -> Response:
        """Return the route's response, or an error response. Never raises."""
        if not self._is_host_allowed(environ.get("HTTP_HOST")):
            message = "the Host header is not allowed; add the host to `serve.allowed_hosts`"
            return build_text_response(message, HTTPStatus.FORBIDDEN)
        if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return build_text_response(
                "only GET and HEAD are allowed", HTTPStatus.METHOD_NOT_ALLOWED
            )
        route = self.routes.get(path := environ["PATH_INFO"], self._default_route)
        try:
            return route(dict(parse_qsl(environ["QUERY_STRING"], keep_blank_values=True)))
        except Exception:
            log.exception("the request for %s failed", path)
            return build_text_response(
                "internal error; see the monitor's log", HTTPStatus.INTERNAL_SERVER_ERROR
            )

    def _is_host_allowed(self, host_header: str | None) -> bool:
        """A request without the header is allowed: HTTP/1.0 probes omit it, browsers never do."""
        if not self._checks_host or host_header is None:
            return True
        host = parse_host(host_header)
        return host is not None and (host in self._allowed_hosts or _is_loopback_address(host))


class _EvictingServer(TcpWSGIServer):
    """Above MAX_CONNECTIONS, closes the least recently active idle connections.

    waitress stops accepting at its own limit, so any number of slow clients above it would block
    probes and scrapes.
    """

    active_channels: Any  # HTTPChannel by file descriptor; the stubs omit the dict

    def evict_connections(self) -> None:
        """Call between iterations of the event loop, while no descriptor is being polled."""
        excess_count = len(self.active_channels) - MAX_CONNECTIONS
        if excess_count > 0:
            channels = sorted(self.active_channels.values(), key=attrgetter("last_activity"))
            # The newer half is spared: it holds the probes whose request has not been read yet.
            older_half = channels[: len(channels) // 2]
            for channel in [channel for channel in older_half if not channel.requests][
                :excess_count
            ]:
                channel.handle_close()


def _bind_socket(listen: str) -> socket.socket:
    """Return a listening socket for `HOST:PORT`. Raises MonitorError with the cause."""
    try:
        host, port = parse_address(listen)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except ValueError as error:
        raise MonitorError(str(error)) from None
    except OSError as error:
        raise MonitorError(
            f"cannot listen on {listen}: {error.strerror}; choose another address with --listen"
        ) from None


def _is_loopback_address(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return False
