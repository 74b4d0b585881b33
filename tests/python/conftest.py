import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
HERE = Path(__file__).parent

settings.register_profile("usual", max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("usual")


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
