"""Counts the packets that DSP kernels execute under qemu, or on ARM their instructions.

    python benchmarks/packets.py [--target hexagon] [kernel ...]

These are counts and not time: a stall or a cache miss costs nothing here.
"""

import argparse
import os
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
from cases import Data
from dsp_kernels import CASES

import narrowgauge as ng

LAUNCHER = {"_start", "ask", "gate", "calloc", "free", "ng_new_array"}


def executed(kernel, *args):
    """How many packets one call executes in each function, the launcher's aside."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "trace")
        # qemu then logs each step, which on Hexagon is a packet, with its function's name.
        tracing = {"SINGLESTEP": "1", "LOG": "exec,nochain", "LOG_FILENAME": str(log)}
        with mock.patch.dict(os.environ, {f"QEMU_{key}": value for key, value in tracing.items()}):
            kernel(*args)
        with log.open() as lines:
            counts = Counter(line.rpartition("]")[2].strip() for line in lines)
    return Counter({name: count for name, count in counts.items() if name not in LAUNCHER})


def measure(function, args, target, min_bits=None):
    """The count for one call, whose output must be the CPU's."""
    *inputs, output = args
    ng.kernel(function)(*inputs, expected := np.zeros_like(output))
    kernel = ng.kernel(function, target=target, min_bits=min_bits)
    count = executed(kernel, *inputs, found := np.zeros_like(output)).total()
    np.testing.assert_allclose(found, expected, rtol=1e-4 * (output.dtype.kind == "f"), atol=1e-5)
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", default="hexagon", choices=["hexagon", "aarch64", "arm"])
    parser.add_argument("kernels", nargs="*", default=list(CASES))
    options = parser.parse_args()
    print("| kernel | default | min_bits=32 | min_bits=64 | 64 / default |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name in options.kernels:
        function, make = CASES[name]
        counts = [measure(function, make(Data()), options.target, bits) for bits in (None, 32, 64)]
        cells = " | ".join(f"{count:,}" for count in counts)
        print(f"| {name} | {cells} | {counts[2] / counts[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
