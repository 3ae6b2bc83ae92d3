"""A real PostgreSQL server on loopback, in a temporary folder, which asks for a password."""

import glob
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.deploy.support import free_port, unavailable

PASSWORD = "dummy-password-8c1f"


@contextmanager
def postgres_server():
    """Yield the URL of its database, without the password."""
    programs = [*glob.glob("/usr/lib/postgresql/*/bin/initdb"), shutil.which("initdb")]
    if not programs[0]:
        unavailable("needs PostgreSQL: run scripts/install-system-packages.sh")
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()  # it refuses to be root
    with tempfile.TemporaryDirectory(prefix="simnet-postgres-") as folder:

        def run(program, *words):
            command = [Path(programs[0]).with_name(program), "-D", "data", *words]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        run("initdb", "-N", "-Utester", "-EUTF8", "-Ascram-sha-256", "--pwfile=password")
        run("pg_ctl", "start", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"postgresql://tester@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def execute(location, *statements):
    """Run statements by each database's usual driver, and return the last one's rows."""
    if str(location).startswith("postgresql://"):
        from adbc_driver_postgresql.dbapi import connect

        connection = connect(location, autocommit=True)
    elif str(location).endswith(".duckdb"):
        import duckdb

        connection = duckdb.connect(location)
    else:
        import sqlite3

        connection = sqlite3.connect(location, isolation_level=None)
    cursor = connection.cursor()
    try:
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetchall() if statement.startswith("select") else None
    finally:
        cursor.close()
        connection.close()
