import os
import signal
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import azure_server
import pytest
import s3_server
from faulty_proxy import Proxy
from hypothesis import HealthCheck, settings

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
# A shell starts a background job with SIGINT ignored, and the tests' programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
IS_FULL = "TREEPACK_TEST_FULL" in os.environ
HERE = Path(__file__).parent

settings.register_profile(
    "usual",
    max_examples=300 if IS_FULL else 100,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("usual")


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not IS_FULL:
        pytest.skip("a long check, for tests/run --full")


@pytest.fixture
def python(tmp_path):
    """Runs a program in a new process, in the test's folder, and gives what it printed."""

    def run(program, *arguments, path=(), status=0, **variables):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*path, HERE])), **variables},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture(scope="session")
def s3_port():
    if s3_server.WEED is None:
        pytest.skip(s3_server.MISSING)
    with s3_server.running() as port:
        yield port


@pytest.fixture
def bucket(s3_port, monkeypatch):
    """The URL of an empty folder on the S3 server."""
    for name in [name for name in os.environ if name.startswith(s3_server.CLOUD_PREFIXES)]:
        monkeypatch.delenv(name)
    for name, value in s3_server.settings(s3_port).items():
        monkeypatch.setenv(name, value)
    return f"s3://{s3_server.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def proxy(bucket, s3_port, monkeypatch):
    """Stands between treepack and the bucket."""
    with Proxy(s3_port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        yield proxy


@pytest.fixture(scope="session")
def azure_port():
    if not azure_server.install():
        pytest.skip(azure_server.MISSING)
    with azure_server.running() as port:
        yield port


@pytest.fixture(params=["s3", "gs", pytest.param("az", marks=pytest.mark.long)])
def store(request, bucket, s3_port, monkeypatch):
    """The URL of an empty folder for each of the clients, and a proxy that stands before it."""
    name, settings = {
        "s3": (s3_server.BUCKET, s3_server.settings),
        "gs": (s3_server.OPEN_BUCKET, s3_server.gcs_settings),
        "az": (azure_server.CONTAINER, azure_server.settings),
    }[request.param]
    with Proxy(request.getfixturevalue("azure_port") if request.param == "az" else s3_port) as proxy:
        for variable, value in settings(proxy.server_port).items():
            monkeypatch.setenv(variable, value)
        yield f"{request.param}://{name}/{uuid.uuid4().hex}", proxy


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    return str(tmp_path / "place") if request.param == "disk" else request.getfixturevalue("bucket")
