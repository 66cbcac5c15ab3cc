"""What a user waits for apart from the loops: import, first calls, call overhead, and memory."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from report import table

SETUP = """
import resource, time, timeit
import numpy as np
from core_kernels import add
x = [np.ones(4, np.float32) for _ in range(3)]
def once(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
def each(statement):
    return min(timeit.repeat(statement, globals=globals(), number=100_000, repeat=5)) / 100_000
"""
OURS = "import narrowgauge as ng; f = ng.kernel(add); "
NUMBA = "import numba; f = numba.njit(add); "
TENSORS = "import torch; x = [torch.ones(4) for _ in range(3)]; "
FIRST_CALL = "print(once(lambda: f(*x)) * 1e3)"
OVERHEAD = "f(*x); a, b, c = x; print(each('f(a, b, c)') * 1e9)"
INTERRUPT = """
import os, signal, threading
from core_kernels import column_sum
import narrowgauge as ng
signal.signal(signal.SIGINT, signal.default_int_handler)
f, endless, sent = ng.kernel(column_sum), np.broadcast_to(np.float32(1), (1 << 50, 64)), []
def send():
    sent.append(time.perf_counter())
    os.kill(os.getpid(), signal.SIGINT)
longest = 0
for delay in range(50, 70, 2):
    threading.Timer(delay / 100, send).start()
    try:
        f(endless, np.zeros(64, np.float32))
    except KeyboardInterrupt:
        longest = max(longest, time.perf_counter() - sent[-1])
print(longest * 1e3)
"""
MEMORY = """
x = [np.ones((1 << 31) + 8, np.int8) for _ in range(3)]
import narrowgauge as ng
ng.kernel(add)(*x)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - 3 * x[0].nbytes / 2**20)
"""


def measure(code, cache=None, runs=5):
    """The median of what a script prints, each time in a new process."""
    values = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"NARROWGAUGE_CACHE": cache or empty}
            command = [sys.executable, "-c", SETUP + code]
            output = subprocess.check_output(command, env=environment, cwd=Path(__file__).parent)
        values.append(float(output))
    return f"{statistics.median(values):.1f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as warm:
        measure(OURS + FIRST_CALL, warm, runs=1)
        importing = "print(once(lambda: __import__('{}')) * 1e3)"
        rows = [
            [
                "import, beyond NumPy's, ms",
                *(measure(importing.format(m)) for m in ("narrowgauge", "numba")),
            ],
            [
                "first call, empty cache, ms",
                measure(OURS + FIRST_CALL),
                measure(NUMBA + FIRST_CALL),
            ],
            ["first call, from the disk cache, ms", measure(OURS + FIRST_CALL, warm), ""],
            [
                "call with three tiny arrays, ns",
                measure(OURS + OVERHEAD, warm),
                measure(NUMBA + OVERHEAD),
            ],
            [
                "call with three tiny torch tensors, ns",
                measure(OURS + TENSORS + OVERHEAD, warm),
                "",
            ],
            ["from Ctrl-C to KeyboardInterrupt, longest of 10, ms", measure(INTERRUPT, runs=1), ""],
            [
                "whole process beyond three arrays of 2^31 + 8 bytes, MiB",
                measure(MEMORY, runs=1),
                "",
            ],
        ]
    table(["", "narrowgauge", "Numba"], rows)
