"""The programs of examples/gallery beside Numba, on their source and on one tuned by hand for it.

python benchmarks/gallery.py [NAME ...]

Numba has `fastmath` and no bounds checks, and is shown serial or parallel, whichever is quicker.
"""

import runpy
import statistics
import sys
import time
import warnings
from functools import cache, partial
from pathlib import Path
from types import FunctionType, SimpleNamespace

import gallery_by_hand
import numpy as np
from measure import seconds
from report import table, times

GALLERY = Path(__file__).parent.parent / "examples/gallery"
TURNS = 5
_SETTLING = 0.1  # seconds, for the last tool's threads to stop spinning


@cache
def program(name):
    return SimpleNamespace(**runpy.run_path(GALLERY / f"{name}.py"))


def valley(width):
    return -0.7453 + 0.1127j, 0.0065, 1000, np.zeros((width * 2 // 3, width))


def stream(height):
    f, solid = program("fluid").channel(height, 3 * height)
    return f, solid, 1.85, np.zeros_like(f)


def friends(people):
    knows = program("sparse").network(people)
    starts, columns, values = program("sparse").multiply(knows, knows, people)
    return knows, knows, people, (starts, np.zeros_like(columns), np.zeros_like(values))


def counts(people):
    *given, (starts, _, _) = friends(people)
    return *given, np.zeros_like(starts)


# Each kernel's program, its arguments for a size, and a small and a large size.
CASES = {
    "mandelbrot": ("mandelbrot", valley, (24, 600)),
    "advance": ("nbody", lambda stars: (*program("nbody").galaxies(stars), 0.005), (64, 4096)),
    "step": ("fluid", stream, (16, 400)),
    "render": ("raymarch", lambda width: (np.zeros((width * 2 // 3, width, 3)),), (24, 300)),
    "count_entries": ("sparse", counts, (100, 100_000)),
    "fill_entries": ("sparse", friends, (100, 100_000)),
}


def with_numba(kernel, parallel):
    """The same source, with each helper compiled too."""
    import numba

    warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)  # for a kernel with no `prange`
    source = kernel.python_function
    scope = source.__globals__ | {"ng": numba}  # for `prange`

    def compiled(function, **options):
        copy = FunctionType(function.__code__, scope, argdefs=function.__defaults__)
        return numba.njit(copy, fastmath=True, error_model="numpy", **options)

    scope |= {name: compiled(f) for name, f in scope.items() if isinstance(f, FunctionType)}
    return compiled(source, parallel=parallel)


def numbers(value):
    return np.concatenate([*map(numbers, value)]) if isinstance(value, tuple) else np.ravel(value)


def prepared(name, size, functions):
    """A call of each function, once all have run and agreed.

    Rounding decides a few pixels of a fractal or of an outline, so one in a hundred may differ.
    """
    calls = [partial(function, *CASES[name][1](size)) for function in functions]
    outputs = [(call(), numbers(call.args))[1] for call in calls]
    for output in outputs[1:]:
        if np.mean(np.isclose(output, outputs[0], 1e-4, 1e-6)) < 0.99:
            sys.exit(f"{name}: the results differ")
    return calls


def timed(call):
    time.sleep(_SETTLING)
    return seconds(call)


def compare(name):
    written = getattr(program(CASES[name][0]), name)
    sources = list(dict.fromkeys([written, getattr(gallery_by_hand, name, written)]))
    functions = [f for k in sources for f in (k, with_numba(k, False), with_numba(k, True))]
    for size in CASES[name][2]:
        calls = prepared(name, size, functions)
        turns = [[*map(timed, calls)] for _ in range(TURNS)]
        medians = [statistics.median(column) for column in zip(*turns, strict=True)]
        found = [medians[0], min(medians[1:3]), medians[-3], min(medians[-2:])]
        gain = times(min(found[1::2]) / found[0])
        yield [name, f"{size:,}", *(f"{each * 1e6:,.1f}" for each in found), gain]


if __name__ == "__main__":
    heads = ["ours, µs", "Numba, µs", "ours by hand, µs", "Numba by hand, µs", "best Numba / ours"]
    rows = (row for name in sys.argv[1:] or CASES for row in compare(name))
    table(["kernel", "size", *heads], rows)
