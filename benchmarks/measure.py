"""One tool's process. It reads commands, and answers each with a line of JSON.

CASE:SIZE   prepares a case, runs it once, and describes the output
time        times the prepared case
"""

import importlib
import json
import statistics
import sys
import time

import numpy as np
from cases import CASES

_SAMPLE = 1e-4  # seconds; quicker calls are timed in batches
_ROUND = 0.05


def seconds(run):
    """The median time of a call."""
    for _ in range(2):
        start = time.perf_counter()
        run()
    batch = range(max(1, int(_SAMPLE / (time.perf_counter() - start))))
    times, end = [], time.perf_counter() + _ROUND
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in batch:
            run()
        times.append((time.perf_counter() - start) / len(batch))
    return statistics.median(times)


def fingerprint(output):
    """Elements from all over the output, and the sums of a few hundred stretches that cover it."""
    flat = np.asarray(output).reshape(-1)
    picks = np.random.default_rng(1).integers(0, flat.size, 200)
    means = [part.mean(dtype=np.float64) for part in np.array_split(flat, min(flat.size, 200))]
    return [*map(float, flat[picks]), *map(float, flat[[0, -1]]), *means]


def prepare(tool, name, size):
    arguments = CASES[name].arguments(size)
    start = time.perf_counter()
    run = tool.prepare(name, CASES[name], arguments)
    if run is None:
        return None, {}
    result = run()
    first = time.perf_counter() - start
    output = result if hasattr(result, "shape") else arguments[-1]
    return run, {"first": first, "output": fingerprint(output)}


if __name__ == "__main__":
    tool, run = importlib.import_module("peers." + sys.argv[1]), None
    for command in map(str.strip, sys.stdin):
        if command == "time":
            answer = {"seconds": seconds(run)}
        else:
            run = None  # frees the last case's arrays first
            run, answer = prepare(tool, *command.split(":")) if command else (None, {})
        print("\n" + json.dumps({"answer": answer}), flush=True)
