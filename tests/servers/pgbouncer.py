"""The system's PgBouncer in transaction mode, in front of a test PostgreSQL server."""

import os
import shutil

import psycopg

from tests.servers.process import Server, find_free_port, find_program


class PgBouncer(Server):
    """Server connections are used in rotation, so session state shows up in other clients."""

    def __init__(self, postgres):
        self._program = find_program("pgbouncer", "pgbouncer", "/usr/sbin")
        super().__init__()
        self.port, self._postgres = find_free_port(), postgres

    def prepare_directory(self):
        (self.directory / "pgbouncer.ini").write_text(
            "[databases]\n"
            f"* = host=127.0.0.1 port={self._postgres.port} user=monitor\n"
            "[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\n"
            "server_round_robin = 1\nserver_login_retry = 0.1\n"
        )
        if os.geteuid() == 0:  # PgBouncer refuses to run as root
            shutil.chown(self.directory, "nobody")
            self.user_options = {"user": "nobody"}

    def build_command(self):
        return [self._program, "pgbouncer.ini"]

    def is_responding(self):
        try:
            psycopg.connect(self.get_pooled_url(self._postgres.get_url())).close()
        except psycopg.OperationalError:
            return False
        return True

    def get_pooled_url(self, postgres_url):
        return postgres_url.replace(f":{self._postgres.port}/", f":{self.port}/")
