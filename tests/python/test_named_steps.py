import numpy as np
import pytest
import treepack
from foreign import command


def save_run(folder):
    with treepack.CheckpointManager(folder) as manager:
        for step, loss in enumerate([3.0, 1.0, 2.0, 5.0, 4.0]):
            manager.save(
                step, {"step": step, "w": np.full(2, np.nan if step == 4 else 0)}, {"val/loss": loss}
            )


def test_a_path_names_the_latest_or_the_best_step(place):
    save_run(place)
    for name, step in {"latest": 4, "healthy": 3, "lowest:val/loss": 1, "highest:val/loss": 3}.items():
        assert treepack.load(f"{place}/@{name}")["step"] == step
    status, printed = command("diff", f"{place}/@latest", f"{place}/step-00000004")
    assert status == 0 and f"this is {place}/step-00000004" in printed
    assert command("verify", f"{place}/@lowest:val/loss")[0] == 0
    for name, words in {"lowest:other": "no step has a value", "best": "as in @lowest:loss"}.items():
        with pytest.raises(treepack.Error, match=words):
            treepack.load(f"{place}/@{name}")


def test_a_damaged_step_is_not_passed_over_and_a_file_of_that_name_wins(tmp_path):
    save_run(tmp_path)
    (tmp_path / "step-00000004/manifest.json").write_text("{")
    for name in ("latest", "lowest:val/loss"):
        with pytest.raises(treepack.Error, match="step-00000004"):
            treepack.load(tmp_path / f"@{name}")
    (tmp_path / "@latest").write_text("7")
    assert treepack.load(tmp_path / "@latest") == 7
