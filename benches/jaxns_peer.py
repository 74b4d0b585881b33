"""Time jaxns on the arrays of a safetensors file: jaxns_peer.py WEIGHTS OUTPUT

Prints the median seconds to save and to load, as a JSON list, and leaves jaxns's file at OUTPUT.
"""

import json
import os
import statistics
import sys
from pathlib import Path

import jaxns_serialiser
from safetensors.numpy import load_file
from timing import seconds

ROUNDS = 3


def main() -> None:
    weights, output = load_file(sys.argv[1]), Path(sys.argv[2])
    saves = []
    for _ in range(ROUNDS):
        output.unlink(missing_ok=True)
        saves.append(seconds(lambda: jaxns_serialiser.save(weights, output)))
    with output.open("rb") as file:
        os.fsync(file.fileno())
    loads = [seconds(lambda: jaxns_serialiser.load(output)) for _ in range(ROUNDS)]
    print(json.dumps([statistics.median(saves), statistics.median(loads)]))


if __name__ == "__main__":
    main()
