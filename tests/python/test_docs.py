import re
import shlex
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def examples(page, language="python"):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


PAGES = [
    "README.md",
    "docs/python.md",
    *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/guides/*.md")),
]
PAGES.remove("docs/guides/rust.md")
WARNINGS = "error::UserWarning,ignore:'set_vital',ignore:Starting from v1.9"


def program_of(page):
    """Its Python and its `treepack` commands, in order."""
    lines = ["import subprocess, sys"]
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        commands = [shlex.split(line) for line in block.splitlines() if line.startswith("treepack ")]
        lines += (
            [block]
            if language == "python"
            else [f"subprocess.run([sys.executable, '-m', *{words}], check=True)" for words in commands]
        )
    for library in {"torch", "lightning"}.intersection(re.findall(r"import (\w+)", text := "\n".join(lines))):
        pytest.importorskip(library)
    assert "import treepack" in text
    return text


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(python, page):
    python(program_of(page), PYTHONWARNINGS=WARNINGS)


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(file):
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\(((?!http)[^) ]+)\)", page.read_text())
        ):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page}: {path}#{anchor}"


def test_the_stubs_describe_the_engine(python):
    python(
        "import runpy; runpy.run_module('mypy.stubtest', run_name='__main__')",
        "treepack._engine",
        "--mypy-config-file",
        ROOT / "mypy.ini",
    )


@pytest.mark.long
def test_a_load_has_the_type_of_its_like(python, tmp_path):
    (tmp_path / "typed.py").write_text(
        textwrap.dedent("""
            from typing import Any, assert_type
            import treepack

            like, reader = {"a": 1.0}, treepack.CheckpointReader("run")
            assert_type(treepack.load("a.json"), Any)
            assert_type(treepack.load("a.json", like=like), dict[str, float])
            assert_type(treepack.warm_start("a.json", like)[0], dict[str, float])
            for restored in (reader.restore(like=like), reader.restore(5, like), reader.restore(into=like, healthy=True)):
                assert_type(restored, treepack.Restored[dict[str, float]] | None)
        """)
    )
    python(
        "import runpy; runpy.run_module('mypy', run_name='__main__')",
        "typed.py",
        "--config-file",
        ROOT / "mypy.ini",
    )
