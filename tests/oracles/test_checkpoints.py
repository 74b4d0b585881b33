"""The README's example, really interrupted, and its steps as other programs see them."""

import json
import subprocess
import zlib

import jaxns_serialiser
from conftest import BUILD


def test_the_example_ends_with_the_same_bits_after_a_kill(tmp_path):
    command = [BUILD / "examples/resume", tmp_path, "12"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as first:
        assert any(line.startswith("step    3") for line in first.stdout)
        first.kill()
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[1].startswith("resumed from step") and lines[-1] == "the two runs are bit-identical"


def test_jaxns_opens_a_step_and_zlib_agrees_with_its_manifest(exchange, tmp_path):
    exchange("step", tmp_path)
    step = tmp_path / "step-00000007"
    assert jaxns_serialiser.load(step / "tree.json").weights[2, 1] == 902
    text = (step / "manifest.json").read_bytes()
    manifest = json.loads(text)
    assert manifest["crc32"] == f"{zlib.crc32(text[:-12]):08x}"
    assert manifest["tree"]["crc32"] == f"{zlib.crc32((step / 'tree.json').read_bytes()):08x}"
