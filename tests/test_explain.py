"""What `explain` reports, and so which widths and schedules the compiler picks."""

import html
import io
import re
import sys

import core_kernels as core
import numpy as np
import pytest
import tuned_kernels as tuned
from IPython.core.formatters import DisplayFormatter
from machines import CPU
from reference import define

import narrowgauge as ng
from narrowgauge import spec
from narrowgauge.__main__ import main

needs_avx512 = pytest.mark.skipif(not CPU.masks, reason="names a schedule that needs masks")


@pytest.mark.parametrize(
    ("shape", "min_bits", "index_bits", "inner_bits"),
    [
        ((2, 2), 32, 32, 32),
        ((2, 2), 16, 16, 16),
        ((2, 2), 64, 64, 64),
        ((2**10, 2**10), 16, 32, 16),
        ((2**15, 2**15), None, 32, 32),
        ((2**16, 2**16), None, 32, 32),  # unsigned
        ((2**16 + 1, 2**16), None, 64, 32),
        ((3, 2**33), None, 64, 32),
    ],
)
def test_widths_follow_the_size(shape, min_bits, index_bits, inner_bits):
    def fill(x, out):
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                out[i, j] = x[i]

    report = ng.kernel(fill, min_bits=min_bits).explain(spec(shape[0], "f4"), spec(shape, "f4"))
    assert (report.index_bits, report.inner_bits) == (index_bits, inner_bits)


def test_strides_count_and_not_only_sizes():
    kernel, out = ng.kernel(core.add), spec(2048, "int8")
    for stride, bits in ((2**10, 32), (2**23, 64), (-(2**23), 64)):
        assert kernel.explain(spec(2048, "int8", [stride]), out, out).index_bits == bits


def test_wide_data_leave_subscripts_narrow():
    def fibonacci(x):
        for i in range(2, len(x)):
            x[i] = x[i - 1] + x[i - 2]

    report = ng.kernel(fibonacci).explain(spec(15, "int64"))
    assert report.index_bits == 32
    assert "runs in order: two iterations may use the same element of `x`" in str(report)


def test_the_text_of_a_report():
    table, out = spec((2**21, 4096), "int8"), np.zeros((10, 4096), np.int8)
    report = ng.kernel(core.embedding).explain(table, np.zeros(10, np.int64), out)
    text = str(report)
    for expected in (
        "widest index: 64 bits; in innermost loops: 32 bits",
        "table  int8[2097152, 4096], contiguous",
        "out[t, d] = table[ids[t], d]",
        "int32: 0 .. out.shape[1] - 1, here 0 .. 4095",
        "base int64: 0 .. 8_589_930_496; past uint32",
        "IndexError: index … is out of bounds for axis 0 of `table`",
        "on threads",
        "in vectors of",
        "out.shape[1] <= table.shape[1]",
        "table and out do not overlap",
    ):
        assert expected in text
    assert next(iter(report.stages)) == "source" and "int32" in report.stages["widths"]
    assert "define i64 @run" in report.code and "run:" in report.assembly


@pytest.mark.parametrize("name", ["periodic_stencil", "clamped_blur", "softmax", "transpose"])
def test_proofs_leave_no_checks(name):
    array = spec((50,) * (3 if name == "periodic_stencil" else 2), "float32")
    assert "checks left in loops: none" in str(ng.kernel(getattr(core, name)).explain(array, array))


def test_division_leaves_the_loop():
    def scrambled(x, d, out):
        for t in range(len(out)):
            out[t] = x[(t * 7 + 3) // d]

    flat = ng.kernel(core.flat_upsample).explain(
        spec((8, 50, 50), "f4"), 100, 100, spec(80_000, "f4")
    )
    assert "made a nest with rows of width" in str(flat)
    report = ng.kernel(scrambled).explain(spec(1000, "f4"), 11, spec(1000, "f4"))
    loops = report.stages["widths"].split("in threads(")[1]
    assert "mulhi.uint32" in loops and "udiv" not in loops


@needs_avx512
@pytest.mark.parametrize(
    ("function", "specs", "remark"),
    [
        (core.matmul, [spec((99, 99), "f4")] * 3, "6 iterations share what they load"),
        (core.transpose, [spec((99, 99), "f4")] * 2, "transposed in registers"),
        (core.clamped_blur, [spec((99, 99), "f4")] * 2, "split into borders and an interior"),
        (core.avg_pool, [spec((9, 99, 99), "i4")] * 2, "a bet that the data are small"),
        (core.add, [spec(2**26, "f4")] * 3, "stream past the caches"),
        (tuned.add_views, [spec((99, 99), "f4")] * 3, "merged into the loop on line"),
        (tuned.histogram, [spec(2**24, "u1"), spec(256, "i8")], "its own copy of `out`"),
    ],
)
def test_schedules(function, specs, remark, two_threads):
    assert remark in str(ng.kernel(function).explain(*specs))


@needs_avx512
def test_lanes_are_as_narrow_as_the_data_allow():
    image = spec((500, 500), "uint8")
    assembly = ng.kernel(tuned.sobel).explain(image, spec((498, 498), "uint8")).assembly
    assert re.search(r"vpaddw.*zmm", assembly) and not re.search(r"vpadd[dq].*zmm", assembly)


def test_reasons_for_staying_in_order():
    def running(x, out):
        total = 0.0
        for i in range(len(x)):
            total += x[i]
            out[i] = total

    x = np.zeros(1000)
    assert "needs `total` from the one before" in str(ng.kernel(running).explain(x, x.copy()))
    assert "may overlap in memory" in str(ng.kernel(core.add).explain(x[1:], x[1:], x[:-1]))
    strict = ng.kernel(core.column_sum, strict=True).explain(spec((9, 9), "f4"), spec(9, "f4"))
    assert "`strict` keeps the order" in str(strict)


@needs_avx512
def test_a_clamp_leaves_no_trace_in_the_interior_or_its_tail():
    def erode(x, out):
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                out[i, j] = min(x[i, max(j - 1, 0)], x[i, min(j + 1, x.shape[1] - 1)])

    assert "gather" not in ng.kernel(erode).explain(*[spec((37, 53), "uint8")] * 2).code


# How a report is shown

MARKUP = "def pick(x, i):\n    return x[i * i]  # <b>&amp; \x1b[2J\n"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def plain_environment(monkeypatch):
    for name in "NO_COLOR", "FORCE_COLOR", "TERM":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COLUMNS", "70")


def shown(report, file):
    report.show(file)
    return file.getvalue()


def test_colour_is_for_terminals(plain_environment, monkeypatch):
    table, ids = spec((2**21, 4096), "int8"), spec(10, "int64")
    report = ng.kernel(core.embedding).explain(table, ids, spec((10, 4096), "int8"))
    coloured = shown(report, Terminal())
    assert "\x1b[33mint64" in coloured and "\x1b[32mint32" in coloured
    text = re.sub(r"\x1b\[[\d;]*m", "", coloured)
    assert max(map(len, text.splitlines())) <= 70 < max(map(len, str(report).splitlines()))
    assert re.sub(r"[\s│]", "", text) == re.sub(r"[\s│]", "", str(report))
    assert shown(report, io.StringIO()) == f"{report}\n" and "\x1b" not in str(report)
    monkeypatch.setenv("NO_COLOR", "1")
    assert shown(report, Terminal()) == f"{report}\n"


def test_a_notebook_gets_html_and_the_source_stays_text(plain_environment):
    report = ng.kernel(define(MARKUP)).explain(spec(9, "int8"), 2)
    page = DisplayFormatter().format(report)[0]["text/html"]
    assert "<b>" not in page and "\x1b[2J" not in shown(report, Terminal())
    text = html.unescape(re.sub(r"<[^>]*>", "", page))
    assert re.sub(r"\s", "", text) == re.sub(r"[\s│]", "", str(report))


def test_the_command(plain_environment, monkeypatch, capsys):
    def said(*options):
        arguments = ["core_kernels:add", *["int8[2**33]"] * 3, *options]
        monkeypatch.setattr(sys, "argv", ["narrowgauge", "explain", *arguments])
        assert main() == 0
        return capsys.readouterr().out

    monkeypatch.setattr(sys, "path", [*sys.path])
    assert said().startswith("add on cpu") and said("--field", "index_bits") == "64\n"
    assert said("--html").startswith("<!DOCTYPE") and "int64" in said("--stage", "widths")
    assert "no threads: this target's code runs on one" in said("--target", "aarch64")
    with pytest.raises(SystemExit, match=r"there is no pass 'last'; this kernel has source, "):
        said("--stage", "last")
