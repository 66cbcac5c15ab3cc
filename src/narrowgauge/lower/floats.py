"""Rewrites the float operations that machines lack in terms of those that they have."""

from dataclasses import replace

from ..errors import TargetError
from ..ir.expr import Const, Expr, Op, Var, call, op, rewriter, select
from ..ir.stmt import Program
from ..ir.types import FLOAT16, FLOAT32, FLOAT64, INT, WEAK, Type, word_limits
from ..ir.walk import map_expressions
from ..target import Target
from .elementary import ELEMENTARY, scale

# The C library has these too, but takes one lane at a time.
_IN_VECTORS = {*"hypot log2 log10 log1p exp2 expm1 asin acos atan atan2 sinh cosh".split()}


def lower_floats(program: Program, target: Target) -> Program:
    # Every float argument arrives as a double.
    doubles = {var: var.fresh(type=WEAK) for var in program.inputs if var.type.is_float}
    is_inline = target.fma and target.has_math and not target.gpu

    def rule(e: Expr) -> Expr:
        if not isinstance(e, Op) or e.name in ("select", "shuffle", "from_thread"):
            return e
        if e.name == "cast":
            return _cast(e, target)
        if any(_is_half(arg.type) for arg in e.args):  # NumPy rounds after each operation too
            args = tuple(_to(arg, FLOAT32, target) for arg in e.args)
            # LLVM narrows these again where a machine has 16-bit arithmetic, and would fuse them.
            tag = "unfused" if e.name in ("add", "sub", "mul") else e.tag
            wide = rule(Op(e.name, args, FLOAT32 if _is_half(e.type) else e.type, tag))
            return _to(wide, e.type, target)
        match e:
            case Op("castable", (x,)):
                low, high = e.tag.limits if e.tag else word_limits(target.word)
                is_coarse = -low >> x.type.fraction + 1  # low - 1 rounds to low
                return (x >= low if is_coarse else x > low - 1) & (x < high + 1)
            case Op("math", (x,)) if e.tag in ELEMENTARY and is_inline:
                return finish(ELEMENTARY[e.tag](x))
            case Op("math") if not target.has_math or (
                is_inline and e.lanes > 1 and e.tag in _IN_VECTORS
            ):
                from .libm import FUNCTIONS  # only now, as it computes its constants

                return finish(FUNCTIONS[e.tag](*e.args)) if e.tag in FUNCTIONS else e
        return e

    def scaled(e: Expr) -> Expr:
        return (
            scale(*e.args) if isinstance(e, Op) and e.name == "scale" and not target.scales else e
        )

    finish = rewriter(scaled, {})
    arrived: dict[Expr, Expr] = {
        var: _to(double, var.type, target) for var, double in doubles.items()
    }
    inputs: tuple[Var, ...] = tuple(doubles.get(var, var) for var in program.inputs)
    return replace(
        program, inputs=inputs, body=map_expressions(program.body, rewriter(rule, arrived))
    )


def _is_half(type: Type) -> bool:
    return type.is_float and type.bits == 16


def _to(e: Expr, type: Type, target: Target) -> Expr:
    if e.type == type:
        return e
    return Const(e.value, type) if isinstance(e, Const) else _cast(Op("cast", (e,), type), target)


def _cast(e: Op, target: Target) -> Expr:
    """Leaves only conversions between a 16-bit float and float32, and those without one."""
    (x,) = e.args
    if FLOAT16 in (x.type, e.type) and not target.halves:
        raise TargetError("this processor cannot convert float16; use float32")
    if FLOAT32 in (x.type, e.type) or not (_is_half(x.type) or _is_half(e.type)):
        return e
    single = _to(x, FLOAT32, target)
    if e.type == FLOAT16 and x.type in (FLOAT64, WEAK):
        # Rounding twice is wrong at ties, unless the first rounding picks the odd neighbour.
        back, pattern = op("cast", single, type=x.type), op("bits", single, type=INT)
        toward_zero = pattern - select(call("fabs", back) > call("fabs", x), 1, 0)
        single = select(back.eq(x), single, op("bits", toward_zero | 1, type=FLOAT32))
    return _cast(Op("cast", (single,), e.type, e.tag), target)
