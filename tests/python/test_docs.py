import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def examples(page, language="python"):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/scale.md", "docs/checkpoints.md", "docs/training.md"]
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
