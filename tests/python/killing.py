"""Runs an example unbroken, and then again with kills at random moments: killing.py EXAMPLE RANKS [ARGUMENT...]

The runs are forked, since importing a framework takes longer than all that they do.
"""

import ast
import os
import random
import runpy
import signal
import socket
import sys
import time
import traceback
from pathlib import Path

example, ranks, arguments = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
imports = [
    node for node in ast.parse(example.read_text()).body if isinstance(node, ast.Import | ast.ImportFrom)
]
exec(compile(ast.Module(imports, []), example, "exec"))  # noqa: S102
if "torch" in sys.modules:
    __import__("torch._dynamo")
    sys.modules["torch"].set_num_threads(1)
moments = random.Random(os.environ.get("PROPTEST_RNG_SEED", "1"))


def run(folder, lines=None):
    """Kills it some time after that many lines. Gives the lines, and how each rank ended."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        (reader, writer), port, children = os.pipe(), probe.getsockname()[1], []
    for rank in range(ranks):
        if child := os.fork():
            children.append(child)
            continue
        os.dup2(writer, 1)
        job = {"RANK": rank, "WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        os.environ.update(
            {name: str(value) for name, value in job.items() if ranks > 1}, GLOO_SOCKET_IFNAME="lo"
        )
        sys.argv = [str(example), folder, *arguments]
        try:
            runpy.run_path(str(example), run_name="__main__")
        except BaseException:  # noqa: BLE001
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(writer)
    with open(reader) as output:
        printed = [output.readline() for _ in range(lines or 0)]
        if lines:
            time.sleep(moments.random() / 100)
            for child in children:
                os.kill(child, signal.SIGKILL)
        printed += output.readlines()
    return printed, [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]


def losses(lines):
    return [line.strip().split(",")[0] for line in lines if line.endswith("\n")]


unbroken, statuses = run("unbroken")
assert statuses == [0] * ranks, statuses
expected, firsts = losses(unbroken), set()
for lines in [moments.randint(len(expected) // 6, len(expected) // 4) for _ in range(3)] + [None]:
    printed, statuses = run("killed", lines)
    assert set(statuses) <= {0, -signal.SIGKILL if lines else 0}, statuses
    if found := losses(printed):
        firsts.add(first := expected.index(found[0]))
        assert found == expected[first:][: len(found)]
assert len(firsts) > 2, f"too few runs have resumed: {firsts}"
print(*unbroken, sep="")
