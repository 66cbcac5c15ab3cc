"""Audits of random kernels, against Triton's own interpreter.

Each kernel stores indices. It is interpreted as written, and again with everything 64-bit. Safe
must mean that the two agree, and a confirmed wrap that they do not.
"""

import random
import runpy
from collections import Counter
from pathlib import Path

import pytest
import torch
import triton.language as tl

from narrowgauge import audit, spec

PROGRAMS, LANES = 3, 4
OUT = spec(PROGRAMS * LANES, "int64")
KERNEL = """
import triton
import triton.language as tl

@triton.jit
def kernel(out, data, a, b, n, T: tl.constexpr):
    slots = tl.program_id(0) * 4 + tl.arange(0, 4)
    pid, lanes = tl.program_id(0).to(T), tl.arange(0, 4).to(T)
    a, b, loaded = tl.cast(a, T), tl.cast(b, T), tl.load(data + slots).to(T)
    x = lanes + {}
    {}
        if {}:
            x = {}
        x += {}
    tl.store(out + slots, {}, lanes + {})
"""


def source(chance):
    def small(scalar):
        return chance.choice(["pid", "pid", "3"] + ([] if scalar else ["lanes", "loaded"]))

    def large(depth, names=(), scalar=False):
        """Under 2^45 or so, so that 64 bits are exact."""
        if depth == 0:
            product = f"{chance.choice('ab')} * {small(scalar)}"
            return chance.choice([product, product, "a", "b", "pid", *names, *names])
        x, y = (large(chance.randrange(depth), names, scalar) for _ in "xy")
        forms = [f"{x} + {y}", f"{x} - {y}", f"({x}) * {small(scalar)}", f"({x}) << 1"]
        forms += [f"({x}) // 7", f"({x}) % 1000", f"({x}) >> 3", f"({x}) & 4095", f"tl.abs({x})"]
        forms += [f"tl.minimum({x}, {y})", f"tl.where({test(scalar=scalar)}, {x}, {y})"]
        if not scalar:
            forms += [f"tl.{name}(lanes + {x}, 0)" for name in ("sum", "max", "cumsum")]
        return f"({chance.choice(forms)})"

    def test(names=(), scalar=False):
        order = chance.choice(["<", ">=", "!="])
        return f"{large(0, names, scalar)} {order} {chance.choice(['a', 'b', '1', '0'])}"

    counted = "for i in tl.static_range(3):", "for i in range(3):", "for i in range(5, 0, -2):"
    loop = chance.choice([*counted, "i = 0\n    while i < n:\n        i += 1"])
    branch = chance.choice(["i % 2 == 0", "n > 100", test(scalar=True)])
    update, step = f"lanes + {large(1, ['x'])}", chance.choice([large(1), "i", "lanes"])
    return KERNEL.format(large(1), loop, branch, update, step, large(2, ["x", "x"]), test())


def launches(count, folder):
    for seed in range(count):
        chance = random.Random(seed)
        (path := Path(folder) / f"kernel_{seed}.py").write_text(source(chance))
        kernel = runpy.run_path(path)["kernel"]
        for _ in range(3):
            a, b = (chance.choice([1, 1, -1]) * int(2 ** chance.uniform(24, 31)) for _ in "ab")
            data = torch.tensor([chance.randint(-2, 5) for _ in range(PROGRAMS * LANES)]).int()
            yield path, kernel, (data, a, b, 3)


def interpret(count, folder):
    for _, kernel, args in launches(count, folder):
        narrow, wide = torch.zeros(2, PROGRAMS * LANES, dtype=torch.int64)
        kernel[(PROGRAMS,)](narrow, *args, tl.int32)
        kernel[(PROGRAMS,)](wide, *args, tl.int64)
        print("same" if torch.equal(narrow, wide) else "different")


@pytest.mark.parametrize("count", [60, pytest.param(600, marks=pytest.mark.slow)])
def test_verdicts_agree_with_the_interpreter(count, tmp_path, python):
    script = f"import runpy; runpy.run_path({__file__!r})['interpret']({count}, {str(tmp_path)!r})"
    outcomes, tally = python(script, TRITON_INTERPRET="1"), Counter()
    for outcome, (path, kernel, args) in zip(outcomes, launches(count, tmp_path), strict=True):
        findings = audit.triton(kernel, (PROGRAMS,), OUT, *args, tl.int32)
        case = "\n".join(map(str, [path.read_text(), args, *findings]))
        assert findings or outcome == "same", case
        # A wrong branch or mask need not show in the end, so only stored values are compared.
        if findings and all(f.confirmed and f.reaches == "stored index" for f in findings):
            assert outcome == "different", case
        tally[audit.Launch("kernel", (PROGRAMS,), findings).verdict] += 1
    assert min(tally["safe"], tally["unsafe"]) > 2 * tally["undecided"]
