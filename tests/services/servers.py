"""Real servers on loopback, each in a temporary folder."""

import asyncio
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client

PASSWORD = "correct-horse-battery"
WAYS_TO_INSTALL = {
    "initdb": "apt-get install postgresql",
    "pgbouncer": "apt-get install pgbouncer",
    "temporal": "micromamba install -c conda-forge temporalio-cli",
}


def find(program):
    """Debian keeps its servers off the PATH."""
    folders = [os.environ["PATH"], "/usr/sbin", *Path("/usr/lib/postgresql").glob("*/bin")]
    if found := shutil.which(program, path=os.pathsep.join(map(str, folders))):
        return Path(found).resolve()
    raise FileNotFoundError(f"{program} is not on the PATH. Try: {WAYS_TO_INSTALL[program]}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port, self.process, self.account = free_port(), None, {}
        self.folder = Path(tempfile.mkdtemp(prefix="synaptum-"))

    def __enter__(self):
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        """PostgreSQL and PgBouncer refuse to run as root."""
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)

    def launch(self, *command, **variables):
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env={"HOME": str(self.folder), "LC_ALL": "C", **variables},
                stdout=log,
                stderr=log,
                **self.account,
            )

    def start(self):
        self.process, deadline = self.run(), time.monotonic() + 120
        while not self.is_ready():
            is_starting = self.process.poll() is None and time.monotonic() < deadline
            assert is_starting, (self.folder / "log").read_text()
            time.sleep(0.05)

    def stop(self):
        if self.process is not None:
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)

    def dsn(self, database="postgres", password=PASSWORD):
        return f"postgresql://app:{password}@127.0.0.1:{self.port}/{database}"

    def is_ready(self):
        try:
            return sql(self.dsn(), "SELECT 1")
        except psycopg.OperationalError:
            return False


class Postgres(Server):
    # No checkpoint and no goodbye: the next start has to recover, as after a crash.
    stop_signal = signal.SIGQUIT

    def __init__(self, fsync=False):
        """No test cuts the power, so only a measurement needs to wait for the disk."""
        super().__init__()
        self.fsync = "on" if fsync else "off"

    def prepare(self):
        super().prepare()
        (self.folder / "password").write_text(PASSWORD)
        options = ("--username=app", "--pwfile=password", "--auth=scram-sha-256", "--no-sync")
        making = self.launch(find("initdb"), "data", "--encoding=UTF8", *options)
        assert making.wait() == 0, (self.folder / "log").read_text()

    def run(self):
        where = ("-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "")
        return self.launch(find("initdb").with_name("postgres"), *where, f"--fsync={self.fsync}")


class Pooler(Server):
    """Fewer connections to the server than a store has to it, handed round each transaction."""

    def __init__(self, postgres):
        super().__init__()
        self.postgres = postgres

    def run(self):
        (self.folder / "users").write_text(f'"app" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 3\nserver_round_robin = 1\nserver_reset_query_always = 1\n"
        )
        return self.launch(find("pgbouncer"), "pgbouncer.ini")


class Temporal(Server):
    stop_signal = signal.SIGKILL

    def prepare(self):
        self.address = f"127.0.0.1:{self.port}"

    def run(self):
        command = ("server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", self.port)
        # Its own workers in each namespace serve schedules and batches, which nothing here uses.
        command += ("--dynamic-config-value", "worker.perNamespaceWorkerCount=0")
        return self.launch(find("temporal"), *command, TEMPORAL_VERSION_CHECK_DISABLED="1")

    def new_namespace(self):
        name, day = f"test-{secrets.token_hex(4)}", {"seconds": 86_400}
        request = RegisterNamespaceRequest(namespace=name, workflow_execution_retention_period=day)

        async def register():
            await (await Client.connect(self.address)).workflow_service.register_namespace(request)

        with ThreadPoolExecutor() as thread:  # The test's own event loop is left alone.
            thread.submit(asyncio.run, register()).result()
        return name

    def is_ready(self):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
        command = ("workflow", "list", "--address", self.address)
        return self.launch(find("temporal"), *command).wait() == 0


def sql(dsn, statement, *values):
    with psycopg.connect(dsn, autocommit=True) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None
