import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def examples(page, language="python"):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/scale.md",
        "docs/checkpoints.md",
        "docs/training.md",
        "docs/other-tools.md",
    ],
)
def test_the_examples_run(python, page):
    assert "import treepack" in examples(page)
    if "import torch" in examples(page):
        pytest.importorskip("torch")
    if "import lightning" in examples(page):
        pytest.importorskip("lightning")
    python(examples(page), PYTHONWARNINGS="error::UserWarning,ignore:'set_vital',ignore:Starting from v1.9")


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
