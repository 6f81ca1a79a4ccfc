"""Prints the milliseconds and megabytes that an engine needs for its first result, beyond `import numpy`.

python -m benchmarks.startup ENGINE MODEL SAMPLE.npz
"""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.engines import ENGINES


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(engine: str, model: str, sample: str) -> None:
    feed = dict(np.load(sample))
    before, start = peak_megabytes(), time.perf_counter()
    ENGINES[engine].load(Path(model), 1)(feed)
    print(json.dumps({"milliseconds": 1e3 * (time.perf_counter() - start), "megabytes": peak_megabytes() - before}))


if __name__ == "__main__":
    main(*sys.argv[1:])
