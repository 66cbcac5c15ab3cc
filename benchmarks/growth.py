"""How compile time grows with a kernel's size, in each way that a kernel can be large.

    python benchmarks/growth.py [name ...]

Times are the process's CPU time for a first call with an empty cache.
"""

import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from report import table

import narrowgauge as ng
from narrowgauge import te


def from_lines(lines, *args):
    """A kernel over `x` and `out`, and its arguments."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "grown.py")).write_text("\n    ".join(["def grown(x, out):", *lines]))
        kernel = ng.kernel(runpy.run_path(path)["grown"])
    return kernel, *(args or (np.ones(5000, np.float32), np.zeros(4000, np.float32)))


def for_each(lines, *args):
    body = ["v = x[i]", *lines, "out[i] = v"]
    return from_lines(["for i in range(len(out)):", *(f"    {line}" for line in body)], *args)


def integers():
    return np.ones(5000, np.int32), np.zeros(4000, np.int64)


def statements(n):
    return for_each(f"v = v * 0.5 + x[i + {k}]" for k in range(n))


def integer_statements(n):
    return for_each((f"v = (v * {2 * k + 3} + x[i + {k}]) % 1009" for k in range(n)), *integers())


def branches(n):
    pair = "if x[i + {0}] > v:", "    v += {0}", "elif v > {0}:", "    v -= x[i + 1]"
    return for_each(line.format(k) for k in range(n) for line in pair)


def integer_branches(n):
    pair = "if x[i + {0}] > v:", "    v += {0}", "elif v > {0}:", "    v -= x[i + 1]"
    return for_each((line.format(k) for k in range(n) for line in pair), *integers())


def cases(n):
    arms = (f"{'el' * (k > 0)}if x[i + 1] == {k}: v += x[i + {k}]" for k in range(n))
    return for_each(arms)


def early_exits(n):
    return for_each(line for k in range(n) for line in (f"if x[i + {k}] < {-k}:", "    continue"))


def counters(n):
    tests = (f"    if x[i + {k}] > {k}: count += {k % 3 + 1}" for k in range(n))
    return from_lines(
        ["count = 0", "for i in range(len(out)):", *tests, "return count"], *integers()
    )


def stores(n):
    lines = (f"    out[i, {k}] = x[i + {k}] * {k}" for k in range(n))
    arrays = np.ones(5000, np.float32), np.zeros((4000, n), np.float32)
    return from_lines(["for i in range(len(out)):", *lines], *arrays)


def gathers(n):
    return for_each((f"v += x[x[i + {k}]]" for k in range(n)), *integers())


def variables(n):
    names = [f"s{k}" for k in range(n)]
    updates = (f"    s{k} += x[i + {k}]" for k in range(n))
    ends = (f"out[{k}] = s{k}" for k in range(n))
    return from_lines([" = ".join([*names, "0.0"]), "for i in range(len(out)):", *updates, *ends])


def arguments(n):
    terms = " + ".join(f"x[{k}][i]" for k in range(n))
    arrays = [np.ones(4000, np.float32) for _ in range(n + 1)]
    return from_lines([f"for i in range(len(out)): out[i] = {terms}"], (*arrays[1:],), arrays[0])


def nesting(n):
    heads = (f"{'    ' * k}for i{k} in range(x.shape[{k}]):" for k in range(n))
    at = ", ".join(f"i{k}" for k in range(n))
    arrays = (np.ones((2,) * n, np.float32) for _ in range(2))
    return from_lines([*heads, f"{'    ' * n}out[{at}] = x[{at}] + 1"], *arrays)


def loops(n):
    loop = "for i in range(len(out)):", "    out[i] = out[i] * 0.5 + x[i + {0}]"
    return from_lines(line.format(k) for k in range(n) for line in loop)


def reductions(n):
    loop = "for i in range({0}, len(x)):", "    total += x[i] * {0}", "out[{0}] = total"
    return from_lines(["total = 0.0", *(line.format(k) for k in range(n) for line in loop)])


def stages(n):
    last = x = te.placeholder((size := te.var("size"),), "float32")
    for k in range(n):
        last = te.compute((size,), lambda i, a=last, k=k: a[i] * 0.5 + k, name=f"stage{k}")
    return te.kernel([x, last]), np.ones(4000, np.float32), np.zeros(4000, np.float32)


def stencil_stages(n):
    last = x = te.placeholder((size := te.var("size"),), "float32")
    for k in range(n):
        last = te.compute(
            (size,), lambda i, a=last: a[te.max(i - 1, 0)] + a[te.min(i + 1, size - 1)], f"stage{k}"
        )
    return te.kernel([x, last]), np.ones(4000, np.float32), np.zeros(4000, np.float32)


# Each with the size of a usual, or rather a large, kernel of its kind.
WAYS = {
    statements: 40,
    integer_statements: 40,
    branches: 20,
    integer_branches: 20,
    cases: 10,
    early_exits: 5,
    counters: 10,
    stores: 20,
    gathers: 10,
    variables: 10,
    arguments: 6,
    nesting: 2,
    loops: 5,
    reductions: 3,
    stages: 40,
    stencil_stages: 4,
}


def seconds(kernel, *args):
    start = time.process_time()
    kernel(*args)
    return time.process_time() - start


if __name__ == "__main__":
    os.environ |= {"NARROWGAUGE_CACHE": os.devnull, "NARROWGAUGE_THREADS": "1"}
    seconds(*statements(1))
    rows = []
    for way, n in WAYS.items():
        if way.__name__ in sys.argv[1:] or not sys.argv[1:]:
            usual, large = seconds(*way(n)), seconds(*way(10 * n))
            rows.append([way.__name__, n, f"{usual:.2f}", f"{large:.2f}", f"{large / usual:.1f}"])
    table(["a kernel of", "so many", "seconds", "ten times as many", "ratio"], rows)
