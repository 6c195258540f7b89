"""A loopback proxy for PostgreSQL that drops the connection at a COMMIT."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class CommitInterruptingProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.upstream, self.port = port, self.server_address[1]
        self.pending_interruption = None
        self.done = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def interrupt_commit(self, is_committed, callback=lambda: None):
        """Drop the next transaction that inserts join state, before or after it commits.

        In both cases the client has sent COMMIT and gets no response. `callback` runs before the
        client can retry.
        """
        self.done.clear()
        self.pending_interruption = is_committed, callback
        assert self.done.wait(90), "nothing was committed"

    def close(self):
        self.shutdown()
        self.server_close()


class _RelayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream_socket,
        ):
            for endpoint in (self.request, upstream_socket):
                endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._relay_data(self.request, upstream_socket)

    def _relay_data(self, client, upstream_socket):
        insert_count = 0
        while True:
            source = select.select([client, upstream_socket], [], [])[0][0]
            if not (data := source.recv(1 << 16)):
                return
            if source is upstream_socket:
                insert_count += data.count(b"INSERT 0 ")
            elif b"COMMIT\0" in data and len(data) < 100:
                # A heartbeat or an evaluation inserts a row or two; a batch inserts in many tables.
                if insert_count > 5 and self.server.pending_interruption:
                    self._interrupt_commit(data, upstream_socket)
                    return
                insert_count = 0
            (upstream_socket if source is client else client).sendall(data)

    def _interrupt_commit(self, commit, upstream_socket):
        (is_committed, callback), self.server.pending_interruption = (
            self.server.pending_interruption,
            None,
        )
        if is_committed:
            upstream_socket.sendall(commit)
            assert b"COMMIT" in upstream_socket.recv(1 << 16)
        callback()
        self.server.done.set()
