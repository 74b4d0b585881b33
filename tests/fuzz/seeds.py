"""Write each target's first inputs, from the fixtures: seeds.py FOLDER"""

import itertools
import json
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
DTYPES = [
    ">M8[25s]",
    "u1,(2,)>f2",
    "[(('title', 'a\\xe9'), '<U2', (2, 3)), ('', '|V4'), (u'b', [('c', 'bfloat16')])]",
    "{'names': ['a', 'b'], 'formats': ['i2', ('f4', 2)], 'offsets': [8, 0], 'itemsize': 12L, 'aligned': True}",
]
INDEX = {
    "metadata": {"c": "a"},
    "weight_map": {"a": "1.safetensors", "b": "1.safetensors", "params/w": "2.msgpack"},
}
OLD_ARRAY = '{"type": "__ndarray__", "__dtype__": "%s", "__data__": [[%s], [%s]]}'


def files(*patterns: str) -> list[Path]:
    return sorted(file for pattern in patterns for file in FIXTURES.rglob(pattern))


def members(suffix: str) -> Iterator[bytes]:
    for archive in (zipfile.ZipFile(file) for file in files("*.npz", "tensors.pt", "training.pt")):
        yield from (archive.read(name) for name in archive.namelist() if name.endswith(suffix))


def step(manifest: Path) -> bytes:
    text, sizes = manifest.read_text().rsplit('\n  "crc32"', 1)[0], itertools.count()
    text = re.sub(r'"bytes": \d+', lambda _: f'"bytes": @{next(sizes)}', text)
    listed = (manifest.parent / name for name in re.findall(r'"file": "(.*?)"', text))
    return b"\0".join([text.encode(), *(file.read_bytes() for file in listed)])


def archive(folder: Path) -> bytes:
    inside = sorted(filter(Path.is_file, folder.rglob("*")))
    return b"\n--\n".join(f"{file.relative_to(folder)}\n".encode() + file.read_bytes() for file in inside)


def header_and_data(file: bytes) -> bytes:
    end = 8 + int.from_bytes(file[:8], "little")
    return file[8:end] + b"\0" + file[end:]


def main(folder: str) -> None:
    def read(*patterns: str) -> list[bytes]:
        return [file.read_bytes() for file in files(*patterns)]

    arrays = [*read("*.npy"), *members(".npy")]
    nodes = [node for text in read("tree.json", "jaxns.json") for node in json.loads(text).values()]
    old_arrays = [OLD_ARRAY % parts for parts in [("float16", 1.5, "NaN"), ("<U2", '"a"', '"é"')]]
    seeds = {
        "json": [*read("*.json"), *(text.encode() for text in [*map(json.dumps, nodes), *old_arrays])],
        "dtype": [text.encode() for text in DTYPES],
        "npy_header": [array[10:].split(b"\n")[0] for array in arrays],
        "npy": arrays,
        "npz": read("*.npz", "*.pt"),
        "safetensors": map(header_and_data, read("*.safetensors")),
        "pickle": [*read("*.pkl", "before_1_6.pt"), *members(".pkl")],
        "step_arrays": (header_and_data(file.removeprefix(b"TPLANES1")) for file in read("arrays-*")),
        "dcp": [b"\0" + metadata for metadata in read(".metadata")]
        + [b"\1" + shard for shard in read("__1_0.distcp")],
        "model_index": [json.dumps(INDEX).encode()],
        "other_tools": read("*.msgpack", "*.bpk", "*.eqx", "other_tools/jaxns.*"),
        "orbax": [archive(file.parent) for file in files("_METADATA")],
        "ocdbt": [b"".join(read("deep/manifest.ocdbt") + read("deep/d/*"))],
        "step_index": read("index-*.json"),
        "step": map(step, files("manifest.json")),
    }
    for target, inputs in seeds.items():
        Path(folder, target).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(inputs):
            Path(folder, target, f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
