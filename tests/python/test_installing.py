"""Each way to install, into an environment that has nothing else, outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from test_docs import ROOT, examples

pytestmark = pytest.mark.long

# Unoptimised and in the checkout's build folder, so that the dependencies are not compiled again.
BUILDING = {
    "MATURIN_PEP517_ARGS": "--profile dev",
    "CARGO_TARGET_DIR": os.environ.get("CARGO_TARGET_DIR", str(ROOT / "target")),
}


def run(*command, cwd):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | BUILDING, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "maturin", "build", "--locked", "--profile", "dev", "--out", folder, cwd=ROOT)
    (built,) = folder.glob("*-cp311-abi3-*.whl")
    assert {"treepack/py.typed", "treepack/_engine.pyi"} <= set(zipfile.ZipFile(built).namelist())
    return built


def source_distribution(folder):
    run(sys.executable, "-m", "maturin", "sdist", "--out", folder, cwd=ROOT)
    return next(folder.glob("*.tar.gz"))


def git_url(folder):
    """Of the working tree, which may have changes that are not committed."""
    ignored = shutil.ignore_patterns(".git", ".oracles", "target", ".*_cache")
    repository = shutil.copytree(ROOT, folder / "repository", ignore=ignored)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test", "commit", "-m", "Test"],
    ):
        run("git", *command, cwd=repository)
    return f"git+{repository.as_uri()}"


def test_a_new_crate_with_a_git_dependency_runs_the_readme(tmp_path):
    url = git_url(tmp_path).removeprefix("git+")
    run("cargo", "new", "--vcs", "none", "newcomer", cwd=tmp_path)
    crate = tmp_path / "newcomer"
    shutil.copy(ROOT / "Cargo.lock", crate)
    with (crate / "Cargo.toml").open("a") as manifest:
        manifest.write(examples("README.md", "toml").replace("URL", url).removeprefix("[dependencies]"))
        manifest.write("[profile.dev]\ndebug = false\n")
    (crate / "src/main.rs").write_text(examples("README.md", "rust,no_run"))
    assert run("cargo", "run", cwd=crate) == "step 1: float32[2, 2]\n"


@pytest.mark.parametrize("source", [wheel, source_distribution, git_url])
def test_it_runs_the_readme_and_the_command(source, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python = tmp_path / "env/bin/python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-compile",
        source(tmp_path),
        cwd=tmp_path,
    )
    run(python, "-c", examples("README.md"), cwd=tmp_path)
    assert "/weights" in run(tmp_path / "env/bin/treepack", "inspect", "state.json", cwd=tmp_path)
