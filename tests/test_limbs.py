"""Integers in limbs compute what Python's do."""

import random
import struct

import numpy as np
import pytest

from narrowgauge.codegen.limbs import Limbs
from narrowgauge.ir.expr import MEANING, Const, Op, Var, nodes, wrapped
from narrowgauge.ir.types import BOOL, FLOAT32, FLOAT64, integer

SIZES = [(16, 64), (32, 64), (32, 128), (32, 192), (64, 128), (64, 256)]
on_each = pytest.mark.parametrize(("limb", "bits"), SIZES)
FORMATS = {32: ("f", "I"), 64: ("d", "Q")}


def apply(e, *args):
    """What an operation means, at any width."""
    source = e.args[0].type
    match e.name:
        case "shl" | "shr":
            assert 0 <= args[1] < e.type.bits, "a machine's shift has no meaning here"
            return args[0] << args[1] if e.name == "shl" else args[0] >> args[1]
        case "udiv":
            return args[0] // args[1]
        case "mulhi":
            return args[0] * args[1] >> source.bits
        case "bit_length":
            return args[0].bit_length()
        case "log2_ceil":
            return (args[0] - 1).bit_length()
        case "reciprocal":
            return (1 << source.bits - 1 + (args[0] - 1).bit_length()) // args[0] + 1
        case "resize" | "cast" | "from_thread":
            return int(args[0])
        case "limb":
            return args[0] >> e.tag * e.type.bits
        case "join":
            return sum(part << at * source.bits for at, part in enumerate(args))
        case "bits":
            formats = FORMATS[source.bits][:: 1 if source.is_float else -1]
            return struct.unpack(formats[1], struct.pack(formats[0], *args))[0]
    return MEANING[e.name](*args)


def evaluator(root):
    ordered = sorted(nodes(root), key=lambda e: e.depth)

    def evaluate(values):
        known = dict(values)
        for e in ordered:
            if not isinstance(e, Var):
                value = e.value if isinstance(e, Const) else apply(e, *map(known.get, e.args))
                known[e] = wrapped(value, e.type) if e.type.is_int else value
        return known[root]

    return evaluate


def lowered(e, limb):
    """Its evaluator, once it is seen to do no wide arithmetic."""
    limbs = Limbs(limb)
    for node in nodes(done := limbs.lowered(e)):
        if isinstance(node, Op) and any(map(limbs.is_wide, (node, *node.args))):
            assert node.name in ("limb", "join", "bits")
    return evaluator(done)


def awkward(rng, type, limb):
    """Runs of zeros and ones, which make carries go far and a division's guesses go wrong."""
    half, value = limb // 2, 0
    for _ in range(type.bits // half):
        digits = 0, 1, 2**half - 1, 2**half - 2, 2 ** (half - 1), rng.getrandbits(half)
        value = value << half | rng.choice(digits)
    value >>= rng.choice((0, 0, rng.randrange(type.bits)))
    return wrapped(rng.choice((value, value, -value)), type)


def compare(name, type, limb, trials=60, result=None, second=None, count=2):
    """With each operand a variable, a constant, or extended from a narrower variable."""
    rng, narrow = random.Random(name), integer(limb, type.signed)
    for forms in ("vv", "vc", "cv", "nv", "vn", "nn", "nc", "vc", "vc"):

        def draw(at, form):
            kind = narrow if form == "n" else type
            return second(rng, kind) if second and at == count - 1 else awkward(rng, kind, limb)

        names = [Var("x", narrow if form == "n" else type) for form in forms[:count]]
        args = tuple(
            Const(draw(at, form), type) if form == "c" else Op("resize", (var,), type)
            for at, (var, form) in enumerate(zip(names, forms, strict=False))
        )
        e = Op(name, args, result or type)
        ours, theirs = lowered(e, limb), evaluator(e)
        for _ in range(trials):
            values = {var: draw(at, forms[at]) for at, var in enumerate(names)}
            assert ours(values) == theirs(values), (forms, [*values.values()])


@on_each
@pytest.mark.parametrize("signed", [True, False])
def test_arithmetic_and_comparisons(limb, bits, signed):
    type = integer(bits, signed)
    for name in ("add", "sub", "mul", "and", "or", "xor", "min", "max"):
        compare(name, type, limb, trials=25)
    for name in ("lt", "le", "eq"):
        compare(name, type, limb, result=BOOL)
    for name in ("shl", "shr"):
        compare(name, type, limb, second=lambda rng, _: rng.randrange(bits))
    for other in (8, limb, 64, 128, 320):
        compare("resize", type, limb, trials=8, result=integer(other), count=1)
    compare("from_thread", type, limb, trials=4, count=1)


@on_each
def test_division_and_its_helpers(limb, bits):
    def divisor(rng, type):
        return awkward(rng, type, limb) or 1

    type = integer(bits, signed=False)
    compare("udiv", type, limb, second=divisor)
    compare("mulhi", type, limb, trials=20)
    for name in ("bit_count", "log2_ceil", "reciprocal"):
        compare(name, type, limb, trials=4, second=divisor, count=1)


def test_division_with_every_divisor_of_two_tiny_limbs():
    x, d = (Var(name, integer(16, signed=False)) for name in "xd")
    rng, divide = random.Random(0), lowered(Op("udiv", (x, d), x.type), 8)
    for divisor in [*range(1, 600), *range(600, 1 << 16, 97)]:
        near = rng.randrange(1 << 16) // divisor * divisor
        for value in (0xFFFF, near, max(near - 1, 0)):
            assert divide({x: value, d: divisor}) == value // divisor


@on_each
def test_choices(limb, bits):
    type, flag = integer(bits), Var("flag", BOOL)
    e = Op("select", (flag, Const(-5, type), Op("cast", (Op("not", (flag,), BOOL),), type)), type)
    assert [lowered(e, limb)({flag: value}) for value in (True, False)] == [-5, 1]


def nearest(value, type):
    """Rounds once; NumPy would make a float32 by way of a double."""
    spare = max(abs(value).bit_length() - (24 if type == FLOAT32 else 53), 0)
    kept, dropped = divmod(value, 1 << spare)
    return float(kept + (2 * dropped + kept % 2 > 1 << spare) << spare)


@on_each
@pytest.mark.parametrize("type", [FLOAT32, FLOAT64], ids=str)
def test_conversions_round_correctly(limb, bits, type):
    rng, digits = random.Random(0), 24 if type == FLOAT32 else 53
    ties = [(1 << digits | odd) << 64 - digits - k for odd in (1, 3) for k in (1, 2, 9)]
    edges = [0, 1, -1, 2**64 - 1, -(2**63), *(tie + step for tie in ties for step in (-1, 0, 1))]
    for whole in (integer(bits), integer(bits, signed=False)):
        x, y = Var("x", whole), Var("y", type)
        to_float, back = (
            lowered(Op("cast", (x,), type), limb),
            lowered(Op("cast", (y,), whole), limb),
        )
        drawn = (awkward(rng, integer(64, signed), limb) for signed in (True, False) * 150)
        for value in (*edges, *drawn):
            if whole.limits[0] <= value <= whole.limits[1]:
                assert to_float({x: value}) == nearest(value, type)
                part = float(np.dtype(str(type)).type(value * rng.choice((0.999, 0.37, 1e-9))))
                assert back({y: part}) == int(part)
