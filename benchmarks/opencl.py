"""Times the OpenCL back end beside `min_bits=64`, and checks both against the CPU.

Arrays stay on the device, where views become row-major. A time is that of a call and the wait for
it. The two take turns, and each keeps its median.
"""

import argparse
import statistics

import numpy as np
from cases import CASES
from measure import fingerprint, seconds
from report import table, times

import narrowgauge as ng
from narrowgauge.runtime.devices import Where, opencl
from narrowgauge.target import find_target

_ROUNDS = 5


def on_the_device(arg, ordinal):
    return ng.to_device(arg, "opencl", ordinal) if isinstance(arg, np.ndarray) else arg


def prepared(job, ordinal):
    """The default's call and then the wide one's. They share their arrays."""
    name, size = job.split(":")
    function, args = CASES[name].function, CASES[name].arguments(size)
    device, runs = Where(find_target("opencl"), ordinal).device, []
    *inputs, blank = [*(on_the_device(arg, ordinal) for arg in args[:-1]), args[-1].copy()]
    ng.kernel(function)(*args)
    for min_bits in (None, 64):
        kernel, out = ng.kernel(function, min_bits=min_bits), on_the_device(blank, ordinal)
        kernel(*inputs, out)
        if not np.allclose(fingerprint(out.numpy()), fingerprint(args[-1]), rtol=2e-3, atol=2e-3):
            raise SystemExit(f"{job}: with min_bits={min_bits}, the result is not the CPU's")
        runs.append(lambda kernel=kernel: (kernel(*inputs, out), device.wait()))  # noqa: B023
    return runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="kernels to run")
    parser.add_argument("--sizes", default="cache,memory")
    parser.add_argument("--device", type=int, default=0, help="its number in `narrowgauge devices`")
    options = parser.parse_args()
    rows, summary = [], []
    for size in options.sizes.split(","):
        ratios = {}
        for name, case in CASES.items():
            if size in case.sizes and (not options.only or name in options.only):
                runs = prepared(job := f"{name}:{size}", options.device)
                rounds = [[seconds(run) for run in runs] for _ in range(_ROUNDS)]
                ours, wide = map(statistics.median, zip(*rounds, strict=True))
                ratios[name] = wide / ours
                rows.append([job, f"{ours * 1e6:,.0f}", times(wide / ours)])
        if ratios:
            worst, mean = min(ratios, key=ratios.get), statistics.geometric_mean(ratios.values())
            summary.append([size, len(ratios), times(mean), f"{times(ratios[worst])} ({worst})"])
    print(opencl.found()[options.device]["name"], end="\n\n")
    table(["case", "µs", "min_bits=64"], rows)
    table(["size", "cases", "min_bits=64", "at worst"], summary)


if __name__ == "__main__":
    main()
