"""Times one tool on some cases, in this process, and prints a line of JSON for each.

python benchmarks/measure.py TOOL CASE:SIZE ...
"""

import importlib
import json
import statistics
import sys
import time

import numpy as np
from cases import CASES

_SAMPLE = 1e-4  # seconds; quicker calls are timed in batches
_ROUND = 0.06


def seconds(run):
    """The better of two medians."""
    start = time.perf_counter()
    run()
    batch = range(max(1, int(_SAMPLE / (time.perf_counter() - start))))
    medians = []
    for _ in range(2):
        times, end = [], time.perf_counter() + _ROUND
        while len(times) < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            for _ in batch:
                run()
            times.append((time.perf_counter() - start) / len(batch))
        medians.append(statistics.median(times))
    return min(medians)


def fingerprint(output):
    """Elements from all over the output, and the sums of a few hundred stretches that cover it."""
    flat = np.asarray(output).reshape(-1)
    picks = np.random.default_rng(1).integers(0, flat.size, 200)
    means = [part.mean(dtype=np.float64) for part in np.array_split(flat, min(flat.size, 200))]
    return [*map(float, flat[picks]), *map(float, flat[[0, -1]]), *means]


def measure(tool, name, size):
    arguments = CASES[name].arguments(size)
    start = time.perf_counter()
    run = tool.prepare(name, CASES[name], arguments)
    if run is None:
        return {}
    result = run()
    first = time.perf_counter() - start
    output = result if hasattr(result, "shape") else arguments[-1]
    moved = sum(arg.nbytes for arg in arguments if isinstance(arg, np.ndarray))
    return {"first": first, "output": fingerprint(output), "bytes": moved, "seconds": seconds(run)}


if __name__ == "__main__":
    tool = importlib.import_module("peers." + sys.argv[1])
    for job in sys.argv[2:]:
        try:
            found = measure(tool, *job.split(":"))
        except Exception as error:
            found = {"error": f"{type(error).__name__}: {error}"[:300]}
        print("\n" + json.dumps({"job": job, **found}), flush=True)
