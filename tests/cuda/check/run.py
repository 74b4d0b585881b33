"""Checks treepack on this machine's GPU, in under 8 minutes: python3 run.py [--rehearse] [--out FOLDER] [STEP...]

Each step has its own process, timeout and log. FOLDER gets all the logs in one file, and the summary.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
# With the unpacking, it ends within 8 minutes.
ALL_SECONDS = 460
TAIL = 900


def steps(is_rehearsal):
    """Each one's name, seconds, command and the modules that it needs. The most telling come first."""

    def python(name, seconds, *needs):
        return name, seconds, [sys.executable, "-c", f"import {name}; {name}.main()"], needs

    card = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    exchange = [
        sys.executable,
        HERE / "python/exchange.py",
        HERE / "exchange",
        "cpu" if is_rehearsal else "gpu",
    ]
    return [
        ("card", 10, ["echo", "no GPU: a rehearsal, whose times mean nothing"] if is_rehearsal else card, ()),
        python("torch_arrays", 60, "torch"),
        python("torch_ordering", 40, "torch"),
        python("torch_training", 100, "torch"),
        python("jax_arrays", 70, "jax"),
        ("suite", 90, [HERE / "suite", "--skip", "stand_in", "--nocapture"], ()),
        python("torch_huge", 50, "torch"),
        python("stub_driver", 30, "torch"),
        python("cupy_arrays", 40, *([] if is_rehearsal else ["cupy"])),
        ("exchange", 30, exchange, ("jax",)),
        ("example", 30, [HERE / "resume", "checkpoints", "40"], ()),
        ("candle", 30, [HERE / "candle"], ()),
        python("torch_speed", 220, "torch", "safetensors"),
        python("jax_speed", 120, "jax", "orbax"),
    ]


def environment(name, is_rehearsal, scratch):
    path = [HERE, HERE / "python"]
    settings = {
        "TMPDIR": scratch,
        "PYTHONUNBUFFERED": "1",
        "TREEPACK_TEST_GPU": "1",
        "TREEPACK_STAND_IN": str(HERE / "stand_in/libcuda.so"),
        # JAX would otherwise take most of the GPU's memory for itself.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    if is_rehearsal:
        settings |= {
            "TREEPACK_TEST_REHEARSAL": "1",
            "LD_LIBRARY_PATH": str(HERE / "stand_in"),
            "JAX_PLATFORMS": "cpu",
        }
    if is_rehearsal or name == "stub_driver":
        path.append(HERE / "stand_in")
    return os.environ | settings | {"PYTHONPATH": os.pathsep.join(map(str, path))}


def run(name, command, seconds, is_rehearsal):
    """Gives the outcome and the log."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                command,
                cwd=scratch,
                env=environment(name, is_rehearsal, scratch),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            return "FAILED", str(error)
        try:
            outcome = "passed" if process.wait(seconds) == 0 else f"FAILED with status {process.returncode}"
        except subprocess.TimeoutExpired:
            outcome = "FAILED by its timeout"
        # Its children too, which would keep their memory on the GPU.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        log.seek(0)
        return outcome, log.read()


def why_skipped(name, needs, is_rehearsal):
    if name == "candle" and (is_rehearsal or not (HERE / "candle").exists()):
        return "it needs a GPU, and an archive that was built with a CUDA toolkit"
    missing = [module for module in needs if importlib.util.find_spec(module) is None]
    return f"{missing[0]} is not installed" if missing else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="use the stand-in driver, and small arrays")
    parser.add_argument("--out", type=Path, default=Path("gpu-check-logs"))
    parser.add_argument("only", nargs="*", metavar="STEP", help="runs only these, with all the time there is")
    options = parser.parse_args()
    every = steps(options.rehearse)
    if unknown := set(options.only) - {name for name, *_ in every}:
        parser.error(f"there is no step {min(unknown)}; there are {', '.join(name for name, *_ in every)}")
    options.out.mkdir(parents=True, exist_ok=True)
    deadline, summary, logs, outcomes = time.monotonic() + ALL_SECONDS, [], [], []
    for name, seconds, command, needs in every:
        if options.only and name not in options.only:
            continue
        start = time.monotonic()
        if reason := why_skipped(name, needs, options.rehearse):
            outcome, log = f"SKIPPED: {reason}", ""
        elif deadline - start < 5:
            outcome, log = "NOT RUN: no time was left; run it by its name", ""
        else:
            outcome, log = run(
                name,
                command,
                min(ALL_SECONDS if options.only else seconds, deadline - start),
                options.rehearse,
            )
        line = f"{name} ({time.monotonic() - start:.0f} s): {outcome}"
        print(line + (f"\n{log[-TAIL:]}" if outcome.startswith("FAILED") else ""), flush=True)
        shown = [
            each
            for each in log.splitlines()
            if name == "card" or each.startswith(("= ", "SKIPPED", "FAILED: "))
        ]
        summary += [line, *(f"    {each.removeprefix('= ')}" for each in dict.fromkeys(shown))]
        logs.append(f"## {line}\n\n{log}")
        outcomes.append(outcome)
        # After each step, so that they are there even if the machine ends the run.
        (options.out / "logs.txt").write_text("\n".join(logs))
        (options.out / "summary.txt").write_text("\n".join(summary) + "\n")
    bad = sum(outcome.startswith(("FAILED", "NOT RUN")) for outcome in outcomes)
    passed = outcomes.count("passed")
    print(
        "\n## Summary",
        *summary,
        f"{passed} passed, {bad} failed or not run, {len(outcomes) - passed - bad} skipped",
        sep="\n",
    )
    # A machine with no framework must not pass on the Rust steps alone.
    return int(
        bad > 0 or (not options.only and any(why_skipped("", [module], False) for module in ("torch", "jax")))
    )


if __name__ == "__main__":
    sys.exit(main())
