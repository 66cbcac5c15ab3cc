"""Each operation, given widths and proved equal to the exact one; and guards in machine code."""

import ctypes
import itertools

import pytest
from proofs.solver import UnprovedError
from proofs.variants import TARGETS, prove, variants
from reference import define

import narrowgauge as ng
from narrowgauge.arith.launch import Launch
from narrowgauge.codegen.guard import emit_admit
from narrowgauge.codegen.machine import to_object
from narrowgauge.codegen.text import Module
from narrowgauge.ir.expr import FALSE, Op, Var, evaluate, maximum, minimum, nodes, select
from narrowgauge.ir.types import INT64
from narrowgauge.runtime import native

CPU, AVX512 = TARGETS["cpu"], TARGETS["avx512"]
OPERATIONS = [
    *("x + y", "x - y", "x * y", "x & y", "x | y", "x ^ y", "x // y", "x % y"),
    *("min(x, y)", "abs(x)", "x if x < y else y + 1", "x << min(max(y, 0), 40)", "x >> y"),
    *("x // 8 + y % 8", "x // 7 + y % -7", "ng.wrap(x * y, np.int8) + 1", "ng.wrap(x, np.uint32)"),
    *("x // k", "x % k", "(x + y) // 2 // k", "int(x == y) + int(x + 1 <= y)"),
]
DTYPES = [("int8", "uint8", "int8"), ("int32", "int32", "int32"), ("uint32", "int16", "int64")]
DTYPES += [("uint64", "uint64", "uint64"), ("int64", "uint32", "int16")]


def prove_loop(body, args, target=AVX512, **options):
    """Proves the variants of a loop over `out`, and gives the last."""
    source = f"def kernel(a, b, k, out):\n    for i in range(len(out)):\n        {body}\n"
    function = define("import numpy as np\nimport narrowgauge as ng\n" + source)
    kernel = ng.kernel(function, target=target, **options)
    for variant in variants(kernel, *args):
        prove(variant)
    return variant


def arrays(dtypes, k=5, size=100):
    a, b, out = (ng.spec(size, dtype) for dtype in dtypes)
    return a, b, k, out


@pytest.mark.parametrize("dtypes", DTYPES, ids="-".join)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_operation_on_data(operation, dtypes):
    prove_loop(f"x, y = a[i], b[i]; out[i] = {operation}", arrays(dtypes))


@pytest.mark.parametrize("target", ["hexagon", "cuda"])
@pytest.mark.parametrize("operation", ["x // y", "x // k", "x % 10", "x // (i % 5 + 1)"])
def test_division_without_floats(operation, target):
    args = arrays(("int32", "uint8", "int32"))
    prove_loop(f"x, y = a[i], b[i]; out[i] = {operation}", args, TARGETS[target])


@pytest.mark.parametrize("k", [-50, 2**15, 2**31 + 5])
@pytest.mark.parametrize("target", ["avx512", "hexagon", "aarch64"])
@pytest.mark.parametrize("operation", ["(i + k) // b[i]", "(i + k) // 10", "(i + k) % 7"])
def test_division_of_positions(operation, target, k):
    args = arrays(("int32", "uint8", "int32"), k)
    prove_loop(f"out[i] = ng.wrap({operation}, np.int32)", args, TARGETS[target])


SUBSCRIPTS = [
    "i * k",
    "i - k",
    "(i + 1) % len(a)",
    "(i - k) % len(a)",
    "b[i]",
    "i * i // k",
    "i // k % 3",
    "(2 * i + 2) % len(out)",
]


@pytest.mark.parametrize("size", [100, 2**31 + 8, 2**33])
@pytest.mark.parametrize("subscript", SUBSCRIPTS)
def test_a_subscript(subscript, size):
    a, (_, b, k, out) = ng.spec(5 * size, "int8"), arrays(["int8", "int64", "int8"], size=size)
    prove_loop(f"out[i] = a[{subscript}]", (a, b, k, out), min_bits=16)


@pytest.mark.parametrize("k", [-3, 40])
def test_tests_of_positions(k):
    prove_loop("out[i] = a[i] if k <= i < 2 * k + 1 else 0", arrays(["int8"] * 3, k))


def test_the_proof_needs_the_guard():
    variant = prove_loop("out[i] = a[i * k]", arrays(["int8"] * 3, k=1))
    for dropped in list(variant.launch.floors):
        launch = variant.launch.trial()
        del launch.floors[dropped]
        try:
            prove(variant._replace(launch=launch))
        except UnprovedError:
            return
    pytest.fail("no part of the guard was needed")


def test_a_guard_in_machine_code_is_exact_or_refuses():
    """It holds just if it is true, no step overflows and each divisor is positive."""
    a, b, c = inputs = [Var(name, role="launch", limits=INT64.limits) for name in "abc"]
    conditions = [a * b <= c, a + b < c, a - b <= c, a // b <= c, (a % b).eq(c)]
    conditions += [~(minimum(a, b) < c) & (maximum(a, c) <= b), (select(a < 0, b, c) < a) | b.eq(0)]
    values = [-(2**63), -(2**32), -7, -1, 0, 1, 2, 7, 2**31, 2**32, 2**63 - 1]
    for condition, is_refused in itertools.product(conditions, (False, True)):
        guard, refused = ([], [condition]) if is_refused else ([condition], [])
        emit_admit(module := Module(), inputs, guard, refused, FALSE)
        code = native.load(to_object(f"{module}\ndefine void @run() {{ ret void }}", CPU))
        admit = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(code["admit"])
        for point in itertools.product(values, repeat=3):
            at = dict(zip(inputs, point, strict=True)).get
            steps = [e for e in nodes(condition) if isinstance(e, Op)]
            holds = evaluate(condition, at) and all(
                -(2**63) <= evaluate(e, at) < 2**63 for e in steps
            )
            holds = holds and all(at(b) > 0 for e in steps if e.name in ("floordiv", "mod"))
            assert bool(admit((ctypes.c_int64 * 3)(*point))) == (holds != is_refused)
            assert Launch(CPU, dict(zip(inputs, point, strict=True))).require(condition) == holds
