"""The code that Hexagon and ARM get: what it is made of, and what it does at the ends of arrays."""

import re

import numpy as np
import pytest
from cases import Data
from core_kernels import matmul, transpose
from dsp_kernels import CASES, pool
from machines import CROSS
from packets import executed, measure
from reference import Reference, agrees, compare, fenced

import narrowgauge as ng
from narrowgauge import te

slow = pytest.mark.slow

# The average pool


def pool_by_hand(x):
    height, width = x.shape[2:4]
    dh, dw = te.reduce_axis((-1, 2)), te.reduce_axis((-1, 2))

    def mean(n, block, h, w, c):
        inside = te.all(h + dh >= 0, h + dh < height, w + dw >= 0, w + dw < width)
        rows, columns = (
            te.min(h + 2, height) - te.max(h - 1, 0),
            te.min(w + 2, width) - te.max(w - 1, 0),
        )
        total = te.sum(x[n, block, h + dh, w + dw, c].astype("int32"), [dh, dw], inside)
        return (total // te.max(rows * columns, 1)).astype(x.dtype)

    return te.compute(x.shape, mean)


def pool_from_the_library(x):
    return te.ops.avg_pool(x, 3, 1, 1, count_include_pad=False, layout="NCHWc")


def pool_kernel(form, dtype, declared):
    if form is pool:
        return ng.kernel(pool, target="hexagon")
    x = te.placeholder([te.var(name, declared) for name in "nChwc"], dtype)
    out = form(x)
    assert out.dtype == dtype
    return te.kernel([x, out], target="hexagon")


def pooled(x):
    def sums(values):
        padded = np.pad(values.astype(np.int64), [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
        return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)).sum((-2, -1))

    return sums(x) // sums(np.ones_like(x))


def hardware_loops(assembly):
    """The bodies of those with no branch inside."""
    blocks = re.split(r"^\.LBB\w+:.*$", assembly, flags=re.M)
    return [block.partition(":endloop0")[0] for block in blocks if ":endloop0" in block]


@pytest.mark.parametrize(
    "form, dtype, declared",
    [
        (pool, "int32", None),
        (pool, "uint8", None),
        (pool_by_hand, "int32", "int32"),
        (pool_by_hand, "uint8", "int64"),
        (pool_from_the_library, "int32", "int64"),
        (pool_from_the_library, "uint8", "int32"),
        pytest.param(pool_by_hand, "int32", "int64", marks=slow),
        pytest.param(pool_by_hand, "uint8", "int32", marks=slow),
        pytest.param(pool_from_the_library, "int32", "int32", marks=slow),
        pytest.param(pool_from_the_library, "uint8", "int64", marks=slow),
    ],
)
def test_the_pools_interior_is_hvx_with_nothing_64_bit(form, dtype, declared):
    x, out = CASES[f"pool_{dtype}"][1](Data())
    x, out = fenced(x, at_end=True), fenced(out, at_end=True)
    kernel = pool_kernel(form, dtype, declared)
    report = kernel.explain(x, out)
    assert report.inner_bits == 32 and "int64x" not in report.stages["widths"]

    # Only the interior loads all nine taps with no test between them.
    (interior,) = [x for x in hardware_loops(report.assembly) if x.count("= vmemu(") >= 9]
    instructions = re.findall(r"^\t\t(.+)$", interior, re.M)
    assert not [x for x in instructions if re.search(r"\br\d+:\d+|call|jump|vextract|vinsert", x)]
    lanes = {*re.findall(r"\.u?([bhw]) \+?= vadd", interior)}
    assert lanes == {"w" if dtype == "int32" else "h"} and "vmpy" in interior

    assert executed(kernel, x, out).total() < x.size
    assert (out == pooled(x)).all()


def test_a_pool_of_large_numbers_is_still_exact():
    x = Data().ints(2**31, 1, 1, 4, 5, 32, low=-(2**31))
    pool_kernel(pool_from_the_library, "int32", "int64")(x, out := np.zeros_like(x))
    assert (out == pooled(x)).all()


@pytest.mark.parametrize(
    "name", [x if x in ("pool_int32", "mix") else pytest.param(x, marks=slow) for x in CASES]
)
def test_narrow_integers_take_fewer_packets(name):
    function, make = CASES[name]
    narrow, wide = (measure(function, make(Data()), "hexagon", bits) for bits in (None, 64))
    assert narrow * (2 if function is pool else 1) <= wide


def test_min_bits_bounds_the_lanes():
    function, make = CASES["gaussian"]
    for bits, lanes in (None, "16"), (32, "32"), (64, "64"):
        kernel = ng.kernel(function, target="hexagon", min_bits=bits)
        lowered = kernel.explain(*make(Data())).stages["widths"]
        stores = [x for x in lowered.splitlines() if re.search(r"out\[.*lanes", x)]
        assert {*re.findall(r"= uint8\(shr\.int(\d+)", "".join(stores))} == {lanes}


# The ends of arrays


def patterns(x, wide, out, pixels):
    for i in range(out.shape[0]):
        out[i] = x[3 * i] ^ x[3 * i + 1] ^ x[3 * i + 2] ^ x[x.shape[0] - 1 - i] ^ x[i // 2]
    for i in range(out.shape[0]):
        pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2] = out[i], 7, wide[2 * i] & 255
    for i in range(out.shape[0]):
        wide[2 * i] = -out[i]


def branches(x, wide, out, pixels):
    for i in range(out.shape[0]):
        if x[i] > 100:
            out[i] = x[i + 1]
        else:
            out[i] = 255 if wide[i] < out.shape[0] else 1
    for i in range(out.shape[0]):
        if wide[i] % 3 == 0:
            pixels[i] = x[i]


def quotients(x, wide, out, pixels):
    for row in range(out.shape[0] % 3, 100, 33):
        for i in range(out.shape[0]):
            pixels[i] ^= (wide[i] // (row + 1) + wide[i] // 7 + x[i] // 255) & 255
    for i in range(out.shape[0]):
        out[i] = wide[i] // (x[i] - 300) & 255


def products(x, wide, out, pixels):
    for i in range(out.shape[0]):
        product = (wide[i] * 65521 - x[i]) * (wide[i] * 30011 + i)
        out[i] = min(max(product >> 20, 0), 200) + (product // 1000 & 31)


def extremes(x, wide, out, pixels):
    best, at, total = -(2**15), 0, 0
    for i in range(out.shape[0]):
        total += wide[i] * wide[i]
        if wide[i] > best:
            best, at = wide[i], i
    return best, at, total


def on_each(*functions):
    rest = [pytest.param(f, t, marks=slow) for f in functions[1:] for t in ("aarch64", "arm")]
    return [
        *((f, "hexagon") for f in functions),
        (functions[0], "aarch64"),
        (functions[0], "arm"),
        *rest,
    ]


@pytest.mark.parametrize(
    "function, target", on_each(patterns, branches, quotients, products, extremes)
)
def test_vectors_touch_nothing_beyond_their_arrays(function, target):
    kernel = ng.kernel(function, target=target)
    for n, at_end in (333, True), (333, False), (256, True), (129, True), (31, False), (1, True):

        def make(n=n, at_end=at_end):
            d = Data()
            wide = d.ints(2**15, 2 * n - 1, dtype=np.int16, low=-(2**15))
            return [fenced(x, at_end) for x in (d.bytes(3 * n), wide, d.bytes(n), d.bytes(3 * n))]

        assert compare(kernel, Reference(function), make) is None
        assert n < 333 or "in vectors of" in str(kernel.explain(*make()))


def add_to(x, out):
    for i in range(out.shape[0]):
        out[i] += x[i]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_the_first_lane_to_overflow_is_reported(dtype):
    kernel, top = ng.kernel(add_to, target="hexagon"), np.iinfo(dtype).max
    for first in 0, 9, 31, 45, 127, 200, 299:
        x = np.where(np.arange(300) == first, 1, 2 * (np.arange(300) > first)).astype(dtype)
        with pytest.raises(OverflowError, match=str(top + 1)):
            kernel(x, np.full(300, top, dtype))


def add(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = a[i, j] + b[j]


@pytest.mark.parametrize("target", CROSS, ids=CROSS.values())
def test_a_bet_that_is_tested_after_the_nest_is_lost_in_any_lane(target):
    kernel = ng.kernel(add, target=target)
    for place in (0, 0), (1, 17), (1, 63), (2, 69):
        a, b = np.zeros((3, 70), "int32"), np.ones(70, "int32")
        a[place] = 2**31 - 1
        with pytest.raises(OverflowError):
            kernel(a, b, np.zeros_like(a))


@pytest.mark.parametrize("target", CROSS, ids=CROSS.values())
def test_a_stride_of_zero_fills_every_lane(target):
    a, b = Data().bytes(3, 150) // 2, np.broadcast_to(fenced(np.array([9], "uint8"), True), 150)
    ng.kernel(add, target=target)(a, b, out := np.zeros((3, 150), "int16"))
    assert (out == a + 9).all()


def first_above(level, out):
    for i in range(out.shape[0]):
        best, at = 0, -1
        for j in range(out.shape[1]):
            if level << 15 > best:
                best, at = level << 15, j
        out[i, 0] = best + at


def test_an_extreme_that_is_the_same_in_all_lanes_compiles():
    for target in ("cpu", "hexagon"):  # a pass has to be off, also once LLVM has been in use
        assert agrees(first_above, 70000, np.zeros((2, 300), "int64"), target=target) is None


def smooth(x, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for c in range(3):
                out[i, j, c] = (x[i, j, c] + x[i, j + 1, c]) // 2


def swapped(x, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for c in range(3):
                out[i, j, c] = (x[i, j, c] + x[i, j + 1, 2 - c]) // 2


@pytest.mark.parametrize("function", [smooth, swapped])
def test_channels_merge_only_if_they_are_treated_alike(function):
    args = Data().bytes(2, 201, 3), np.zeros((2, 200, 3), "uint8")
    assert agrees(function, *args, target="hexagon") is None
    report = str(ng.kernel(function, target="hexagon").explain(*args))
    assert ("as its rows adjoin" in report) == (function is smooth)


@pytest.mark.parametrize("name", ["gamma", "spotlight", "fir", "energy", "int8_matmul"])
def test_kernels_stay_in_hvx(name):
    function, make = CASES[name]
    args = make(Data())
    operations = args[-1].size * {"fir": 16, "int8_matmul": 64}.get(name, 1) + args[0].size
    assert measure(function, args, "hexagon") < operations / 6  # scalars take a packet for each


def test_floats_are_moved_in_hvx_but_computed_in_scalars():
    x = Data().floats(40, 45)
    x.flat[:3] = 1e-42, -0.0, np.nan
    kernel = ng.kernel(transpose, target="hexagon")
    kernel(x := fenced(x, True), out := fenced(np.zeros((45, 40), "float32"), True))
    assert out.tobytes() == x.T.tobytes()
    assert "transposed in registers" in str(kernel.explain(x, out))


@pytest.mark.parametrize("target", ["hexagon", "arm"])
def test_a_float_product_has_scalar_tiles(target):
    d = Data()
    args = d.floats(14, 40), d.floats(40, 17), np.zeros((14, 17), "float32")
    report = ng.kernel(matmul, target=target).explain(*args)
    assert " x float>" not in report.code and "no vectors" in str(report)
    assert measure(matmul, args, target) < 14 * 40 * 17 * (1.5 if target == "hexagon" else 4)
