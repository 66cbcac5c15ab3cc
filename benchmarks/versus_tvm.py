"""Times the same operators, under the same schedules, on narrowgauge and on Apache TVM.

    python benchmarks/versus_tvm.py [--rounds N] [--static] [OPERATOR ...]

Each operator and each schedule is written once, and handed to both. Shapes are symbolic and
`int64` unless `--static`. As in run.py, each tool has its own process, and they take turns.
"""

import argparse
import json
import math
import subprocess
import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from measure import fingerprint, seconds
from run import Tool, take_turns

import narrowgauge as ng

REDUCE_AXES = "kuv"  # by name

# Operators. `te` is either tool's module.


def bias_add(te, m, n):
    x, bias = te.placeholder((m, n), "float32", "x"), te.placeholder((n,), "float32", "bias")
    return [x, bias, te.compute((m, n), lambda i, j: x[i, j] + bias[j], name="out")]


def transpose(te, m, n):
    x = te.placeholder((m, n), "float32", "x")
    return [x, te.compute((n, m), lambda i, j: x[j, i], name="out")]


def row_sum(te, m, n):
    x, k = te.placeholder((m, n), "float32", "x"), te.reduce_axis((0, n), name="k")
    return [x, te.compute((m,), lambda i: te.sum(x[i, k], axis=k), name="out")]


def matmul(te, m, n, depth):
    a, b = te.placeholder((m, depth), "float32", "a"), te.placeholder((depth, n), "float32", "b")
    k = te.reduce_axis((0, depth), name="k")
    return [a, b, te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="out")]


def depthwise(te, channels, h, w):
    x = te.placeholder((channels, h, w), "float32", "x")
    taps = te.placeholder((channels, 3, 3), "float32", "taps")
    u, v = te.reduce_axis((0, 3), name="u"), te.reduce_axis((0, 3), name="v")

    def element(c, i, j):
        return te.sum(x[c, i + u, j + v] * taps[c, u, v], axis=[u, v])

    return [x, taps, te.compute((channels, h - 2, w - 2), element, name="out")]


def avg_pool(te, blocks, h, w):
    """3 x 3, of int32 data in blocks of 32 channels. The divisor counts the taps in the image."""
    x = te.placeholder((blocks, h, w, 32), "int32", "x")

    def element(b, i, j, c):
        def tap(y, z):
            inside = te.all(y >= 0, y < h, z >= 0, z < w)
            return te.if_then_else(inside, x[b, y, z, c], te.const(0, "int32"))

        def count(at, extent):
            last = te.if_then_else(at < extent - 1, at + 1, at)
            return last - te.if_then_else(at > 0, at - 1, at) + 1

        total = sum(tap(i + u, j + v) for u in (-1, 0, 1) for v in (-1, 0, 1))
        return (total // (count(i, h) * count(j, w))).astype("int32")

    return [x, te.compute(x.shape, element, name="out")]


# Schedules. `s` is a narrowgauge `Schedule`, or a `TvmSchedule`.


def by_rows(s):
    block, row, _, channel = s.loops("out")
    s.parallel(s.fuse(block, row))
    s.vectorize(channel)


def flat(s):
    chunks, _, lanes = s.split(s.fuse(*s.loops("out")), [None, 64, 16])
    s.parallel(chunks)
    s.vectorize(lanes)


def in_tiles(s):
    i, j = s.loops("out")
    (io, ii), (jo, ji) = s.split(i, [None, 16]), s.split(j, [None, 16])
    s.reorder(io, jo, ii, ji)
    s.parallel(io)
    s.vectorize(ji)


def in_lanes(s):
    _, k = s.loops("out")
    _, lanes = s.split(k, [None, 16])
    i, _, lanes = s.loops(s.rfactor(lanes))[:3]
    s.parallel(i)
    s.vectorize(lanes)


def in_registers(s):
    i, j, k = s.loops("out")
    (io, ii), (jo, ji) = s.split(i, [None, 4]), s.split(j, [None, 64])
    s.reorder(jo, io, k, ii, ji)
    s.cache_write("out", io)
    s.parallel(jo)
    s.unroll(ii)
    s.vectorize(ji)


def in_windows(s):
    c, i, j, u, v = s.loops("out")
    jo, lanes = s.split(j, [None, 16])
    s.reorder(jo, u, v, lanes)
    s.parallel(s.fuse(c, i))
    s.unroll(u)
    s.unroll(v)
    s.vectorize(lanes)


class Case(NamedTuple):
    operator: Any
    schedule: Any
    sizes: tuple[int, ...]
    goal: float = 1.0

    def tensors(self, te, is_static):
        symbols = [te.var(f"n{at}", "int64") for at in range(len(self.sizes))]
        return self.operator(te, *self.sizes if is_static else symbols)

    def arrays(self):
        """Whole numbers, so that every sum is exact."""
        rng = np.random.default_rng(0)
        tensors = self.tensors(ng.te, is_static=True)
        return [rng.integers(-99, 99, [*map(int, x.shape)]).astype(x.dtype) for x in tensors]


CASES = {
    "bias_add": Case(bias_add, flat, (1024, 768)),
    "transpose": Case(transpose, in_tiles, (1024, 768)),
    "row_sum": Case(row_sum, in_lanes, (1024, 768)),
    "matmul": Case(matmul, in_registers, (512, 512, 512)),
    "depthwise": Case(depthwise, in_windows, (64, 114, 114)),
    "avg_pool": Case(avg_pool, by_rows, (8, 35, 35), goal=2.0),
}


class TvmSchedule:
    """TVM's schedule under narrowgauge's names, where the two differ."""

    def __init__(self, schedule):
        self.schedule = schedule

    def __getattr__(self, step):
        return getattr(self.schedule, step)

    def loops(self, name):
        return self.get_loops(self.get_sblock(name))

    def rfactor(self, loop):
        return self.get(self.schedule.rfactor(loop, factor_axis=-1)).name_hint

    def cache_write(self, name, loop):
        self.reverse_compute_at(self.schedule.cache_write(self.get_sblock(name), 0, "global"), loop)

    def finish(self):
        """Takes each reduction's first store out of its loop, as narrowgauge does unasked."""
        for block in self.get_child_blocks(self.get_sblock("root")):
            if self.get(block).init is not None:
                loops = self.get_loops(block)
                first = next(x for x in loops if self.get(x).loop_var.name[0] in REDUCE_AXES)
                self.decompose_reduction(block, first)
        return self.mod


def on_tvm(case, arrays, is_static):
    import tvm

    s = TvmSchedule(tvm.s_tir.Schedule(tvm.te.create_prim_func(case.tensors(tvm.te, is_static))))
    case.schedule(s)
    target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    function = tvm.compile(s.finish(), tvm.target.Target(target)).jit()["main"]
    tensors = [tvm.runtime.tensor(array) for array in arrays]
    return partial(function, *tensors), tensors[-1].numpy


def on_narrowgauge(case, arrays, is_static):
    s = ng.te.kernel(case.tensors(ng.te, is_static)).schedule()
    case.schedule(s)
    kernel, arrays = s.build(), [aligned(array) for array in arrays]
    assert not kernel.explain(*arrays).declined
    return partial(kernel, *arrays), arrays[-1].copy


def aligned(array):
    """A copy that starts a cache line, as TVM's own tensors do."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % 64)
    copy[...] = array
    return copy


TOOLS = {"narrowgauge": on_narrowgauge, "tvm": on_tvm}


def serve(tool, is_static):
    """One tool's process, with the commands of measure.py."""
    for command in map(str.strip, sys.stdin):
        answer = {}
        if command in CASES:
            run, output = tool(CASES[command], CASES[command].arrays(), is_static)
            run()
            answer = {"output": fingerprint(output())}
        elif command == "time":
            answer = {"seconds": seconds(run)}
        print("\n" + json.dumps({"answer": answer}), flush=True)


class Process(Tool):
    def __init__(self, name):
        command = [sys.executable, __file__, "--serve", name, *sys.argv[1:]]
        self.name = name
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="OPERATOR", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--static", action="store_true", help="compile the shapes in")
    parser.add_argument("--serve", choices=TOOLS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(TOOLS[options.serve], options.static)
    if unknown := {*options.only} - CASES.keys():
        parser.error(f"no such operator: {', '.join(unknown)}")
    tools, ratios = [Process(name) for name in TOOLS], []
    print(f"{'operator':10} {'narrowgauge':>12} {'TVM':>12} {'ratio':>7} {'goal':>5}")
    for name in options.only or CASES:
        ours, theirs = take_turns(tools, name, options.rounds).values()
        if ours["output"] != theirs["output"]:
            raise SystemExit(f"{name}: TVM and narrowgauge give different results")
        ratios.append(theirs["seconds"] / ours["seconds"])
        times = " ".join(f"{row['seconds'] * 1e6:9.1f} us" for row in (ours, theirs))
        print(f"{name:10} {times} {ratios[-1]:6.2f}x {CASES[name].goal:4.0f}x")
    print(f"geometric mean: {math.prod(ratios) ** (1 / len(ratios)):.2f}x")
    for tool in tools:
        tool.process.communicate()


if __name__ == "__main__":
    main()
