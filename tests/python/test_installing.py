"""Each way to install, into an environment that has nothing else, outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from test_docs import PAGES, ROOT, examples, program_of

pytestmark = pytest.mark.long
RUST_GUIDE = "docs/guides/rust.md"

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


def from_git(folder):
    return f'git = "{git_url(folder).removeprefix("git+")}"', ""


def from_packages(folder):
    """The archives that would be published, unpacked."""
    names = [
        f"treepack-{crate.name}"
        for crate in (ROOT / "crates").iterdir()
        if crate.name not in ("treepack", "python")
    ]
    packages = [f"--package={name}" for name in ("treepack", *names)]
    run("cargo", "package", "--allow-dirty", "--no-verify", "--target-dir", folder, *packages, cwd=ROOT)
    for archive in folder.glob("package/*.crate"):
        shutil.unpack_archive(archive, folder, "gztar")
    paths = {crate.name.rpartition("-")[0]: crate for crate in folder.glob("treepack-*")}
    assert all((crate / "LICENSE-MIT").is_file() for crate in paths.values())
    return 'version = "*"', "[patch.crates-io]\n" + "".join(
        f'{name}.path = "{path}"\n' for name, path in paths.items()
    )


@pytest.mark.parametrize("source", [from_git, from_packages])
def test_a_new_crate_runs_the_readme_and_the_guide(source, tmp_path):
    (dependency, patches), crate = source(tmp_path), tmp_path / "newcomer"
    run("cargo", "new", "--vcs", "none", "newcomer", cwd=tmp_path)
    shutil.copy(ROOT / "Cargo.lock", crate)
    with (crate / "Cargo.toml").open("a") as manifest:
        manifest.write(
            examples(RUST_GUIDE, "toml").replace('git = "URL"', dependency).removeprefix("[dependencies]")
        )
        manifest.write(f"[profile.dev]\ndebug = false\n{patches}")
    for page in ("README.md", RUST_GUIDE):
        (crate / "src/main.rs").write_text(examples(page, "rust,no_run"))
        # The second run resumes.
        for _ in range(2):
            run("cargo", "run", cwd=crate)
        assert sorted(step.name for step in crate.glob("run/step-*")) == ["step-00000050", "step-00000100"]
        shutil.rmtree(crate / "run")

    (crate / "src/main.rs").write_text(examples(RUST_GUIDE, "rust,no_run").replace("Vec<f32>", "Vec<usize>"))
    with pytest.raises(AssertionError, match="treepack cannot save a field of the type `Vec<usize>`"):
        run("cargo", "check", cwd=crate)


@pytest.mark.parametrize("source", [wheel, source_distribution, git_url])
def test_it_runs_with_numpy_alone_and_has_the_command(source, tmp_path):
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
    run(python, "-c", program_of("docs/guides/recover.md"), cwd=tmp_path)
    assert "/weights" in run(tmp_path / "env/bin/treepack", "inspect", "run/@latest", cwd=tmp_path)


def test_every_guide_runs_from_a_wheel(tmp_path, monkeypatch):
    zipfile.ZipFile(wheel(tmp_path)).extractall(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    for number, page in enumerate(PAGES):
        (folder := tmp_path / str(number)).mkdir()
        program = program_of(page) + "\nprint(treepack.__file__)"
        assert str(tmp_path / "site") in run(sys.executable, "-c", program, cwd=folder)
