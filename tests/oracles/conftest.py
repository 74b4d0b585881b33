import os
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target")) / "debug"


def runner(program):
    def run(*arguments, text=None):
        done = subprocess.run(
            [BUILD / program, *arguments], input=text, capture_output=True, encoding="utf-8", check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def treepack():
    return runner("treepack")


@pytest.fixture
def exchange():
    return runner("examples/exchange")


@pytest.fixture
def numpy_layouts():
    return runner("examples/numpy_layouts")
