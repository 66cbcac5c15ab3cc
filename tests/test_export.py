"""Exported kernels, called through their headers: variants, results, errors and specs."""

import math
import re
import sys
from dataclasses import replace
from pathlib import Path

import exported
import numpy as np
import pytest
from exported import InC, free
from reference import assert_same

import narrowgauge as ng
from narrowgauge import te
from narrowgauge.__main__ import main
from narrowgauge.commands._arguments import parse_arguments
from narrowgauge.explain.bits import inner_bits
from narrowgauge.export.parameters import read_specs
from narrowgauge.export.processors import find_processor
from narrowgauge.export.variants import compile_variants

VECTOR, MATRIX = ng.spec("n", "float32"), ng.spec((None, None), "float32")
SQUARES = np.arange(300, dtype=np.int16) ** 2 % 1000
COUNTS, HUGE = np.zeros(4), np.broadcast_to(0.0, 2**40)


def numbers(*shape, dtype=np.float32):
    return np.arange(math.prod(shape)).astype(dtype).reshape(shape)


def agree(kernel, in_c, *args, **dims):
    """Asserts that C gets the result or the message that Python does, and gives the variant."""
    ours = [
        arg.copy() if isinstance(arg, np.ndarray) and arg.flags.c_contiguous else arg
        for arg in args
    ]
    try:
        expected = kernel(*args)
    except Exception as error:
        with pytest.raises(type(error)):
            in_c(*ours, **dims)
        report = in_c.report
        where = f"{report.file.decode()}:{report.line}: in {report.function.decode()}"
        assert str(error).endswith(
            f"{where}: {report.message.decode()}\n    {report.source.decode()}"
        )
    else:
        assert_same(in_c(*ours, **dims), expected, 1e-6)
        for pair in zip(ours, args, strict=True):
            if isinstance(pair[0], np.ndarray):
                assert_same(*pair, 1e-6)
    return in_c.variant


@ng.kernel
def add(x, y, out):
    for i in range(len(out)):
        out[i] = x[i] + y[i]


@ng.kernel
def convolve(x, taps, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = sum(x[i, 2 * j + k] * taps[k] for k in range(len(taps)))


@pytest.fixture(scope="module")
def add_in_c():
    return InC(add, VECTOR, VECTOR, VECTOR)


# Variants


def test_overlap_picks_a_variant_and_keeps_the_sources_order(add_in_c):
    def run(x, y, out):
        ours, theirs = numbers(100), numbers(100)
        add_in_c(ours[x], ours[y], ours[out], n=30)
        add.python_function(theirs[x], theirs[y], theirs[out])
        assert_same(ours, theirs)
        return add_in_c.variant

    first, second, third, shifted = (slice(at, at + 30) for at in (0, 30, 60, 1))
    assert run(first, second, third) == "typical"
    assert run(first, second, first) == "out is x"
    assert run(first, second, second) == "out is y"
    assert run(first, third, shifted) == "checked"


def test_variants_go_from_narrow_to_wide():
    options = replace(add._options, target=find_processor(add._options.target, None))
    call = read_specs(add._definition, options.target, [VECTOR] * 3, {})
    bits = {v.name: inner_bits(v.program) for v in compile_variants(call, options)}
    assert [bits[name] for name in ("typical", "large", "64-bit")] == [32, 32, 64]


def test_one_object_takes_small_and_huge_arrays():
    def corners(x):
        for i in range(x.shape[0]):
            for j in range(x.shape[1] - 40, x.shape[1]):
                x[i, j] = i + 1

    in_c, seen = InC(ng.kernel(corners), ng.spec((None, None), "int8")), []
    for shape in ((3, 50), (100, 2**26), (2, 2**32 + 50), (3, 50)):
        in_c(x := np.zeros(shape, np.int8))
        assert (x[:, -40:] == np.arange(1, len(x) + 1)[:, None]).all() and not x[:, -41].any()
        seen.append(in_c.variant)
    assert seen[0] == seen[3] == "typical" and len(set(seen)) > 1 and "checked" not in seen


def test_free_extents_get_a_quick_variant_whatever_the_relation_between_them():
    in_c = InC(convolve, MATRIX, ng.spec(None, "float32"), MATRIX)
    for taps, spare in ((3, 0), (40, 0), (5, 7)):
        x, out = numbers(5, 2 * 19 + taps + spare), numbers(5, 20)
        assert agree(convolve, in_c, x, numbers(taps), out) in ("typical", "ordinary")
    assert agree(convolve, in_c, numbers(5, 40), numbers(3), numbers(5, 20)) == "checked"
    assert (in_c.report.array, in_c.report.axis, in_c.report.value) == (b"x", 1, 40)


def test_fixed_and_bounded_extents_leave_less_to_the_call():
    fixed = InC(add, *[ng.spec(1000, "float32")] * 3)
    assert [name for *_, name in fixed.parameters] == ["x", "y", "out"]
    assert fixed.variants == ["typical", "out is x", "out is y", "checked"]
    bounded = InC(add, ng.spec(ng.dim("n", min=1, max=4096), "float32"), VECTOR, VECTOR)
    assert bounded.variants == fixed.variants
    assert agree(add, bounded, *(numbers(4096) for _ in range(3)), n=4096) == "typical"
    for n in (0, 4097, -1, 2**32 + 5):
        with pytest.raises(
            ValueError, match=f"`n` is {n}, but must be at least 1 and at most 4096"
        ):
            bounded(*(numbers(5) for _ in range(3)), n=n)
        assert (bounded.report.value, bounded.report.array, bounded.variant) == (n, b"x", "")


def test_a_lost_bet_runs_again_exactly():
    @ng.kernel
    def take(table, ids, out):
        for i in range(len(out)):
            out[i] = table[ids[i]]

    in_c = InC(take, ng.spec(None, "float32"), ng.spec("n", "int64"), VECTOR)
    for last, variant in ((3, "typical"), (-1, "ordinary, with no bets"), (2**32 + 3, None)):
        ids = np.array([1] * 20 + [last])
        assert agree(take, in_c, numbers(9), ids, numbers(21), n=21) == (variant or in_c.variant)
    assert (in_c.code, in_c.report.value, in_c.report.array) == (1, 2**32 + 3, b"table")


def test_a_table_may_be_shorter_than_its_subscripts_dtype():
    @ng.kernel
    def recolour(table, x):
        for i in range(len(x)):
            x[i] = table[x[i]]

    in_c = InC(recolour, *[ng.spec(None, "uint8")] * 2)
    for length, variant in ((256, "typical"), (10, "small")):
        table = numbers(length, dtype=np.uint8)[::-1].copy()
        assert agree(recolour, in_c, table, numbers(99, dtype=np.uint8) % 10) == variant


def test_strides_are_free_or_fixed():
    @ng.kernel
    def double(x, out):
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                out[i, j] = 2 * x[i, j]

    in_c, big = InC(double, free(numbers(2, 2).T), MATRIX), numbers(40, 60)
    views = big[:9, :20], big[:18:2, :60:3], big.T[:9, :20], big[::-1, ::-2][:9, :20]
    variants = [agree(double, in_c, view, numbers(9, 20)) for view in views]
    assert variants == ["ordinary", "strided", "strided", "checked"]
    agree(double, in_c, np.broadcast_to(big[0, :20], (9, 20)), numbers(9, 20))
    pitched = InC(double, MATRIX, ng.spec((None, None), "float32", (60, 1)))
    pitched(numbers(9, 20), big[:9, :20])
    assert pitched.variant in ("typical", "ordinary")
    assert (big[:9, :20] == 2 * numbers(9, 20)).all() and (
        big[:, 20:] == numbers(40, 60)[:, 20:]
    ).all()


@pytest.mark.parametrize("seed", range(4))
def test_random_kernels(seed):
    assert exported.check(seed)


# Arguments and results


def test_every_kind_of_argument():
    @ng.kernel
    def mixed(flag, count, scale, single, pair, huge, turn, dtype, nothing, halves, shift=3):
        halves[0] += single
        return (
            not flag,
            dtype(count) + pair[0] * shift + SQUARES[count],
            (scale * pair[1][1], single * 2, math.sin(scale) ** 1.5, math.exp(single)),
            huge - 1,
            (turn * 1j).real,
            nothing is None,
        )

    args = [True, 5, 0.25, np.float32(1.5), (2, numbers(2)), np.uint64(7), 1 + 2j, np.int16, None]
    in_c = InC(mixed, *args, numbers(1, dtype=np.float16))
    types = " ".join(type for type, *_ in in_c.parameters)
    assert types.startswith(
        "bool int64_t double float int64_t float uint64_t double double uint16_t"
    )
    args[:2], args[5] = (False, 299), 2**63
    halves = np.ones(1, np.float16)
    result = in_c(*args, halves, 4, turn_0=1.0, turn_1=2.0)
    first, second, floats, *rest = mixed(*args, halves.copy(), 4)
    assert_same(result, (first, second, *floats, *rest), 1e-6)
    assert halves[0] == 2.5


def test_an_integer_argument_may_be_bounded_or_be_an_extent():
    @ng.kernel
    def fill(out, n, step):
        for i in range(0, n, step):
            out[i] = step

    in_c = InC(fill, VECTOR, ng.dim("n"), range(1, 9))
    assert [name for *_, name in in_c.parameters] == ["out", "n", "step"]
    for step in (1, 3, 8):
        assert agree(fill, in_c, numbers(50), 50, step) != "checked"
    with pytest.raises(ValueError, match="`step` is 0, but must be at least 1 and at most 8"):
        in_c(numbers(50), 50, 0)


def test_complex_arrays():
    @ng.kernel
    def total(z):
        result = np.complex64(0)
        for i in range(len(z)):
            result += z[i] * z[i]
        return result

    z = (numbers(7) + 2j).astype(np.complex64)
    in_c = InC(total, ng.spec("n", "complex64"))
    assert complex(*in_c(z, z_0=z.ctypes.data, n=7)) == (z * z).sum()


def test_integer_results_are_exact_or_refused():
    @ng.kernel
    def digest(x):
        h = 0xCBF29CE484222325
        for i in range(len(x)):
            h = (h ^ x[i]) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
        return h

    in_c = InC(digest, ng.spec(None, "uint8"))
    assert in_c.parameters[-1][0] == "uint64_t"
    for n in (0, 9):
        agree(digest, in_c, numbers(n, dtype=np.uint8))
    both = InC(ng.kernel(lambda x: x[0] + x[1]), ng.spec(2, "int64"))
    assert both(np.array([-(2**62), -(2**62)])) == -(2**63)
    with pytest.raises(OverflowError, match=f"{2**63} does not fit int64"):
        both(np.array([2**62, 2**62]))


def test_returns_of_several_types_and_of_none():
    @ng.kernel
    def mean(x):
        if len(x) == 1:
            return -7
        if len(x):
            return x.sum() / len(x)

    in_c = InC(mean, ng.spec(None, "float64"))
    assert [in_c(numbers(n, dtype=float)) for n in (1, 4, 0)] == [-7.0, 1.5, None]
    assert f"NG_NO_RESULT = {in_c.code} " in in_c.header and not in_c.report.exception


def test_arrays_and_views_as_results():
    @ng.kernel
    def pieces(x, k):
        outer = np.zeros((len(x), k), np.int32)
        for i in range(len(x)):
            outer[i, i % k] = i
        return outer[1:, ::-1].T, x[::2, 1], SQUARES[3:9], len(x)

    in_c = InC(pieces, ng.spec((None, 3), "float32"), 2)
    for rows, k in ((5, 2), (3000, 7), (5, -1), (5, 2**55)):
        agree(pieces, in_c, numbers(rows, 3), k)
    assert in_c.report.exception == b"MemoryError"


def test_errors_have_pythons_messages():
    class Peculiar(Exception):
        pass

    @ng.kernel
    def fussy(x, n):
        assert n != 1, f"{n} is one, and {x[0]} is large"
        if n == 2:
            raise Peculiar("größer")
        x[n % 7 - 3] = 10 // (n - 3) + n

    in_c, codes = InC(fussy, ng.spec(3, "uint64"), 0), []
    for n in (1, 3, 6, -(2**63), 4):
        agree(fussy, in_c, np.full(3, 2**64 - 1, np.uint64), n)
        codes.append(re.search(rf"NG_(\w+) = {in_c.code},", in_c.header)[1])
    assert codes == [
        "ASSERTION_ERROR",
        "ZERO_DIVISION_ERROR",
        "INDEX_ERROR",
        "OVERFLOW_ERROR",
        "OK",
    ]
    with pytest.raises(Exception, match="größer"):
        in_c(np.zeros(3, np.uint64), 2)
    assert f"NG_OTHER_ERROR = {in_c.code}," in in_c.header and in_c.report.exception == b"Peculiar"


@pytest.mark.parametrize("lead", ["", "a"])
def test_a_long_message_ends_with_a_whole_character(lead):
    text = lead + "é" * 400

    def complain():
        raise ValueError(text)

    with pytest.raises(ValueError) as raised:
        InC(ng.kernel(complain))()
    assert str(raised.value) == lead + "é" * 255


def test_arrays_that_cannot_exist_are_refused_at_the_call():
    in_c = InC(ng.kernel(lambda x: x.size), free(numbers(2, 2).T))

    def call(address=4096, shape=(2, 3), strides=(3, 1)):
        sizes = {
            f"x_{k}_{at}": n
            for k, ns in (("shape", shape), ("stride", strides))
            for at, n in enumerate(ns)
        }
        return in_c(address, **sizes)

    assert call(0, (0, 3)) == 0 and call(shape=(2**30, 2**30), strides=(0, 0)) == 2**60
    for change, kind, message in (
        ({"address": 0}, ValueError, r"`x`, of shape \[2, 3\], is a null pointer"),
        ({"address": 4098}, ValueError, "is not aligned to 4 bytes"),
        ({"shape": (2, -3)}, ValueError, r"`x.shape\[1\]` is -3, but must be at least 0"),
        ({"shape": (2**32, 2**32), "strides": (0, 0)}, ng.TargetError, "past a 64-bit address"),
        ({"strides": (2**62, 1)}, ng.TargetError, "past a 64-bit address"),
        ({"strides": (1, -(2**63))}, ng.TargetError, "past a 64-bit address"),
    ):
        with pytest.raises(kind, match=message):
            call(**change)


# Tensor expressions and schedules


def test_a_tensor_expression_needs_no_specs():
    n, shift = te.var("n", "int32"), te.var("shift")
    x = te.placeholder((n, 4), "int32", name="x")
    sums = te.compute((n - 1, 4), lambda i, j: x[i, j] + x[i + 1, j] + shift, name="sums")
    in_c = InC(kernel := te.kernel([x, shift, sums]))
    assert [name for *_, name in in_c.parameters] == ["x", "shift", "sums", "n", "sums_shape_0"]
    data = numbers(50, 4, dtype=np.int32)
    assert agree(kernel, in_c, data, 3, data[1:].copy(), n=50) == "typical"
    agree(kernel, in_c, data, 3, data.copy(), n=50)
    assert (in_c.report.array, in_c.report.axis, in_c.report.value) == (b"sums", 0, 50)
    expected = data[:-1] + data[1:]
    in_c(data, 0, data[1:], n=50)  # its loads see the arguments as they were at the call
    assert_same(data[1:], expected)
    with pytest.raises(OverflowError, match="4294967304 does not fit int32"):
        in_c(data, 0, data, n=2**32 + 8)


def test_a_schedule_is_kept(tmp_path):
    schedule = add.schedule()
    _, inner = schedule.split(*schedule.loops("out"), 24)
    schedule.unroll(inner)
    in_c = InC(scheduled := schedule.build(), VECTOR, VECTOR, VECTOR)
    assert agree(add, in_c, numbers(77), numbers(77), numbers(77), n=77) == "typical"
    objects = [
        k.export(tmp_path / "k", *[VECTOR] * 3).object.read_bytes() for k in (add, scheduled, add)
    ]
    assert objects[0] == objects[2] != objects[1]


# Refusals and files


def reads_a_huge_global(x):
    return HUGE[len(x)]


def writes_a_global(x):
    COUNTS[0] = x[0]


def returns_two_forms(x):
    if x[0]:
        return 1, 2
    return 1


def returns_two_ranks(x):
    if x[0]:
        return x
    return x[0]


@pytest.mark.parametrize(
    ("kernel", "specs", "options", "kind", "message"),
    [
        (add.on("cuda"), [VECTOR] * 3, {}, ng.TargetError, "cannot be exported"),
        (add, [VECTOR] * 3, {"processor": "z80"}, ng.TargetError, "use one of: x86-64, "),
        (add.on("arm"), [VECTOR] * 3, {"processor": "native"}, ng.TargetError, "no processor"),
        (add, [VECTOR], {}, TypeError, "needs a spec for each of: x, y, out"),
        (add, [ng.spec(ng.dim("n", max=k), "int8") for k in (1, 2, 3)], {}, ValueError, "one name"),
        (add, [ng.spec(2**63, "int8")] * 3, {}, ng.TargetError, "past any address space"),
        (add.on("arm"), [ng.spec(2**30, "int32")] * 3, {}, ng.TargetError, "32-bit address"),
        (add.on("arm"), [ng.spec(range(2**32, 2**33), "int8")] * 3, {}, ng.TargetError, "32-bit"),
        (add.on("hexagon"), [ng.spec(2, "int8", [-(2**32)])] * 3, {}, ng.TargetError, "32-bit"),
        (ng.kernel(writes_a_global), [VECTOR], {}, TypeError, "global array `COUNTS`"),
        (ng.kernel(reads_a_huge_global), [VECTOR], {}, TypeError, "`HUGE` is past 32 MiB"),
        (ng.kernel(returns_two_forms), [VECTOR], {}, TypeError, "tuple of the same shape"),
        (ng.kernel(returns_two_ranks), [VECTOR], {}, TypeError, "one dtype and rank"),
    ],
)
def test_refusals_leave_the_old_files(tmp_path, kernel, specs, options, kind, message):
    for name in ("k.o", "k.h"):
        (tmp_path / name).write_text("old")
    with pytest.raises(kind, match=message):
        kernel.export(tmp_path / "k", *specs, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"]


def test_paths(tmp_path, monkeypatch):
    kernel = ng.kernel(lambda: 1)
    made = kernel.export(tmp_path / "new" / "one.v2.o")
    assert made == (tmp_path / "new/one.v2.o", tmp_path / "new/one.v2.h", "ng_one_v2")
    for path, message in ((f"{tmp_path}/", "no file name"), (tmp_path / "k.so", "not a .so")):
        with pytest.raises(ValueError, match=message):
            kernel.export(path)
    made.object.write_text("old")
    write = Path.write_bytes

    def with_no_room_for_headers(path, data):
        write(path, data[:9])
        if path.suffix == ".h":
            raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", with_no_room_for_headers)
        kernel.export(made.header)
    assert made.header.read_text().endswith("#endif\n")
    made.header.unlink()
    made.header.mkdir()
    with pytest.raises(IsADirectoryError):
        kernel.export(made.object)
    assert made.object.read_text() == "old" and len([*made.object.parent.iterdir()]) == 2


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: ng.spec(-1, "int8"), ValueError),
        (lambda: ng.spec(range(-1, 5), "int8"), ValueError),
        (lambda: ng.spec(range(0, 8, 2), "int8"), ValueError),
        (lambda: ng.spec(range(0), "int8"), ValueError),
        (lambda: ng.spec((2, 2), "int8", [1]), ValueError),
        (lambda: ng.spec(2.5, "int8"), TypeError),
        (lambda: ng.dim(min=3, typical=2), ValueError),
        (lambda: ng.dim(max=2**63), OverflowError),
        (lambda: ng.dim(4096), TypeError),
    ],
)
def test_bad_specs(make, kind):
    with pytest.raises(kind):
        make()


# The shell


def test_arguments_in_the_shell():
    texts = "int8[2**20, 3]", "bool[()]", "float32[n(max=9), :, 1:5]", "bfloat16[n].strides[-2]"
    args, keywords = parse_arguments(
        [*texts, "(-3, None)", "k=float32(0.5)", "range(1, 9)", "int8"]
    )
    n = ng.dim("n", max=9)
    assert args == [
        ng.spec((2**20, 3), "int8"),
        ng.spec((), "bool"),
        ng.spec((n, None, range(1, 5)), "float32"),
        ng.spec(n, "bfloat16", [-2]),
        (-3, None),
        range(1, 9),
        np.dtype("int8"),
    ]
    assert type(keywords["k"]) is np.float32
    for text, message in (
        ("float32[3", "cannot read"),
        ("flaot32[3]", "is not one of"),
        ("int8[n - 2]", "only numbers"),
        ("int8[9**9**9]", "more than 64 bits"),
        ("open('x')", "is not one of"),
    ):
        with pytest.raises(ValueError, match=message):
            parse_arguments([text])


def test_the_command(tmp_path, monkeypatch, capsys):
    (tmp_path / "mine.py").write_text("def first(x, at=0):\n    return x[at]\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["narrowgauge", "export", *words])
        return main()

    assert (
        run("mine.py:first", "--target", "hexagon", "int16[:]", "at=range(5)", "--processor", "v73")
        == 0
    )
    assert capsys.readouterr().out == "ng_first is in first.o and first.h\n"
    header = (tmp_path / "first.h").read_text()
    assert "hexagonv73" in header and "int64_t at_, /* at least 0 and at most 4 */" in header
    for words, message in (
        (["mine.py"], "as file.py:name"),
        (["yours.py:first"], "there is no file"),
        (["yours:first"], "there is no module"),
        (["mine.py:second"], "has no `second`"),
        (["mine.py:first", "3"], "CompileError: .*mine.py:2"),
    ):
        with pytest.raises(SystemExit, match=message):
            run(*words)
