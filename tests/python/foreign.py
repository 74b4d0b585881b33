"""What must work for any other tool's checkpoint."""

import http.client
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import quote

import numpy as np
import s3_server
import treepack
from exact import assert_same


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "treepack", *arguments], capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


def at(tree, path):
    for key in path.split("/")[1:]:
        tree = tree[int(key) if isinstance(tree, list | tuple) else key]
    return tree


def assert_works_everywhere(path, expected, matrix):
    """`expected` is what the tool's own reader gives, and `matrix` the path of a 2-d array in it."""
    wanted, scratch = at(expected, matrix), Path(path).parent
    assert_same(treepack.load(path), expected)
    assert_same(treepack.load(path, root=matrix), wanted)
    assert_same(at(treepack.load(path, select=matrix), matrix), wanted)
    lazy = at(treepack.open(path), matrix)
    assert type(lazy) is treepack.LazyArray
    assert np.asarray(lazy[1:, 1:3]).tolist() == wanted[1:, 1:3].tolist()
    started, report = treepack.warm_start(
        path, {"new": wanted * 0}, rename={matrix: "/new"}, select="/new", allow_unexpected=True
    )
    assert_same((started, report.restored), ({"new": wanted}, ["/new"]))

    status, printed = command("verify", path)
    assert status == 0 and ": ok, " in printed, printed
    assert command("convert", path, scratch / "converted.safetensors")[0] == 0
    assert_same(treepack.load(scratch / "converted.safetensors"), expected)


def upload(path, port):
    """Copies a file or a folder to the S3 server, and returns its URL."""
    folder = f"{s3_server.OPEN_BUCKET}/{uuid.uuid4().hex}"
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        server = http.client.HTTPConnection("127.0.0.1", port)
        server.request("PUT", quote(f"/{folder}/{file.relative_to(path.parent)}"), file.read_bytes())
        assert server.getresponse().status == 200
        server.close()
    return f"s3://{folder}/{path.name}"
