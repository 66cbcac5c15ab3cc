"""What GPUs have that other targets lack: shared tiles, arrays that stay, and bound loops."""

import re

import numpy as np
import pytest
from cases import CASES, Data
from core_kernels import add, column_sum, embedding, softmax, transpose
from machines import EMULATED, GPUS
from test_parity import on, same_as_the_cpu

import narrowgauge as ng
from narrowgauge.runtime.devices import Where

on_each = on(GPUS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@on_each
@pytest.mark.parametrize("name", ["transpose", "matmul", "int8_matmul", "attention_scores"])
def test_tiles_in_shared_memory(name, target):
    sizes = {"transpose": (67, 45), "attention_scores": (2, 131, 35)}.get(name, (70, 37, 135))
    args = CASES[name].make(Data(), *sizes)
    assert not same_as_the_cpu(CASES[name].function, target, *args, rtol=1e-4)


@pytest.mark.parametrize("bins, is_atomic", [(1000, True), (2**32, False)])
def test_a_few_additions_do_not_survey_a_huge_table(bins, is_atomic):
    @ng.kernel(target="cuda")
    def count(ids, table):
        for i in range(len(ids)):
            table[ids[i]] += 1

    report = count.explain(ng.spec(300, "int64"), ng.spec(bins, "int64"))
    assert ("atomically" in str(report)) == is_atomic


@on_each
def test_arrays_stay_on_the_device(target):
    x, out = (ng.to_device(np.arange(600, dtype=np.float32), target) for _ in range(2))
    for _ in range(3):
        ng.kernel(add, target=target)(x, out, out)
    assert np.array_equal(out.numpy(), np.arange(600) * 4)
    assert repr(out) == "<float32[600] on a GPU>"
    with pytest.raises(ng.TargetError, match=r"an array is on .*:0, but the kernel is for 'cpu'"):
        ng.kernel(add).on("cpu")(x, x, out)
    with pytest.raises(
        ng.TargetError, match=r"the arrays are on (cpu and .*:0|.*:0 and cpu); move them to one"
    ):
        ng.blas.dot(x, np.ones(600, np.float32))


def test_only_a_kernel_with_checks_waits_and_scratch_is_freed():
    def normalise(x, out):
        total = np.float32(0)
        for i in range(len(x)):
            total += x[i]
        for i in range(len(x)):
            out[i] = x[i] * total

    target = EMULATED
    device = Where(target).device
    x, rows, ids = (
        ng.to_device(a, target) for a in (np.ones(9000, "f"), np.ones((9, 40), "f"), np.arange(9))
    )
    before = device.waits
    ng.kernel(softmax, target=target)(rows, rows)
    ng.kernel(normalise, target=target)(x, x)
    assert device.waits == before and not device.scratch
    ng.kernel(embedding, target=target)(rows, ids, ng.to_device(np.ones((9, 40), "f"), target))
    assert device.waits == before + 1
    assert x.numpy()[-1] == 9000


def launches(kernel, *args):
    """The threads in a block, and whether they share an array, for each launch."""
    text = kernel.explain(*args).stages["sums"]
    grids = re.findall(r"blockIdx\.x\((.*?)threadIdx\.x\(0, (\d+)\)", text, re.DOTALL)
    return [(int(threads), "empty" in between) for between, threads in grids]


@on_each
def test_schedules_that_bind_loops(target, rng):
    a, b = rng.integers(-9, 9, (2, 45, 70)).astype(np.float32)

    s = ng.kernel(transpose, target=target).schedule()
    block, thread = s.split(s.fuse(*s.loops("out")), 100)
    s.bind(block, "blockIdx.x")
    s.bind(thread, "threadIdx.x")
    s.build()(a, out := np.zeros((70, 45), np.float32))
    assert np.array_equal(out, a.T) and launches(s.build(), a, out) == [(128, False)]

    s = ng.kernel(column_sum, target=target).schedule()
    column, row = s.loops("total")
    s.bind(column, "blockIdx.x")
    s.bind(row, "threadIdx.x")
    s.build()(a, out := np.zeros(70, np.float32))
    assert np.array_equal(out, a.sum(0)) and launches(s.build(), a, out) == [(256, False)]

    s = ng.kernel(transpose, target=target).schedule()
    (i, down), (j, across) = (s.split(loop, 8) for loop in s.loops("out"))
    s.reorder(i, j, across, down)
    axes = "blockIdx.y", "blockIdx.x", "threadIdx.x", "threadIdx.y"
    for loop, axis in zip((i, j, across, down), axes, strict=True):
        s.bind(loop, axis)
    s.cache_read("x", j)
    s.build()(b, out := np.zeros((70, 45), np.float32))
    assert np.array_equal(out, b.T) and launches(s.build(), b, out) == [(64, True)]
