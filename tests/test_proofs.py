"""Each benchmark kernel, proved for all the launches that its guard admits. See docs/proofs.md."""

import itertools
import math
import random
from unittest import mock

import cases
import numpy as np
import pytest
from cases import CASES
from proofs.variants import TARGETS, THREADS, prove, variants
from proofs.walk import Sum

import narrowgauge as ng
from narrowgauge.explain.bits import index_bits
from narrowgauge.ir.expr import evaluate
from narrowgauge.runtime.arguments import input_words

HINTS = {
    "count_positive": {"sums": [Sum("count", 0, 1, "x.shape[0]")]},
    "int8_matmul": {"sums": [Sum("total", -128 * 127, 128 * 128, "a.shape[1]")]},
    "row_argmax": {"sums": [Sum("at", 0, 1, "x.shape[1]", in_parts=False)]},
    "histogram": {"unbounded": ["out", "out.copies", "out.table"]},
}


class Hollow(np.ndarray):
    """Has a shape and strides, but no memory."""

    def __array_ufunc__(self, *args, **keywords):
        return self


def hollow(*shape, dtype=np.float32):
    strides = [math.prod(shape[at + 1 :]) * np.dtype(dtype).itemsize for at in range(len(shape))]
    return np.lib.stride_tricks.as_strided(np.zeros(1, dtype), shape, strides).view(Hollow)


class NoData(cases.Data):
    def floats(self, *shape):
        return hollow(*shape)

    def ints(self, top, *shape, dtype=np.int32, low=0):
        return hollow(*shape, dtype=dtype)

    def many_bytes(self, count):
        return hollow(count, dtype=np.int8)

    def sparse(self, rows, per_row):
        return self.ints(0, rows + 1), self.ints(0, rows * per_row), hollow(rows * per_row)


def specs(name, numbers):
    with mock.patch.object(cases, "out", hollow):
        args = CASES[name].make(NoData(), *numbers)
    return [
        ng.spec(x.shape, x.dtype, [s // x.itemsize for s in x.strides]) if np.ndim(x) else x
        for x in args
    ]


def elements(name, numbers):
    return max(math.prod(getattr(arg, "shape", ())) for arg in specs(name, numbers))


def numbers_of(name, size):
    """The benchmark's own small size, or its shape grown until an array has over 2^32 elements."""
    numbers, *larger = CASES[name].sizes.values()
    if size == "small":
        return CASES[name].sizes.get("small", (2003,))
    numbers = larger[:2][-1]
    while elements(name, numbers) <= 2**32:
        numbers = [number * 5 // 4 + 1 for number in numbers]
    return numbers


def launches():
    for target, size, name in itertools.product(("avx512", "cuda"), ("small", "huge"), CASES):
        is_usual = size == "small" and (target == "avx512" or CASES[name].group == "core")
        is_quick = is_usual or name in ("add", "transpose", "embedding", "matmul")
        yield pytest.param(name, target, size, marks=[] if is_quick else pytest.mark.slow)
    for target, size in (("vulkan", "huge"), ("opencl", "small"), ("hexagon", "small")):
        for name in (name for name, case in CASES.items() if case.group == "core"):
            yield pytest.param(name, target, size, marks=pytest.mark.slow)


@pytest.mark.parametrize(("name", "target", "size"), list(launches()))
def test_a_variant_is_right_wherever_its_guard_holds(name, target, size):
    kernel = ng.kernel(CASES[name].function, target=TARGETS[target])
    for variant in variants(kernel, *specs(name, numbers_of(name, size))):
        assert prove(variant, **HINTS.get(name, {})) > 10


@pytest.mark.parametrize(("target", "most"), [("avx512", 3), ("cuda", 20)])
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "memory" in case.sizes])
def test_a_few_narrow_variants_serve_ordinary_shapes(name, target, most):
    """A guard that admitted next to nothing would be easy to prove, and of no use."""
    rng, found = random.Random(0), []
    kernel = ng.kernel(CASES[name].function, target=TARGETS[target])
    ends = [
        sorted(pair) for pair in zip(*map(CASES[name].sizes.get, ("cache", "memory")), strict=True)
    ]
    for _ in range(40):
        args = specs(name, [rng.randint(low, high) for low, high in ends])
        if not any(admits(variant, args) for variant in found):
            found.append(next(variants(kernel, *args)))
    assert len(found) <= most
    assert all(index_bits(variant.stages["widths"]) <= 32 for variant in found)


def admits(variant, args):
    words = [*input_words(args, 64)[:-1], THREADS]
    values = dict(zip(variant.stages["source"].inputs, words, strict=True))
    launch = variant.launch
    return all(evaluate(e, values.get) for e in launch.guard) and not any(
        evaluate(e, values.get) for e in launch.refused
    )
