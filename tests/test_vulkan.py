"""What is particular to Vulkan and Metal: windows, pauses, words and floats."""

import math
import re
import sys
from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import random_kernels
from cases import CASES, Data
from core_kernels import add, embedding
from machines import varied
from reference import assert_same
from test_floats import SPECIAL, assert_identical, mapped
from test_parity import same_as_the_cpu

import narrowgauge as ng
from narrowgauge.codegen.gpu.wgsl.forms import PLAIN, RESUMABLE, WINDOWED
from narrowgauge.runtime.devices import DRIVERS, Where, metal, vulkan, webgpu
from narrowgauge.target import find_target


class Watched(vulkan.Gpu):
    """The same device, with other limits. It notes the form of each dispatch."""

    def __init__(self, limits, ordinal):
        super().__init__(ordinal)
        self.forms = []
        vars(self).update(limits)

    def _run(self, kernel, form, *args):
        self.forms.append(form.name)
        super()._run(kernel, form, *args)


def with_limits(name, **limits):
    DRIVERS[name] = partial(Watched, limits)
    eager = varied(find_target("vulkan"), hot=0, resident=16)
    return replace(eager, name=name, gpu=replace(eager.gpu, driver=name))


VULKAN = with_limits("watched")
PAGED = with_limits("paged", page_bytes=256, buffer_bytes=1 << 13, slots=12, state_bytes=1 << 18)
SHORT_LOOPS = with_limits("short-loops", most_passes=60)  # a long loop pauses at every turn
LONG_LOOPS = with_limits("long-loops", most_passes=math.inf)  # as on most GPUs
BARE = with_limits("bare", features=set())  # as on Metal
each_limit = pytest.mark.parametrize(
    "target", [PAGED, SHORT_LOOPS, LONG_LOOPS], ids=lambda target: target.name
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def forms_of(function, target, *args, **how):
    """Those that were dispatched, in a call that gives what the CPU does."""
    (forms := Where(target).device.forms).clear()
    assert not same_as_the_cpu(function, target, *args, **how)
    return forms


# Windows and pauses


@pytest.mark.parametrize("name", ["softmax", "column_sum", "matmul", "conv2d", "rms_norm"])
def test_loops_that_shapes_keep_short_are_not_watched(name):
    case = CASES[name]
    assert {*forms_of(case.function, VULKAN, *case.arguments("cache"), rtol=1e-4)} == {PLAIN}


@each_limit
def test_random_kernels(target):
    assert None in [e for seed in range(3) for e in random_kernels.check(seed, 3, [target])]


@each_limit
@pytest.mark.parametrize("name", ["transpose", "matmul", "softmax"])
def test_blocks_pause_with_their_shared_memory(name, target, rng):
    args = CASES[name].make(Data(), *{"matmul": (70, 37, 65)}.get(name, (35, 1100)))
    forms = forms_of(CASES[name].function, target, *args, rtol=1e-4)
    assert (WINDOWED in forms) == (target is PAGED)


def test_arrays_take_a_slot_for_each_page_until_there_are_too_many(rng):
    a, b = rng.integers(-50, 50, (2, 5001), np.int8)
    assert forms_of(add, PAGED, a[:500], b[:500], a[:500]) in ([PLAIN], [RESUMABLE])
    assert {*forms_of(add, PAGED, a, b, a)} == {WINDOWED}


def test_a_gather_from_more_pages_than_there_are_slots(rng):
    table, ids = rng.random((3000, 3), np.float32), rng.integers(-3000, 3000, 200)
    forms = forms_of(embedding, PAGED, table, ids, np.zeros((200, 3), np.float32))
    assert {*forms} == {WINDOWED}


@each_limit
def test_the_first_error_is_raised_though_later_threads_fail_sooner(target, rng):
    def rows(x, ids, out):
        for i in range(ids.shape[0]):
            at = 0
            for j in range(ids.shape[1]):
                at = (at + x[ids[i, j]]) // 2
            out[i] = at

    x, ids = rng.integers(0, 99, 900), rng.integers(0, 900, (40, 12))
    ids[5, -1], ids[6:, 0] = 1234, 4321
    assert "1234" in str(same_as_the_cpu(rows, target, x, ids, np.zeros(40, int)))


@each_limit
def test_a_thread_pauses_with_its_own_array(target, rng):
    def modes(x, out):
        for i in range(x.shape[0]):
            counts = np.zeros(7, np.int16)
            for j in range(x.shape[1]):
                counts[x[i, j] % 7] += 1
            out[i] = counts[i % 7]

    forms_of(modes, target, rng.integers(0, 99, (30, 50)), np.zeros(30, int))


def scan(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


def test_a_scan_of_three_million_elements(rng):
    forms = forms_of(scan, VULKAN, rng.integers(0, 9, 3_000_000))
    assert {*forms} == {RESUMABLE} and 1 < len(forms) < 500


def test_neighbouring_threads_with_long_loops_in_different_places():
    def walk(lengths, out):
        for i in range(len(out)):
            state = i
            for phase in range(16):
                for _ in range(lengths[i, phase]):
                    state = (state * 5 + phase) % 1_000_003
            out[i] = state

    forms_of(walk, VULKAN, np.eye(16, dtype=np.int32) * 70_000, np.zeros(16, np.int32))


def test_a_loop_that_is_cut_unawares_is_an_error():
    def count(lengths, out):
        for i in range(len(out)):
            state = 0
            for _ in range(lengths[i]):
                state = (state * 5 + 1) % 1_000_003
            out[i] = state

    args = np.int32([100_000, 3]), np.zeros(2, np.int32)
    hopeful = with_limits("too-hopeful", most_passes=1 << 28)
    if Where(VULKAN).device.most_passes == math.inf:
        assert not same_as_the_cpu(count, hopeful, *args)
    else:
        with pytest.raises(ng.TargetError, match="ended a loop before its time"):
            ng.kernel(count, target=hopeful)(*args)


# Words


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.float16])
def test_threads_store_to_parts_of_one_word(dtype, rng):
    def scatter(x, places, out):
        for i in ng.prange(len(x)):
            out[places[i]] = x[i]

    def copy(x, out):
        for i in range(len(x)):
            out[i] = x[i]

    x = rng.integers(0, 99, 200_003).astype(dtype)
    forms_of(scatter, VULKAN, x, rng.permutation(len(x)), np.ones_like(x))
    forms_of(copy, VULKAN, x, np.ones_like(x))
    ng.kernel(copy, target=VULKAN)(x[1:6], (out := np.ones(9, dtype))[2:7])
    assert out.tolist() == [1, 1, *x[1:6], 1, 1]


def test_misaligned_elements_that_straddle_pages(rng):
    def mix(a, b, c):
        for i in range(len(a)):
            a[i], b[i], c[i] = a[i] // 3, b[i] * 2, c[i] + 1

    def outcome(target):
        records = np.zeros(400, "u1, i8, f2, f8")
        for name in records.dtype.names:
            records[name] = np.arange(400) % 250 * {"f1": -(2**40)}.get(name, 1)
        ng.kernel(mix, target=target)(records["f1"], records["f2"], records["f3"])
        return records

    assert_same(outcome(PAGED), outcome("cpu"))


@pytest.mark.parametrize("target", [VULKAN, PAGED], ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float32, np.float64])
def test_atomic_additions_that_collide_and_carry(dtype, target, rng):
    def scatter(ids, terms, out):
        for t in range(len(ids)):
            out[ids[t]] += terms[t]

    ids = rng.choice([0, 1, 2, 700, 4999], 100)
    terms = rng.integers(-99, 99, 100).astype(np.int8)
    terms = terms.astype(np.int32) << 24 if dtype is np.int64 else terms
    kernel, out = ng.kernel(scatter, target=target), np.zeros(5000, dtype)
    assert "atomically" in str(kernel.explain(ids, terms, out))
    forms_of(scatter, target, ids, terms, out)


def test_64_bit_integers_are_exact_on_a_device_without_them(rng):
    def mix(x, d, out, ratios):
        for i in range(len(x)):
            out[i] = ng.wrap(x[i] * x[i], np.int64) // d[i] + (x[i] >> i % 70) % 1_000_003
            ratios[i] = np.float32(x[i])

    x, d = (rng.integers(-(2**62), 2**62, 500) >> rng.integers(0, 62, 500) for _ in range(2))
    forms_of(mix, BARE, x, d | 2, np.zeros_like(x), np.zeros(500, np.float32))


# What a device cannot do


def test_what_a_device_lacks_is_refused_before_anything_runs():
    def both(x, y):
        for i in range(len(x)):
            x[i] = 1
        for i in range(len(y)):
            y[i] = y[i] * 2

    x = ng.to_device(np.zeros(9, np.int32), BARE)
    with pytest.raises(ng.TargetError, match=r"has no float64.*use float32"):
        ng.kernel(both, target=BARE)(x, np.ones(5))
    assert not x.numpy().any()
    with pytest.raises(ng.TargetError, match=r"a nest uses 3 arrays; .* takes 2"):
        ng.kernel(add, target=with_limits("few-slots", slots=2))(*np.ones((3, 9), np.float32))
    with pytest.raises(ng.TargetError, match=r"too little .*memory"):
        Where(VULKAN).device.allocate(2**39, x)


def test_devices_are_listed_and_missing_ones_explained(monkeypatch):
    devices = vulkan.found()
    assert devices[0]["name"] and devices[0]["largest binding"] >= 1 << 27
    with pytest.raises(ng.TargetError, match=f"no Vulkan device {len(devices)}"):
        ng.to_device(np.ones(1), "vulkan", len(devices))
    if sys.platform != "darwin":
        with pytest.raises(ng.TargetError, match=r"no Metal device.*macOS"):
            metal.found()
    monkeypatch.setattr(webgpu._api().gpu, "enumerate_adapters_sync", list)
    with pytest.raises(ng.TargetError, match="apt install mesa-vulkan-drivers"):
        vulkan.found()
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(ng.TargetError, match=re.escape("pip install '.[wgpu]'")):
        vulkan.found()


def test_metal_gets_the_shaders_that_vulkan_does():
    args = np.ones((3, 99), np.int8)
    ours, theirs = (ng.kernel(add, target=name).explain(*args).code for name in ("metal", "vulkan"))
    assert ours == theirs and "@compute" in ours


# Floats

on_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def anywhere(rng, dtype, count=20_000):
    info = np.finfo(dtype)
    with np.errstate(over="ignore"):
        edges = np.array(
            [*SPECIAL, info.max, info.tiny, info.smallest_subnormal, 2, -3, 0.5], dtype
        )
    drawn = rng.integers(0, 2**info.bits, (2, count), f"u{info.bits // 8}").view(dtype)
    return np.hstack([drawn, [np.repeat(edges, len(edges)), np.tile(edges, len(edges))]])


@on_floats
def test_quotients_roots_and_remainders_are_exact(dtype, rng):
    x, y = np.hstack([anywhere(rng, dtype), rng.integers(1, 999, (2, 9000)).astype(dtype)])
    with np.errstate(all="ignore"):
        for text in ("x[i] / y[i]", "np.sqrt(x[i])", "np.fmod(x[i], y[i])"):
            assert_identical(mapped(text, x, y, target=VULKAN), eval(text.replace("[i]", "")))


def is_normal(x):
    """Or not finite, or zero. A device may flush the rest."""
    return (x == 0) | ~(np.abs(x) < np.finfo(x.dtype).tiny)


@on_floats
def test_the_driver_is_kept_from_algebra(dtype, rng):
    def identities(x, y, out):
        for i in range(len(x)):
            a, b = x[i], y[i]
            out[i, 0], out[i, 1], out[i, 2], out[i, 3] = (a + b) - a, a - a, a * 0.0, a + 0.0
            out[i, 4], out[i, 5], out[i, 6] = not a < b, a == a, b if b > a else a
            out[i, 7], out[i, 8], out[i, 9] = a * b + a, (a + 0.1) + 0.2, np.rint(a)

    pairs = np.hstack([anywhere(rng, dtype, 0), rng.normal(size=(2, 999)).astype(dtype)])
    with np.errstate(all="ignore"):
        kept = is_normal(np.array([*pairs, pairs.sum(0), pairs.prod(0)])).all(0)
    x, y = np.ascontiguousarray(pairs[:, kept])
    ours, theirs = np.zeros((2, len(x), 10), dtype)
    ng.kernel(identities, target=VULKAN, strict=True)(x, y, ours)
    ng.kernel(identities, strict=True)(x, y, theirs)
    assert_identical(ours[is_normal(theirs)], theirs[is_normal(theirs)])


def test_a_long_sum_keeps_its_corrections():
    def total(x, n):
        result, k = np.float32(0), 0
        while k < n:
            result += x[k % 2]
            k += 1
        return result

    terms = np.float32([0.1, 0.1])
    assert ng.kernel(total, target=VULKAN)(terms, 10**6) == pytest.approx(1e5, 1e-6)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_round_as_numpy_does(dtype, rng):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    y = rng.permutation(x)
    with np.errstate(all="ignore"):
        kept = is_normal(np.float32([x, y, np.float32(x) * np.float32(y)])).all(0)
        assert_identical(mapped("x[i] * y[i]", x, y, target=VULKAN)[kept], (x * y)[kept])
