"""Times the CUDA back end beside torch, torch.compile and `min_bits=64`, and checks the results.

A time is that of calls made back to back from Python, so it includes the launch, and the wait of a
kernel that has checks left. The tools take turns, and each keeps its median.
"""

import argparse
import functools
import importlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from cases import CASES
from core_kernels import add, to_nhwc
from report import TITLES, table, times

import narrowgauge as ng

_ROUNDS, _BATCH = 5, 0.01  # seconds


def seconds(runs):
    """The median time of a call, for each of some functions."""

    def batch(run, calls):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    calls = {tool: int(_BATCH / batch(run, 3)) + 1 for tool, run in runs.items()}
    rounds = [{tool: batch(run, calls[tool]) for tool, run in runs.items()} for _ in range(_ROUNDS)]
    return {tool: statistics.median(found[tool] for found in rounds) for tool in runs}


def on_the_gpu(array):
    """None for negative strides, which torch cannot take."""
    if not isinstance(array, np.ndarray):
        return array
    return torch.from_numpy(array).cuda() if array.flags.c_contiguous else None


def prepared(job, tools):
    """Each tool's call, once it has given the same result as the first, and the arguments."""
    name, size = job.split(":")
    args, runs, expected = [on_the_gpu(arg) for arg in CASES[name].arguments(size)], {}, None
    for tool in tools if all(arg is not None for arg in args) else ():
        try:
            run = importlib.import_module("peers." + tool).prepare(name, CASES[name], args)
            args[-1].zero_()
            result = run and run()
        except RuntimeError:
            if tool.startswith("ours"):
                raise
            continue  # torch has no such operator for these dtypes or shapes
        if run:
            output = (args[-1] if result is None else result).reshape(-1).float().clone()
            expected = output if expected is None else expected
            if torch.allclose(output, expected, rtol=2e-3, atol=2e-3):
                runs[tool] = run
            elif tool == "torch_compile" and "torch" in runs:
                print(f"{job}: torch.compile is left out, as it differs from torch and from us\n")
            else:
                raise SystemExit(f"{job}: {tool} and narrowgauge give different results")
    return runs, args


def compile_ahead(job):
    """Fills torch.compile's disk cache, in a process of its own."""
    prepared(job, ["torch_compile"])


def kernels(jobs, tools, bandwidth):
    rows, ratios = [], {}
    for job in jobs:
        runs, args = prepared(job, ["ours", *tools])
        if not runs:
            continue
        found = seconds(runs)
        moved = sum(arg.nbytes for arg in args if isinstance(arg, torch.Tensor))
        row = {tool: found[tool] / found["ours"] for tool in tools if tool in found}
        for tool, ratio in row.items():
            ratios.setdefault(job.split(":")[1], {}).setdefault(tool, []).append(ratio)
        share = f"{moved / found['ours'] / bandwidth:.0%}"
        rows.append(
            [job, f"{found['ours'] * 1e6:,.1f}", *(times(row.get(t)) for t in tools), share]
        )
    titles = [TITLES[tool] for tool in tools]
    table(["case", "µs", *titles, "of copy"], rows)
    means = [
        [size, *(times(statistics.geometric_mean(found[t]) if t in found else None) for t in tools)]
        for size, found in ratios.items()
    ]
    table(["size", *titles], means)


def past_the_boundaries():
    """Picoseconds for each element, below 2^31 elements and past 2^32."""
    rows = []
    for function, shapes in (
        (add, lambda n: [(n << 26,)] * 3),
        (to_nhwc, lambda n: [(n, 256, 512, 512), (n, 512, 512, 256)]),
    ):
        kernel, found = ng.kernel(function), []
        for n in (24, 72):
            args = [
                torch.randint(60, shape, dtype=torch.int8, device="cuda") for shape in shapes(n)
            ]
            kernel(*args)
            found.append(seconds({"ours": functools.partial(kernel, *args)})["ours"] / (n << 26))
        rows.append(
            [function.__name__, *(f"{t * 1e12:.3f}" for t in found), times(found[1] / found[0])]
        )
    table(["int8 kernel", "ps, at 1.6e9", "ps, at 4.8e9", "ratio"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="kernels to run")
    parser.add_argument("--sizes", default="memory,small")
    parser.add_argument("--tools", default="torch,torch_compile,ours_64")
    parser.add_argument("--after-tests", action="store_true", help="run the CUDA tests first")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this needs an NVIDIA GPU, and a build of torch for CUDA")
    if options.after_tests:
        # The tests of huge arrays take much of the GPU's memory, and so go one at a time.
        for chosen in (
            ["test_gpu.py", "test_parity.py", "-k", "cuda", "-n", "logical"],
            ["test_cuda.py"],
        ):
            command = [sys.executable, "-m", "pytest", "-q", *chosen]
            subprocess.run(command, cwd=Path(__file__).parents[1] / "tests", check=True)
    tools = options.tools.split(",")
    jobs = [
        f"{name}:{size}"
        for size in options.sizes.split(",")
        for name, case in CASES.items()
        if size in case.sizes and (not options.only or name in options.only)
    ]
    if "torch_compile" in tools:
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # there is a process for each core
        with multiprocessing.get_context("spawn").Pool() as pool:
            pool.map(compile_ahead, jobs, chunksize=1)
    torch.backends.cudnn.allow_tf32 = False
    source, destination = torch.rand(2, 1 << 28, device="cuda")
    bandwidth = 2 * source.nbytes / seconds({"copy": lambda: destination.copy_(source)})["copy"]
    print(f"{torch.cuda.get_device_name()}: a copy moves {bandwidth / 1e9:,.0f} GB/s\n")
    kernels(jobs, tools, bandwidth)
    past_the_boundaries()


if __name__ == "__main__":
    main()
