"""In plain Python, a kernel has the results and the errors that it has when compiled."""

import math
import os
import subprocess
import sys
import traceback
from typing import NamedTuple

import numpy as np
import pytest
import random_kernels
import test_idioms
import torch
from machines import CPU, TINY
from reference import assert_same, outcome

import narrowgauge as ng
from narrowgauge import pipeline

MASK = 2**64 - 1
BYTES, LARGE = np.uint8([200, 100, 7]), np.int64([2**62, 2**62, -(2**62)])
FLOATS = np.float32([2, 99])


@pytest.fixture
def interpreted():
    ng.set_interpreted(True)
    yield
    ng.set_interpreted(False)


def both_ways(run):
    compiled = run()
    ng.set_interpreted(True)
    try:
        return compiled, run()
    finally:
        ng.set_interpreted(False)


class Pair(NamedTuple):
    x: int
    y: int

    def __mul__(self, other):
        return self.x * other.x + self.y * other.y


def hashed(data):
    h = 1
    for x in data:
        h *= 0x9E3779B97F4A7C15
        h = (h + x) & MASK
    return h, ng.wrap(h * h, np.int32), (h << 9) % 2**64


def carried(data):
    h = 1
    for x in data:
        h *= x
    return h & 255


def branched(data):
    h = 0
    if data[0] > 0:
        h = data[0] * data[1]
    return h & 255


def decided(data, mix=None):
    h = data[0]
    if mix is None:
        h *= data[1]
    return h & 255


def declared(data, start: np.uint8 = 3):
    total: np.uint8 = start
    note: "Unknown" = 0  # noqa: F821, UP037
    for x in data:
        total += x
    return total + note


def stored(data):
    data[-1] += 248
    data[0] += data[1]


def copied(data):
    data[:] = data * 2


def asserted(data):
    assert data[0] < 100


def raised(data):
    if data[0] > 1:
        raise ValueError(f"{data[0]} is too many")


@pytest.mark.parametrize(
    ("function", "data", "error"),
    [
        (lambda x: (x[0] + x[1], -x[0], ~x[2], x.sum(), np.dot(x, x), x.mean()), BYTES, None),
        (lambda x: (np.maximum(x[0], 3) * 2, (x[::-1] - x).min(), 2**70 // 2**10), BYTES, None),
        (lambda x: (Pair(x[0], 1) * Pair(x[1], 2), x[0] * 1.0 < 2**64, 2**-1), BYTES, None),
        (lambda x: (x[0] / 0, math.sqrt(-x[0]), math.exp(x[1]), ~(x[0] > 1)), FLOATS, None),
        (lambda x: (x[0] < 2**64, -(2**70) >= x[2]), LARGE, None),
        (hashed, LARGE, None),
        (decided, LARGE, None),
        (carried, LARGE, OverflowError),
        (branched, LARGE, OverflowError),
        (lambda x: x[0] * x[1] - x[0] * x[1] * 1 < 0, LARGE, OverflowError),
        (lambda x: x[0] * x[1], LARGE, OverflowError),
        (lambda x: np.int32(x[0]), LARGE, OverflowError),
        (lambda x: int(x[0] * 1e9), LARGE, OverflowError),
        (declared, BYTES, OverflowError),
        (stored, BYTES, OverflowError),
        (copied, BYTES, OverflowError),
        (lambda x: x[1:][x[2]], BYTES, IndexError),
        (lambda x: (1, 2)[x[2]], BYTES, IndexError),
        (lambda x: x[0] % (x[2] - 7), BYTES, ZeroDivisionError),
        (lambda x: x[0] >> -x[2], BYTES, ValueError),
        (lambda x: x[0] ** -x[2], BYTES, ValueError),
        (stored, np.broadcast_to(np.int8(0), 2), ValueError),
        (asserted, BYTES, AssertionError),
        (raised, BYTES, ValueError),
    ],
)  # fmt: skip
def test_the_same_results_and_messages(function, data, error):
    kernel = ng.kernel(function)
    (expected, theirs), (result, ours) = both_ways(
        lambda: outcome(kernel, data.copy() if data.flags.writeable else data)
    )
    assert type(ours) is type(theirs) and isinstance(ours, error or type(None))
    assert str(theirs) in str(ours)  # which for a read-only argument adds the line
    assert_same(result, expected)
    if isinstance(expected, tuple):
        assert [*map(type, result)] == [*map(type, expected)]


def test_random_kernels(interpreted):
    errors = [e for seed in range(8) for e in random_kernels.check(seed, targets=[CPU, TINY])]
    assert None in errors and any(errors)


@pytest.mark.parametrize("case", test_idioms.CASES, ids=lambda case: case[0].__name__)
def test_idioms_of_other_compilers(case, interpreted):
    test_idioms.test_as_python(*case)


def test_the_switch_takes_effect_on_a_kernel_in_use():
    kernel, seen = ng.kernel(lambda n: n + 1), []

    def traced():
        sys.settrace(lambda frame, *_: seen.append(frame.f_code.co_name))
        try:
            return kernel(1), "<lambda>" in seen
        finally:
            sys.settrace(None)
            seen.clear()

    kernel(1)
    assert [*both_ways(traced), traced()] == [(2, False), (2, True), (2, False)]


def test_nothing_is_compiled(interpreted, monkeypatch, capsys):
    @ng.kernel(target="cuda")
    def chatty(x, *, by=2):
        print(x, x[0] * by)
        return x

    monkeypatch.setattr(pipeline, "observers", [lambda *_: pytest.fail("it was compiled")])
    assert chatty(x := BYTES.copy()) is x
    assert capsys.readouterr().out == "[200 100   7] 400\n"


@pytest.mark.parametrize("function", [lambda x: x * 4, lambda x: np.full(2, x[0], np.int8)])
def test_an_array_that_does_not_fit_names_its_line(function, interpreted):
    with pytest.raises(OverflowError, match=r"test_interpreter.py:\d+: in <lambda>"):
        ng.kernel(function)(LARGE)


def test_a_traceback_ends_in_the_kernel(interpreted):
    with pytest.raises(OverflowError) as caught:
        ng.kernel(declared)(BYTES)
    frame, _ = [*traceback.walk_tb(caught.value.__traceback__)][-1]
    assert (frame.f_code.co_name, frame.f_locals["x"]) == ("declared", 100)


def test_tensors_and_arrays_on_a_device(interpreted):
    @ng.kernel
    def doubled(x, out):
        for i in range(len(x)):
            out[i] = 2 * x[i]
        return out, x[1:].copy()

    x, out = torch.arange(3), torch.zeros(3)
    assert doubled(x, out)[0] is out and out.tolist() == [0, 2, 4]
    assert (x._version, out._version) == (0, 1)  # so autograd knows what was written
    there = ng.to_device(np.arange(3), "opencl")
    same, rest = doubled(there, there)
    assert same is there and (there.numpy().tolist(), rest.numpy().tolist()) == ([0, 2, 4], [2, 4])


SCRIPT = """\
import numpy as np, narrowgauge as ng

def square(value):
    return value * value

@ng.kernel
def total(x):
    result = 0
    breakpoint()
    for i in range(len(x)):
        result += square(x[i])
    return result

print("total", total(np.uint8([200, 100])))
"""


def test_pdb_stops_on_the_user_s_lines(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    commands = "until 11, step, step, p value * 2, break 12, continue, p result, continue"
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"],
        input=commands.replace(", ", "\n") + "\n",
        env=os.environ | {"NARROWGAUGE_INTERPRET": "1", "PYTHONBREAKPOINT": ""},
        capture_output=True,
        text=True,
        timeout=120,
    )
    stops = [line[3:] for line in done.stdout.splitlines() if line.startswith("-> ")]
    lines = [line.strip() for line in SCRIPT.splitlines()]
    assert stops[1:] == [lines[at - 1] for at in (11, 3, 4, 12)], done.stdout + done.stderr
    assert "(Pdb) 400\n" in done.stdout and "(Pdb) 50000\n(Pdb) total 50000" in done.stdout
