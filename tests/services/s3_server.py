"""SeaweedFS as an S3 server on loopback. As a program, it runs a command with the server's settings."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pyarrow.fs import S3FileSystem

WEED = shutil.which("weed", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
MISSING = "the tests on S3 need SeaweedFS's `weed`, which tests/oracles/setup installs if there is micromamba"
# Anyone may use the second.
BUCKET, OPEN_BUCKET = "bucket", "open"
KEY, SECRET = "dummy-key-id", "dummy-secret-key"
CLOUD_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def settings(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def gcs_settings(port):
    """For `OPEN_BUCKET`. GCS's XML API is near enough to S3's for plain reads and writes, but not for conditional ones."""
    return {
        "GOOGLE_BASE_URL": f"http://127.0.0.1:{port}",
        "GOOGLE_ALLOW_HTTP": "true",
        "GOOGLE_BEARER_TOKEN": "dummy-token",
        "GOOGLE_SKIP_SIGNATURE": "true",
    }


def client(port):
    """One that is not ours."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    return S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region="us-east-1",
        endpoint_override=f"127.0.0.1:{port}",
        scheme="http",
        allow_bucket_creation=True,
    )


@contextlib.contextmanager
def running():
    """Gives the port of a server that has an empty bucket."""
    services = [
        f"{service}.port{kind}" for service in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
    ]
    ports = free_ports(len(services))
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    anyone = {
        "name": "anonymous",
        "actions": [f"{action}:{OPEN_BUCKET}" for action in ("Read", "Write", "List")],
    }
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity, anyone]}))
        options = {
            **dict(zip(services, ports, strict=True)),
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": folder,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
            "filer.localSocket": f"{folder}/filer.sock",
            "s3": "true",
            "s3.config": f"{folder}/s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": f"{folder}/s3.sock",
        }
        command = [WEED, "server", *(f"-{name}={value}" for name, value in options.items())]
        server = subprocess.Popen(command, cwd=folder, env={"HOME": folder}, stdout=log, stderr=log)
        try:
            _make_bucket(server, ports[0], log)
            yield ports[0]
        finally:
            server.kill()
            server.wait()


def _make_bucket(server, port, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            socket.create_connection(("127.0.0.1", port)).close()
            client(port).create_dir(BUCKET)
            client(port).create_dir(OPEN_BUCKET)
            with client(port).open_output_stream(f"{BUCKET}/ready") as stream:
                stream.write(bytes(100_000))
            return
        time.sleep(0.2)
    raise RuntimeError(f"the S3 server has not started:\n{Path(log.name).read_text()[-3000:]}")


def run_command(variables, url):
    others = {name: value for name, value in os.environ.items() if not name.startswith(CLOUD_PREFIXES)}
    return subprocess.call(sys.argv[1:], env=others | variables | {"TREEPACK_TEST_BUCKET": url})


if __name__ == "__main__":
    if WEED is None:
        print(f"SKIPPED: {MISSING}.")
        sys.exit()
    with running() as port:
        sys.exit(run_command(settings(port), f"s3://{BUCKET}"))
