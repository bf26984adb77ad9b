"""More real servers on loopback: S3 storage, and a pooler in front of PostgreSQL."""

import secrets

import httpx
import psycopg

from tests.support.servers import Server, free_port, until
from tests.support.tools import tool


class Minio(Server):
    def __init__(self, folder):
        self.data, address = folder / "s3", f"127.0.0.1:{free_port()}"
        self.data.mkdir()
        self.endpoint, secret = f"http://{address}", secrets.token_hex(8)
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": secret,
        }
        """Always pass all of these: without them, an S3 client would look for Amazon's servers."""
        quiet = {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(folder)}
        env = {"MINIO_ROOT_USER": "test", "MINIO_ROOT_PASSWORD": secret, **quiet}
        (self.data / "audits").mkdir()
        command = [tool("minio"), "server", "--quiet", "--address", address, self.data]
        super().__init__(command, folder / "minio.log", env=env)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        super().start()
        until(lambda: httpx.get(f"{self.endpoint}/minio/health/cluster").is_success, "MinIO")
        return self


class PgBouncer(Server):
    """In transaction mode, with each transaction on the next of its connections."""

    def __init__(self, postgres):
        self.port = free_port()
        users, settings = postgres.folder / "users", postgres.folder / "pgbouncer.ini"
        users.write_text('"test" ""\n')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {users}\npool_mode = transaction\n"
            "server_round_robin = 1\nserver_reset_query_always = 1\n"
        )
        command = [tool("pgbouncer"), settings]
        super().__init__(command, postgres.folder / "pgbouncer.log", **postgres.options)
        self._postgres = postgres

    def __enter__(self):
        self.start()
        until(lambda: psycopg.connect(self.new_database()).close() or True, "PgBouncer")
        return self

    def __exit__(self, *_):
        self.kill()

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")
