import re
import subprocess
import sys
from pathlib import Path

import pytest
import treepack

HERE = Path(__file__).parent


def kill_and_compare(folder, example, ranks, *arguments):
    command = [
        sys.executable,
        HERE / "killing.py",
        HERE.parents[1] / "examples/python" / example,
        str(ranks),
        *arguments,
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=500, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    one, other = (max((folder / run).glob("step*")) for run in ("unbroken", "killed"))
    assert one.name == other.name
    for rank in range(ranks):
        options = {"rank": rank} if ranks > 1 else {}
        if one.suffix == ".ckpt":
            options = {"select": ["/state_dict", "/optimizer_states", "/lr_schedulers"]}
        elif "torch" in example or "lora" in example:
            # Nothing has seeded Python's and NumPy's generators, and the rest of a loader's state is its own affair.
            names = treepack.open(one, **options).keys() - {"data", "__treepack__"}
            options["select"] = [*(f"/{name}" for name in names), "/__treepack__/generators/torch"]
        assert treepack.dumps(treepack.open(one, **options)) == treepack.dumps(
            treepack.open(other, **options)
        )
    return done.stdout


@pytest.mark.filterwarnings("ignore::treepack.StandInWarning")
@pytest.mark.parametrize(
    "run",
    [
        "torch_loop.py 1",
        "torch_loop.py 3 ddp",
        "torch_loop.py 2 fsdp",
        pytest.param("lightning_loop.py 1", marks=pytest.mark.long),
        pytest.param("nnx_loop.py 1", marks=pytest.mark.long),
        pytest.param("equinox_loop.py 1", marks=pytest.mark.long),
    ],
)
def test_an_example_that_is_killed_ends_with_the_same_bits(run, tmp_path):
    example, ranks, *arguments = run.split()
    if example.startswith(("torch", "lightning")):
        pytest.importorskip("torchdata")
    kill_and_compare(tmp_path, example, int(ranks), *arguments)


@pytest.mark.long
def test_lora_resumes_and_soon_writes_only_its_adapters(tmp_path):
    pytest.importorskip("peft")
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("distilbert/distilgpt2", "config.json")
    except OSError as cause:
        pytest.skip(f"distilgpt2 cannot be downloaded: {cause}")
    printed = kill_and_compare(tmp_path, "lora.py", 1)
    shares = [int(part) / int(whole) for part, whole in re.findall(r"wrote (\d+) of (\d+)", printed)]
    assert shares[0] == 1 and max(shares[4:]) < 0.01
