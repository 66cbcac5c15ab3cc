"""Tensor expressions: arguments, shapes, sizes past 32 bits, overlap and reports."""

import itertools
import re
import types
from dataclasses import replace

import numpy as np
import pytest
import torch
from machines import CPU, EAGER, EMULATED, TINY

import narrowgauge as ng
from narrowgauge import pipeline, te
from narrowgauge.ir.stmt import Check, Loop
from narrowgauge.ir.walk import find

m, n = te.var("m"), te.var("n", "int32")


def run(output, shape, **arguments):
    """Makes a kernel of tensors and the arrays for them, and gives what it computes."""
    tensors, arrays = zip(*arguments.values(), strict=True) if arguments else ((), ())
    te.kernel([*tensors, output])(*arrays, out := np.zeros(shape, output.dtype))
    return out


def matmul():
    p = te.var("p")
    a, b = te.placeholder((m, p), name="A"), te.placeholder((p, n), name="B")
    k = te.reduce_axis((0, p), name="k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")
    return te.kernel([a, b, c])


def ones(*shape):
    return np.ones(shape, np.float32)


# Arguments and shapes


def test_one_kernel_serves_all_sizes_and_layouts():
    kernel, rng = matmul(), np.random.default_rng(0)
    for rows, inner, columns in (3, 4, 5), (70, 33, 90), (0, 2, 2), (2, 0, 3), (3, 4, 5):
        a = rng.integers(9, size=(rows, inner)).astype("f4")
        b = rng.integers(9, size=(columns, inner)).astype("f4").T
        kernel(a, C=(c := ones(rows, columns)), B=b)
        assert (c == a @ b).all()
    kernel(*(tensors := [torch.ones(2, 3), torch.ones(3, 2), torch.ones(2, 2)]))
    assert tensors[2].tolist() == [[3, 3], [3, 3]]


def test_calls_go_straight_to_native_code():
    kernel = matmul()
    kernel(ones(2, 3), ones(3, 4), ones(2, 4))
    assert isinstance(kernel.__call__, types.BuiltinFunctionType)


@pytest.mark.parametrize(
    ("error", "message", "b"),
    [
        (ValueError, r"axis 0 of `B` has size 5, but `p` is 3 \(from axis 1 of `A`\)", ones(5, 4)),
        (ValueError, r"axis 1 of `C` has size 4, but `n` is 9 \(from axis 1 of `B`\)", ones(3, 9)),
        (ValueError, r"`B` has 1 axes, but the tensor is `B: float32\[p, n\]`", ones(3)),
        (TypeError, r"`B` is float64, but the tensor is `B: float32\[p, n\]`", np.ones((3, 4))),
        (TypeError, "`B` must be an array", 2.0),
    ],
)
def test_a_wrong_argument(error, message, b):
    kernel, c = matmul(), ones(2, 4)
    kernel(ones(2, 3), ones(3, 4), c)
    with pytest.raises(error, match=message):
        kernel(ones(2, 3) * 2, b, c)
    assert (c == 3).all()


def test_a_read_only_output_and_a_missing_one():
    with pytest.raises(ValueError, match="`C` is read-only"):
        matmul()(ones(2, 3), ones(3, 4), np.broadcast_to(ones(4), (2, 4)))
    with pytest.raises(TypeError, match="missing a required argument: 'C'"):
        matmul()(ones(2, 3), ones(3, 4))


def test_a_static_shape_is_checked():
    a = te.placeholder((4, 2**20), "int8", "A")
    with pytest.raises(ValueError, match="axis 1 of `A` has size 3, but was declared with 1048576"):
        te.kernel([a, a + 1])(np.zeros((4, 3), "int8"), np.zeros((4, 3), "int8"))


def test_extents_that_are_expressions():
    h = te.var("h")
    a = te.placeholder((n * 2 + 1, h), "int32", "A")
    b = te.compute((n * 3, (h - 3) // 2 + 1), lambda i, j: a[i % n, 2 * j + 2] + n, "B")
    kernel, x = te.kernel([a, b]), np.arange(40, dtype="int32").reshape(5, 8)
    kernel(x, out := np.zeros((6, 3), "int32"))
    assert (out == np.tile(x[:2, 2::2], (3, 1)) + 2).all()
    said = "`B` has size 4, but `((h - 3) // 2) + 1` is 3, where `h` is 8 (from axis 1 of `A`)"
    with pytest.raises(ValueError, match=re.escape(said)):
        kernel(x, np.zeros((6, 4), "int32"))
    with pytest.raises(ValueError, match=r"axis 0 of `A` has size 4, but .* is 3, where `n` is 1"):
        kernel(x[:4], out)


def test_an_extent_that_is_chosen_or_negative():
    a = te.placeholder(m, "int8")
    shorter = te.compute(te.if_then_else(m > 4, 4, m - 2), lambda i: a[i] + 1, "shorter")
    k = te.reduce_axis((0, shorter.shape[0]))
    total = te.compute((), lambda: te.sum(shorter[k], k))
    assert run(total, (), a=(a, np.ones(9, "int8"))) == 8
    assert run(shorter, 1, a=(a, np.ones(3, "int8"))) == [2]
    with pytest.raises(ValueError, match=r"in shorter: .* negative extent -1"):
        run(total, (), a=(a, np.ones(1, "int8")))


def test_numbers_as_arguments():
    gain, shift, flip = te.var("gain", "float32"), te.size_var("shift"), te.var("flip", "bool")
    a = te.placeholder(n, "float16", "A")
    b = te.compute(n, lambda i: a[(i + shift) % n] * te.if_then_else(flip, -gain, gain))
    kernel, x, out = te.kernel([n, gain, shift, flip, a, b]), np.arange(4, dtype="f2"), ones(4)
    kernel(4, 0.1, 1, True, x, out)
    assert (out == np.roll(x, -1) * -np.float32(0.1)).all()
    with pytest.raises(ValueError, match=r"`A` has size 4, but `n` is 5 \(from the argument `n`"):
        kernel(5, 2, 1, False, x, out)
    with pytest.raises(ValueError, match=r"`shift` is a size, but .* makes it -1"):
        kernel(4, 2, -1, False, x, out)
    with pytest.raises(TypeError, match="`shift` must be one int64 number"):
        kernel(4, 2, 0.5, False, x, out)


def test_names_become_distinct_identifiers():
    names = ["x", "x", "x_1", "lambda", '1"; ret\n']
    inputs = [te.placeholder(2, "int32", name) for name in names]
    kernel = te.kernel([*inputs, sum(x * 10**at for at, x in enumerate(inputs))], name="a b")
    given = zip(["x", "x_2", "x_1", "_lambda", "_1___ret_"], range(1, 6), strict=True)
    kernel(**{name: np.full(2, v, "int32") for name, v in given}, add=(out := np.zeros(2, "int32")))
    assert list(out) == [54321] * 2
    assert repr(kernel) == "<kernel a_b on cpu>"


# Sizes past 32 bits


def test_an_int32_variable_refuses_what_it_cannot_hold():
    def counter(extent):
        a, k = te.placeholder(extent, "int8", "A"), te.reduce_axis((0, extent))
        return te.kernel([a, te.compute((), lambda: te.sum(a[k] == 0, axis=k))])

    zeros, out = np.zeros(2**32 + 8, np.int8), np.zeros((), np.int64)
    narrow = counter(n)
    for size in (8, 2**31 - 1):
        narrow(zeros[:size], out)
        assert out == size
    for size in (2**31, 2**32 + 8):
        with pytest.raises(OverflowError, match=f"{size} does not fit int32, the type of `n`"):
            narrow(zeros[:size], out)
    counter(m)(zeros, out)
    assert out == 2**32 + 8


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_declared_type_is_a_range(dtype, monkeypatch):
    stages = {}
    monkeypatch.setattr(pipeline, "observers", [stages.__setitem__])
    unguarded = replace(CPU, variants=0)  # so only the declaration can help
    a = te.placeholder(te.var("size", dtype), "int32")
    products = te.compute(a.shape, lambda i: a[i].astype("int64") * i)
    te.kernel([a, products], target=unguarded)(np.full(3, 7, "int32"), out := np.zeros(3, int))
    assert list(out) == [0, 7, 14]
    assert bool(find(find(stages["widths"].body.stmts, Loop), Check)) == (dtype == "int64")


def test_an_intermediate_larger_than_any_argument():
    a, b = te.placeholder(n, "int8"), te.placeholder(te.var("p", "int32"), "int8")
    k = te.reduce_axis((0, 2))
    outer = te.compute((n, *b.shape), lambda i, j: te.sum(a[i] + k * b[j], k), "outer")
    r = te.reduce_axis((0, b.shape[0]))
    ends = te.compute(n, lambda i: te.sum(outer[n - 1 - i, r].astype("int32"), r))
    x, y = (np.arange(size) % 23 for size in (2**16 + 1, 2**15 + 1))
    kernel, arguments = te.kernel([a, b, ends]), (x.astype("int8"), y.astype("int8"))
    kernel(*arguments, out := np.zeros(len(x), "int32"))
    assert (out == 2 * x[::-1] * len(y) + y.sum()).all()
    assert "outer = empty" in kernel.explain(*arguments, out).stages["widths"]


def test_an_intermediate_that_no_memory_holds():
    k = te.reduce_axis((0, m))
    cube = te.compute((m, m, m), lambda i, j, h: te.sum(k % (i + j + h + 1), k), "cube")
    with pytest.raises(MemoryError, match="cannot allocate `cube`"):
        run(te.compute(2, lambda i: te.sum(cube[k, i, k // 2], k)), 2, m=(m, 2**21))


def pool_by_hand(x):
    """Its divisor is a stage of its own, made of nothing but index values."""
    _, height, width = x.shape
    dh, dw = te.reduce_axis((-1, 2)), te.reduce_axis((-1, 2))

    def inside(h, w):
        return te.all(h + dh >= 0, h + dh < height, w + dw >= 0, w + dw < width)

    taps = te.compute((height, width), lambda h, w: te.sum(inside(h, w), [dh, dw]))
    return te.compute(
        x.shape, lambda c, h, w: te.sum(x[c, h + dh, w + dw], [dh, dw], inside(h, w)) // taps[h, w]
    )


def pool_from_the_library(x):
    return te.ops.avg_pool(x, 3, 1, 1, count_include_pad=False, layout="CHW")


@pytest.mark.parametrize("pool", [pool_by_hand, pool_from_the_library])
@pytest.mark.parametrize(
    "extents",
    [
        [te.var(name, "int32") for name in "chw"],
        [te.var(name, "int64") for name in "chw"],
        [te.const(280, "int64"), te.var("h", "int32"), te.var("w", "int64")],
        [te.const(size, "int64") for size in (280, 35, 35)],
    ],
    ids=["int32", "int64", "mixed", "static"],
)
def test_an_int32_average_pool_stays_32_bit(extents, pool):
    x = te.placeholder(extents, "int32")
    data = np.random.default_rng(0).integers(-(10**6), 10**6, (280, 35, 35), np.int32)
    means = torch.nn.functional.avg_pool2d(torch.tensor(data, dtype=float), 3, 1, 1, False, False)
    kernel = te.kernel([x, output := pool(x)])
    kernel(data, out := np.zeros_like(data))
    assert output.dtype == "int32"
    assert (out == means.floor().numpy()).all()
    report = kernel.explain(data, out)
    assert report.index_bits == 32
    assert not re.search(r"<\d+ x i64>", report.code)
    assert pool is pool_by_hand or re.search(r"div <\d+ x i32>", report.code)


# Intermediates


def test_an_intermediate_of_positions_is_as_narrow_as_they_are():
    a, k = te.placeholder((2, m), "int8"), te.reduce_axis((0, m))
    at = te.compute(2, lambda i: te.argmax(a[i, k], k), "at")
    kernel, out = te.kernel([a, te.compute(2, lambda i: at[1 - i] * 2 - at[i])]), np.zeros(2, int)
    for size, dtype in (100, "int32"), (2**31 + 8, "int64"), (100, "int32"):
        x = np.zeros((2, size), "int8")
        x[0, 5] = x[1, -1] = 1
        kernel(x, out)
        assert list(out) == [2 * (size - 1) - 5, 10 - (size - 1)]
        assert re.search(f"at = empty.*{dtype}", kernel.explain(x, out).stages["prove"])


def test_fused_stages_keep_one_row_between_them(two_threads):
    a, x = te.placeholder((m, n)), np.random.default_rng(0).random((500, 300), "float32")
    kernel = te.kernel([a, te.ops.softmax(a)])
    kernel(x, out := ones(500, 300))
    np.testing.assert_allclose(out, torch.softmax(torch.from_numpy(x), 1), rtol=1e-5)
    assert "keeps only its own part of `softmax_exp`" in str(kernel.explain(x, out))


# Overlap


@pytest.mark.parametrize("target", [EAGER, TINY, EMULATED], ids=lambda target: target.name)
def test_arguments_are_read_as_they_were_at_the_call(target, two_threads):
    a = te.placeholder((n, n), "int16")
    doubled, flipped = a * 2, te.compute((n, n), lambda i, j: a[j, i])
    mixed = te.compute((n, n), lambda i, j: doubled[j, i] + a[i, j])
    meanings = {doubled: lambda x: x * 2, flipped: lambda x: x.T, mixed: lambda x: 2 * x.T + x}
    places = [lambda x: x[:9], lambda x: x[1:10], lambda x: x[8::-1], lambda x: x[11:].T]
    for outputs in [flipped], [doubled], [mixed, doubled]:
        kernel = te.kernel([a, *outputs], target=target)
        for chosen in itertools.permutations(places[: 5 - len(outputs)], len(outputs)):
            ours = np.arange(180, dtype="int16").reshape(20, 9)
            theirs, before = ours.copy(), ours[:9].copy()
            kernel(ours[:9], *(place(ours) for place in chosen))
            for place, output in zip(chosen, outputs, strict=True):
                place(theirs)[...] = meanings[output](before)
            assert (ours == theirs).all()


def test_an_output_that_overlaps_itself_is_read_back_whole():
    a, k = te.placeholder(n, "int32"), te.reduce_axis((0, n))
    b = a + 1
    kernel, cell = te.kernel([a, b, te.compute((), lambda: te.sum(b[k], k))]), np.zeros(1, "int32")
    total, repeated = np.zeros((), "int32"), np.lib.stride_tricks.as_strided(cell, (4,), (0,))
    kernel(np.arange(4, dtype="int32"), repeated, total)
    assert (total, cell) == (10, 4)


def test_an_element_wise_stage_runs_in_place_with_no_copy():
    a, x = te.placeholder(n), ones(100)
    assert "empty" not in te.kernel([a, a * 2]).explain(x, x).stages["widths"]
    assert "empty" in te.kernel([a, a * 2]).explain(x[1:], x[:-1]).stages["widths"]


# Reports


def test_a_report_lists_the_users_lines():
    report = str(matmul().explain(*[ng.spec((512, 512), "float32")] * 3))
    assert "│ c = te.compute((m, n), lambda i, j:" in report
    for said in (
        "loop k",
        "checks left in loops: none",
        "on threads",
        "in vectors",
        "share what they load",
    ):
        assert said in report


def test_a_graph_needs_no_source_file():
    scope = {"te": te}
    exec("a = te.placeholder(3); kernel = te.kernel([a, a + 1])", scope)
    scope["kernel"](ones(3), out := ones(3))
    assert list(out) == [2] * 3
    assert "widest index" in str(scope["kernel"].explain(out, ones(3)))
