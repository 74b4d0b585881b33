"""Azurite as an Azure server on loopback. As a program, it runs a command with the server's settings."""

import base64
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pyarrow.fs import AzureFileSystem
from s3_server import free_ports, run_command

MISSING = "the tests on Azure need npm, to install Azurite"
ACCOUNT, CONTAINER, KEY = "account", "container", base64.b64encode(b"dummy-secret-key").decode()
HOME = Path(__file__).resolve().parents[2] / ".oracles/azurite"
PROGRAM = HOME / "node_modules/.bin/azurite-blob"


def install():
    """Whether it is there."""
    if not PROGRAM.exists() and shutil.which("npm"):
        subprocess.run(["npm", "install", "--silent", "--prefix", HOME, "azurite@3"], check=True)
    return PROGRAM.exists()


def settings(port):
    return {
        "AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{port}/{ACCOUNT}",
        "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
        "AZURE_STORAGE_ACCOUNT_KEY": KEY,
        "AZURE_ALLOW_HTTP": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


@contextlib.contextmanager
def running():
    """Gives the port of a server that has an empty container."""
    (port,) = free_ports(1)
    command = [PROGRAM, "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    variables = {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with tempfile.TemporaryDirectory() as folder:
        server = subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL)
        try:
            _make_container(server, port)
            yield port
        finally:
            server.kill()
            server.wait()


def _make_container(server, port):
    deadline, address = time.monotonic() + 120, f"127.0.0.1:{port}"
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError):
            socket.create_connection(("127.0.0.1", port)).close()
            places = {"blob_storage_authority": address, "dfs_storage_authority": address}
            schemes = {"blob_storage_scheme": "http", "dfs_storage_scheme": "http"}
            return AzureFileSystem(ACCOUNT, account_key=KEY, **places, **schemes).create_dir(CONTAINER)
        time.sleep(0.2)
    raise RuntimeError("Azurite has not started")


if __name__ == "__main__":
    if not install():
        print(f"SKIPPED: {MISSING}.")
        sys.exit()
    with running() as port:
        sys.exit(run_command(settings(port), f"az://{CONTAINER}"))
