"""Hexagon and ARM under qemu: their objects, their address spaces, and the process that runs them.

test_parity.py compares their results with the CPU's.
"""

import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import llvmlite.binding as llvm
import numpy as np
import pytest
import test_gpu_large as large
import test_large
import torch
from core_kernels import add, embedding, softmax
from machines import CROSS
from numpy.lib.stride_tricks import as_strided
from reference import fenced
from test_large import copy, count_true, poke
from test_support import imports

import narrowgauge as ng
from narrowgauge import te
from narrowgauge.codegen.machine import to_object
from narrowgauge.errors import InternalError
from narrowgauge.runtime import emulated
from narrowgauge.runtime.emulated.guest import Guest
from narrowgauge.target import _cpu, find_target

on_each = pytest.mark.parametrize("target", CROSS.values())
on_32_bits = pytest.mark.parametrize("target", ["hexagon", "arm"])


@on_each
def test_an_object_needs_nothing_but_memory_for_large_scratch(target):
    def mixed(x, n, out):
        counts = np.zeros(1000, np.int32)
        for i in range(len(x)):
            counts[n[i] % 1000] += 1
            out[i] = np.fmod(np.sin(x[i]) / n[i], np.sqrt(x[i])) + int(x[i]) // n[i] + counts[7]

    def reverse(x):
        x[:] = x[::-1]

    def needs(function, *args):
        code = ng.kernel(function, target=row).explain(*args).code
        return imports(to_object(code, row), row)

    row = find_target(target)
    x, n = ng.spec(10**7, "float64"), ng.spec(10**7, "int64")
    assert not needs(mixed, x, n, ng.spec(10**7, "float16"))
    assert needs(reverse, x) == {"calloc", "free"}


def test_an_aarch64_host_takes_that_row(monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "aarch64-conda-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "neoverse-v2")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: {"neon": True, "sve2": True})
    host, row = _cpu.__wrapped__(), find_target("aarch64")
    monkeypatch.undo()
    assert (host.name, host.cpu, host.simd, host.registers) == ("cpu", "neoverse-v2", row.simd, 32)
    rows = ng.spec((4000, 4000), "float32")
    report = ng.kernel(softmax, target=host).explain(rows, rows)
    assert ".4s" in report.assembly and "on threads" in str(report)


# Sizes


def trap(test, *args, fits):
    """A test of large arrays, and whether 32 bits can address its arrays."""
    title = "-".join(map(str, (test.__name__.removeprefix("test_"), *args)))
    return pytest.param(partial(test, *args), fits, id=title)


@on_each
@pytest.mark.parametrize(
    ("case", "fits"),
    [
        trap(large.test_the_last_element_of_a_huge_matrix, (2, 2**30 + 1), fits=True),
        trap(large.test_the_last_element_of_a_huge_matrix, (65536, 65536), fits=False),
        trap(large.test_a_large_call_between_small_ones, fits=False),
        trap(test_large.test_a_product_of_loaded_int32s, fits=False),
        trap(test_large.test_a_small_view_with_large_strides, -1, fits=False),
        trap(large.test_gather_at_the_ends_of_a_table, "int64", fits=True),
        trap(large.test_a_wrapped_value_has_the_range_of_its_dtype, fits=True),
        trap(large.test_scatter_at_a_uint8_index, fits=True),
        trap(large.test_a_batch_axis_past_65535, fits=True),
    ],
)
def test_traps_of_narrow_indices(case, fits, target):
    if fits or target == "aarch64":
        case(partial(ng.kernel, target=target))
    else:
        with pytest.raises(ng.TargetError, match="address space"):
            case(partial(ng.kernel, target=target))


@on_each
@pytest.mark.parametrize("direction", [1, -1])
def test_byte_offsets_past_2_to_the_31(direction, target):
    view = np.zeros(2**29 + 2**24, np.float32)[:: 2**23][::direction]
    view[:] = np.arange(66)
    copy.on(target)(view, out := np.zeros(66, np.float32))
    assert np.array_equal(out, view)
    copy.on(target)(-out, view)
    assert np.array_equal(-out, view)


@on_32_bits
def test_integers_have_64_bits_though_addresses_have_32(target):
    @ng.kernel(target=target)
    def far(x, ids, first):
        total = 0
        for i in range(first, len(x)):
            total += i * x[i, ids[i % 2]]
        return total, len(x)

    x, n = np.broadcast_to(np.int8([1, 2, 3, 4]), (2**40, 4)), 2**40
    assert far(x, np.array([3, -1]), n - 100) == (4 * sum(range(n - 100, n)), n)
    with pytest.raises(IndexError, match=f"index {2**32 + 3} is out of bounds"):
        far(x, np.array([3, 2**32 + 3]), n - 100)
    with pytest.raises(OverflowError, match="needs more than 64 bits"):
        far(np.broadcast_to(np.int8(99), (2**60, 4)), np.array([0, 0]), 2**60 - 9)


@pytest.mark.slow
@on_each
def test_counting_past_2_to_the_31(target):
    assert count_true.on(target)(np.broadcast_to(True, 3 * 2**30)) == 3_221_225_472


@pytest.mark.slow
@on_each
def test_adding_past_2_to_the_31(target):
    """In place, so that 32 bits can address it."""
    x = large.pattern(2**31 + 8)
    ng.kernel(add, target=target)(x, x, x)
    period = 2 * large.pattern(101 << 20)
    for at in range(0, len(x), len(period)):
        assert np.array_equal(x[at : at + len(period)], period[: len(x) - at])


@pytest.mark.slow
@on_each
@pytest.mark.parametrize("shape", [(49152, 49152), (1, 2**31 - 8)])
def test_fusing_and_splitting_near_2_to_the_31(shape, target):
    extents = te.var("m", "int32"), te.var("n", "int32")
    ones = te.compute(extents, lambda i, j: te.const(1, "int8"), "out")
    s = te.kernel([ones], target=target).schedule()
    s.vectorize(s.split(s.fuse(*s.loops("out")), 256)[1])
    s.build()(out := np.zeros(shape, np.int8))
    assert out.all()


@on_32_bits
def test_what_32_bits_cannot_address_is_refused(target):
    kernel = poke.on(target)
    assert kernel.explain(ng.spec((65535, 65537), "int8"), 0, 0, 1).assembly
    for spec in (ng.spec((65536, 65536), "int8"), ng.spec((2, 2), "int32", (-(2**30), 1))):
        with pytest.raises(ng.TargetError, match=f"`x` spans .* 32-bit address .* '{target}'"):
            kernel.explain(spec, 0, 0, 1)
    # Each of these would fit alone.
    a, b, out = (np.zeros(2**31 - 1, np.int8)[:: 2**30 - 1] for _ in range(3))
    a[:] = 1
    with pytest.raises(ng.TargetError, match="do not fit in the address space"):
        ng.kernel(add, target=target)(a, b, out)
    # The variant with no guard admits any size.
    unguarded = poke.on(replace(find_target(target), variants=0))
    big = np.zeros((2, 2**32), np.int8)
    assert unguarded(np.zeros((2, 2), np.int8), 1, 0, 5) == 5
    with pytest.raises(ng.TargetError, match="address space"):
        unguarded(big, 1, 0, 5)
    assert not (out.any() or big[0, 0] or big[1, 0])


@on_each
def test_memory_that_cannot_be_had(target):
    @ng.kernel(target=target)
    def arrays(n, m):
        scratch, out = np.zeros(n, np.int8), np.zeros(m, np.int8)
        for i in range(5):
            scratch[i * 3 % n] += 1
            out[i] += scratch[i]
        return out

    for size in (2**50, *[2**32 + 8, 2**32 - 8] * (target != "aarch64")):
        for args in ((size, 8), (8, size)):
            with pytest.raises(MemoryError, match=r"cannot allocate `np\.zeros"):
                arrays(*args)
    assert arrays(8, 6).tolist() == [1, 0, 0, 1, 1, 0]


# Memory


@on_each
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32])
def test_vectors_stay_within_the_pages_of_their_arrays(dtype, target):
    @ng.kernel(target=target)
    def smooth(x, out):
        for i in range(len(out)):
            out[i] = (x[i] + x[i + 1] + x[2 * i]) // 4

    @ng.kernel(target=target)
    def backward(x, out):
        for i in range(len(out)):
            out[i] = x[len(x) - 1 - i] >> 1

    for n, at_end in zip((1025, 1025, 1024, 1024, 1151, 1151, 3, 3), (0, 1) * 4, strict=True):
        x, out = (fenced(np.arange(size).astype(dtype), at_end) for size in (2 * n - 1, n))
        smooth(x, out)
        assert np.array_equal(out, (x[:n].astype(int) + x[1 : n + 1] + x[::2]) // 4)
        backward(x := fenced(x[:n], at_end), out)
        assert np.array_equal(out, x[::-1] >> 1)


@on_each
@pytest.mark.parametrize("step", [1, -1])
def test_a_stray_access_would_be_seen(step, target, monkeypatch, tmp_path):
    """The kernel is told that its array has one element more than it has."""
    inputs = emulated.Call._inputs

    def longer(call, values):
        address, extent, *rest = inputs(call, values)
        return address, extent + 1, *rest

    monkeypatch.chdir(tmp_path)  # where qemu may dump core
    monkeypatch.setattr(emulated.Call, "_inputs", longer)
    with pytest.raises(InternalError, match="Segmentation fault"):
        count_true.on(target)(fenced(np.ones(100, bool), step > 0)[::step])


@on_each
def test_only_the_elements_of_written_arrays_come_back(target):
    data = np.arange(40, dtype=np.int16)
    windows = as_strided(data, (30, 30), (2, 0))
    assert poke.on(target)(windows, 7, 20, -1) == data[7] == -1
    assert poke.on(target)(data.reshape(4, 10)[::-2, 1::3], 1, 2, 0) == data[17] == 0
    assert poke.on(target)(data.reshape(4, 10).T, 9, 3, 0) == data[39] == 0
    assert np.flatnonzero(data != np.arange(40)).tolist() == [7, 17, 39]


@on_each
def test_new_arrays_and_scratch_in_a_loop(target):
    @ng.kernel(target=target)
    def counts(x, scale, flag):
        out, empty = np.zeros((2, len(x)), np.float32), np.zeros((0, len(x)))
        for i in range(len(x)):
            seen = np.zeros(x[i], np.int16)
            for j in range(x[i]):
                seen[j * j % x[i]] += 1
            out[int(flag), i] = seen[0] * scale
        return out, empty, x

    x = torch.tensor([4, 90_000, 9, 1, 100_000])
    out, empty, same = counts(x, 0.5, True)
    assert out.tolist() == [[0] * 5, [1, 150, 1.5, 0.5, 50]]
    assert empty.shape == (0, 5) and same is x


@on_each
def test_a_lost_bet(target):
    kernel, rows = ng.kernel(embedding, target=target), np.arange(40).reshape(10, 4)
    for first, is_hopeful in ((0, True), (-5, False), (0, False)):
        kernel(rows, ids := np.arange(first, first + 9), out := np.zeros((9, 4), int))
        assert np.array_equal(out, rows[ids])
        assert [family.hopeful for family in kernel._families.values()] == [is_hopeful]


@on_each
def test_a_tensor_expression(target):
    n = te.var("n", "int32")
    x = te.placeholder((n, 3), "int32")
    k = te.reduce_axis((0, 3))
    mean = te.compute((n,), lambda i: te.sum(x[i, k], axis=k) // 3)
    kernel, out = te.kernel([x, mean], target=target), np.zeros(2000, np.int32)
    for most in (100, 2**29):
        data = np.random.default_rng(0).integers(-most, most, (2000, 3), np.int32)
        kernel(data, out)
        assert np.array_equal(out, data.sum(1) // 3)
    with pytest.raises(OverflowError, match="`n`"):
        kernel(np.broadcast_to(data[0], (2**32 + 8, 3)), out)


# The process


@pytest.fixture
def processes(monkeypatch):
    """Those that start running a kernel from now on."""
    seen, start = [], Guest.start

    def noted(guest, *args):
        start(guest, *args)
        seen.append(guest._process)

    monkeypatch.setattr(Guest, "start", noted)
    return seen


def test_calls_from_threads_leave_nothing_behind(processes):
    kernel, rows = count_true.on("aarch64"), np.tri(8, dtype=bool)
    kernel(rows[0])
    files = len(os.listdir("/proc/self/fd"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(kernel, rows)) == list(range(1, 9))
    assert [process.returncode for process in processes] == [-signal.SIGKILL] * 9
    assert len(os.listdir("/proc/self/fd")) <= files


def test_ctrl_c_ends_the_emulator(processes):
    @ng.kernel(target="hexagon")
    def orbit(x, goal):
        while x != goal:
            x = x * 3 % 1000
        return x

    def press():
        while not processes:
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        orbit(1, 2)
    assert processes[0].returncode == -signal.SIGKILL


@pytest.mark.parametrize(("present", "package"), [("ld.lld", "qemu-user"), ("qemu-hexagon", "lld")])
def test_a_missing_tool_is_named(present, package, tmp_path, monkeypatch):
    (tmp_path / present).symlink_to(shutil.which(present))
    monkeypatch.setenv("PATH", str(tmp_path))
    number = len(package)  # a kernel that is not in the cache
    kernel = ng.kernel(lambda x: x + number, target="hexagon")
    assert kernel.explain(1).assembly
    for attempt in (partial(kernel, 1), partial(emulated.found, find_target("hexagon"))):
        with pytest.raises(ng.TargetError, match=f"is not on PATH; run: apt install {package}"):
            attempt()


def test_a_new_process_takes_the_executable_from_the_cache(python):
    script = """
        import os
        import narrowgauge as ng
        from narrowgauge import pipeline

        os.close(0)  # as in a daemon
        stages = []
        pipeline.observers.append(lambda stage, program: stages.append(stage))

        @ng.kernel
        def ratio(a, b):
            return a // b

        print(ratio.on("hexagon")(2**40, 3), ratio.on("arm")(2**40, 5), bool(stages))
    """
    results = [str(2**40 // 3), str(2**40 // 5)]
    assert python(script) == [*results, "True"]
    assert python(script) == [*results, "False"]
