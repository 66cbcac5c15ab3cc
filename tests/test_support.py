"""The helpers that code has in place of libraries give the right bits."""

import ctypes
import itertools
import math
import random
import struct
from contextlib import contextmanager
from fractions import Fraction

import llvmlite.binding as llvm
import numpy as np
import pytest
from machines import CPU, CROSS

import narrowgauge as ng
from narrowgauge.codegen.machine import function_attributes, machine, to_object
from narrowgauge.codegen.support import emit_support

on_each = pytest.mark.parametrize("target", CROSS, ids=CROSS.get)


def imports(data, target):
    """The undefined symbols of an object."""
    sections = {s.name(): s.data() for s in llvm.ObjectFileRef.from_data(data).sections()}
    name_and_section = "<I10xH" if target.address_bits == 32 else "<I2xH16x"
    symbols, text = struct.iter_unpack(name_and_section, sections[b".symtab"]), sections[b".strtab"]
    names = (text[at:].partition(b"\0")[0] for at, section in symbols if not section)
    return {name.decode() for name in names} - {"", "_GLOBAL_OFFSET_TABLE_"}


def awkward(dtype, count, seed=0):
    """Pairs of floats: every two edges, any bits, subnormal numbers, and short fractions."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    edges = [0, 0.5, 1, 1.5, 2.5, 3, 1 + info.eps, 1 - info.epsneg, 0.5 - info.epsneg / 2]
    edges += [info.max, info.max * (1 - info.epsneg), 4 + 4 * info.eps]  # a carry past infinity
    edges += [info.tiny, info.smallest_subnormal, 1 / info.eps, 1 / info.eps - 0.5]
    edges = [sign * edge for edge in (*edges, math.inf, math.nan) for sign in (1.0, -1.0)]
    bits = rng.integers(0, 2**info.bits, (count, 2), f"u{info.bits // 8}")
    short = rng.integers(-999, 999, (count, 2)) / 8
    parts = [*itertools.product(edges, edges)], bits.view(dtype), short, rng.normal(size=(count, 2))
    pairs = np.concatenate([np.asarray(part, dtype) for part in parts])
    return np.concatenate([pairs, pairs[-2 * count :] * np.array([info.tiny, 1], dtype)])


def assert_same_bits(ours, theirs):
    same = ours.view(f"u{ours.itemsize}") == theirs.view(f"u{ours.itemsize}")
    wrong = np.argwhere(~(same | np.isnan(ours) & np.isnan(theirs)))
    assert not len(wrong), (wrong[0], ours[*wrong[0]], theirs[*wrong[0]])


def arithmetic(pairs, out):
    for i in range(len(pairs)):
        x, y = pairs[i, 0], pairs[i, 1]
        out[0, i], out[1, i], out[2, i], out[3, i] = x + y, x * y, x / y, np.sqrt(x)
        out[4, i], out[5, i], out[6, i] = np.fmod(x, y), np.floor(x), np.ceil(x)
        out[7, i], out[8, i], out[9, i] = np.trunc(x), np.rint(x), x < y


@on_each
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic(dtype, target):
    x, y = (pairs := awkward(dtype, 2000)).T
    ng.kernel(arithmetic, target=target)(pairs, out := np.zeros((10, len(pairs)), dtype))
    with np.errstate(all="ignore"):
        roundings = (function(x) for function in (np.floor, np.ceil, np.trunc, np.rint))
        expected = [x + y, x * y, x / y, np.sqrt(x), np.fmod(x, y), *roundings, x < y]
    assert_same_bits(out, np.array(expected, dtype))


@on_each
def test_float16(target):
    @ng.kernel(target=target)
    def convert(halves, singles, doubles, widened, narrowed):
        for i in range(len(halves)):
            widened[i], narrowed[0, i], narrowed[1, i] = halves[i], singles[i], doubles[i]

    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    widened, narrowed = np.zeros(2**16, np.float32), np.zeros((2, 2**16), np.float16)
    with np.errstate(all="ignore"):
        ties = (halves.astype(float) + np.roll(halves, 1)) / 2
        nudges = np.random.default_rng(0).choice([-1, 0, 1], 2**16)
        singles, doubles = (ties * (1 + nudges * 2.0**-23)).astype("f"), ties * (1 + nudges * 1e-15)
        singles[:3] = doubles[:3] = 65520, 1e30, 1e-30
        convert(halves, singles, doubles, widened, narrowed)
        assert_same_bits(widened, halves.astype(np.float32))
        assert_same_bits(narrowed, np.array([singles.astype("e"), doubles.astype("e")]))


def of_any_length(dtype, shape):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    numbers = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    numbers >>= rng.integers(0, info.bits, shape, dtype)
    numbers.flat[:4] = info.max, info.max, info.min, 1
    return numbers


@on_each
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_division_and_conversion_of_integers(dtype, target):
    @ng.kernel(target=target)
    def mixed(pairs, singles, doubles, out):
        for i in range(len(pairs)):
            x, y = pairs[i, 0], pairs[i, 1]
            singles[i], doubles[i] = x, x
            out[0, i], out[1, i] = x // y, x % y
            out[2, i], out[3, i] = int(singles[i] * 0.75), int(doubles[i] * 0.75)

    pairs = of_any_length(dtype, (3000, 2))
    x, y = pairs.T
    y[y == 0] = 3
    singles, doubles, out = np.zeros(3000, "f"), np.zeros(3000), np.zeros((4, 3000), dtype)
    mixed(pairs, singles, doubles, out)
    assert np.array_equal(singles, x.astype("f")) and np.array_equal(doubles, x.astype(float))
    back = [(floats * 0.75).astype(dtype) for floats in (singles, doubles)]
    assert np.array_equal(out, [x // y, x % y, *back])


@contextmanager
def loaded(text, *names):
    """Compiled for this processor."""
    builder = llvm.JITLibraryBuilder().add_object_img(to_object(text, CPU))
    for name in names:
        builder.export_symbol(name)
    jit = llvm.create_lljit_compiler(machine(CPU), use_jit_link=True)
    yield builder.link(jit, "helpers")


@pytest.mark.parametrize("operation", ["udiv", "urem", "sdiv", "srem"])
def test_the_cpu_divides_128_bits_with_no_library(operation):
    """LLVM makes such divisions by itself, when it counts a loop's iterations."""
    text = f"""define void @divide(ptr %p, ptr %q) {{
        %x = load i128, ptr %p, align 1
        %d = load i128, ptr %q, align 1
        %r = {operation} i128 %x, %d
        store i128 %r, ptr %p, align 1
        ret void }}"""
    rng, signed = random.Random(0), operation[0] == "s"
    assert b"ti3\0" in (data := to_object(text, CPU)) and not imports(data, CPU)
    with loaded(text, "divide") as library:
        divide = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)(library["divide"])
        for _ in range(1000):
            x, d = (rng.getrandbits(128) - (signed << 127) >> rng.randrange(128) or 1 for _ in "xd")
            p, q = (
                ctypes.create_string_buffer(n.to_bytes(16, "little", signed=signed)) for n in (x, d)
            )
            divide(p, q)
            quotient = math.trunc(Fraction(x, d))
            expected = quotient if operation.endswith("div") else x - quotient * d
            assert int.from_bytes(p.raw[:16], "little", signed=signed) == expected


@pytest.fixture(scope="module")
def helpers():
    """Those that no kernel can aim at."""
    names = "fma", "memmove", "memset"
    with loaded(emit_support(names, CPU, function_attributes(CPU)), *names) as library:
        yield library


def test_multiply_add_rounds_once(helpers):
    def exact(x, y, z):
        if not all(map(math.isfinite, (x, y, z))):
            return z if math.isfinite(x) and math.isfinite(y) else x * y + z
        total = Fraction(x) * Fraction(y) + Fraction(z)
        if abs(total) >= 2**1024 - 2**970:
            return math.inf if total > 0 else -math.inf
        return float(total) if total else x * y + z

    fma = ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(helpers["fma"])
    x, y = awkward(float, 500).T
    with np.errstate(all="ignore"):
        for z in (np.roll(x, 45), np.roll(y, 3), -x * y, x * y * 2.0**-53, x * y * -(2.0**54)):
            rows = np.array([x, y, z]).T.tolist()
            assert_same_bits(*(np.array([f(*row) for row in rows]) for f in (fma, exact)))


def test_bytes_are_moved_and_set_at_any_alignment(helpers):
    move, fill = (
        ctypes.CFUNCTYPE(*[ctypes.c_size_t] * 4)(helpers[name]) for name in ("memmove", "memset")
    )
    for to, start, size in itertools.product((0, 3, 8, 16), (0, 5, 8), (0, 1, 24, 29)):
        ours, expected = (np.arange(64, dtype=np.uint8) for _ in range(2))
        move(ours.ctypes.data + to, ours.ctypes.data + start, size)
        expected[to : to + size] = expected[start : start + size].copy()
        assert np.array_equal(ours, expected)
        fill(ours.ctypes.data + to, 0x1C5, size)
        expected[to : to + size] = 0xC5
        assert np.array_equal(ours, expected)
