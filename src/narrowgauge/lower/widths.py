"""Gives every integer operation a machine width. No algebra follows this pass.

Widths flow two ways. Upward: an operation needs no more bits than its proved range. Downward:
the low k bits of a sum, product or bit operation depend only on the low k bits of its operands,
so it needs no more bits than its user *demands*. Each operation takes the lesser of the two.

So `lower(e, demand)` gives either the exact value, or one of at least `demand` bits that is
right in all of them. Only the first kind is ever extended.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..arith.facts import Facts
from ..arith.interval import inside
from ..arith.poly import Poly
from ..errors import InternalError
from ..ir.expr import ZERO, Const, Expr, Op, Var, is_index, nodes, resize
from ..ir.printer import show
from ..ir.stmt import (
    Alloc,
    Barrier,
    Block,
    Check,
    If,
    Let,
    Load,
    Loop,
    Program,
    Return,
    Stmt,
    Store,
)
from ..ir.types import INT64, UINT64, Type, integer
from .division import Quotients, computed_quotients, divide
from .masks import run_of_lanes
from .overflow import without_widening

_RING = ("add", "sub", "mul", "and", "or", "xor")
_WIDEST = 1024
REPORTED = integer(128)  # how integers leave a kernel: it holds both signed and unsigned words


def assign_widths(program: Program, facts: Facts, min_bits: int) -> Program:
    inputs = {
        var: var.fresh(type=UINT64 if var.limits[1] > INT64.limits[1] else INT64)
        for var in program.inputs
        if var.type.is_int
    }
    scope = Widths(facts, min_bits, dict(inputs.items()))
    scope.quotients = computed_quotients(program.body)
    body = scope.inner(facts.fork()).block(program.body, ())
    arrays = tuple(replace(array, address=inputs[array.address]) for array in program.arrays)
    return replace(
        program,
        inputs=tuple(inputs.get(var, var) for var in program.inputs),
        arrays=arrays,
        body=Block((*scope.prologue.values(), *body.stmts)),
    )


def narrowest(exprs: Sequence[Expr], facts: Facts, least: int, below: int = _WIDEST) -> Type | None:
    """The narrowest type that holds all of `exprs`, of at least `least` and under `below` bits."""
    target = facts.launch.target
    for bits in _ladder(least, below):
        # Under the target's own width, only scalar indices are worth a guard.
        wish = bits >= target.narrow or all(is_index(e) and e.lanes == 1 for e in exprs)
        for type in (integer(bits), integer(bits, signed=False)):
            if all(facts.fits(e, type.limits, wish=wish and bits <= target.word) for e in exprs):
                return type
    return None


def _ladder(bits: int, below: int) -> Iterator[int]:
    while bits < below:
        yield bits
        bits += min(bits, 64)


class Widths:
    """Lowers the statements of one scope."""

    def __init__(self, facts: Facts, min_bits: int, exact: dict[Expr, Expr]) -> None:
        self.facts, self.min_bits = facts, min_bits
        self.exact = exact  # what has been lowered with all of its bits
        self.partial: dict[tuple[Expr, int], Expr] = {}
        self.outermost = self
        self.prologue: dict[Expr, Let] = {}  # of the outermost scope: computed once per launch
        self.quotients: Quotients = {}  # of the outermost scope too

    def inner(self, facts: Facts) -> "Widths":
        scope = Widths(facts, self.min_bits, dict(self.exact))
        scope.outermost = self.outermost
        return scope

    def once(self, name: str, value: Expr) -> Var:
        """A variable that holds a lowered launch expression."""
        return self.outermost.prologue.setdefault(value, Let(Var(name, value.type), value)).var

    def least(self, e: Expr) -> int:
        """Lanes go below `min_bits` while that saves registers, except in the all-wide baseline."""
        target = self.facts.launch.target
        if self.min_bits == target.word:
            return self.min_bits
        filling = 1 << max(8 * target.vector_bytes // e.lanes, 1).bit_length() - 1
        return min(self.min_bits, max(filling, target.simd.narrowest if target.simd else 8))

    def holding(self, *exprs: Expr) -> Type:
        least = min(map(self.least, exprs))
        if (type := narrowest(exprs, self.facts, least)) is None:
            raise InternalError(f"no bound is known for {', '.join(map(show, exprs))}")
        return type

    def as_type(self, e: Expr, type: Type) -> Expr:
        """`e` modulo 2^bits, which is `e` itself if the type holds it."""
        return resize(self.lower(e, type.bits), type)

    def value(self, e: Expr) -> Expr:
        return self.lower(e, _WIDEST)

    def lower(self, e: Expr, demand: int) -> Expr:
        if (done := self.exact.get(e) or self.partial.get((e, demand))) is not None:
            return done
        if not isinstance(e, Op):
            if isinstance(e, Const) and e.type.is_int:
                return Const(e.value, narrowest([e], self.facts, 8) or integer(_WIDEST))
            return e
        if not e.type.is_int:
            result = self.other(e)
        elif e.name in (*_RING, "select", "shuffle", "shl", "from_end", "wrap"):
            least = self.least(e)
            if type := narrowest([e], self.facts, least, below=max(demand, least)):
                result = self.modular(e, type)
            elif demand == _WIDEST:
                result = self.modular(e, self.holding(e))
            else:
                self.partial[e, demand] = self.modular(e, integer(max(demand, least)))
                return self.partial[e, demand]
        else:
            result = self.whole(e)
        self.exact[e] = result
        return result

    def modular(self, e: Op, type: Type) -> Expr:
        """An operation whose low bits need only the low bits of its operands."""
        match e:
            case Op("wrap", (x,)):
                return (
                    resize(self.as_type(x, e.tag), type)
                    if e.tag.bits < type.bits
                    else self.as_type(x, type)
                )
            case Op("from_end", (at, extent)):
                return self.modular(Op("select", (at < 0, at + extent, at), e.type), type)
            case Op("select", (condition, a, b)):
                arms = (self.as_type(a, type), self.as_type(b, type))
                return Op("select", (self.value(condition), *arms), type)
            case Op("shl", (x, places)):
                shifted = Op("shl", (self.as_type(x, type), self.as_type(places, type)), type)
                return self.unless_too_far(places, shifted, Const(0, type))
        operands = tuple(self.as_type(arg, type) for arg in e.args)
        # A promise not to wrap helps LLVM with scalars. In a vector, idle lanes could break it.
        proved = e.lanes == 1 and e.name in _RING[:3] and is_index(e)
        proved = proved and all(inside(self.facts.interval(x), type.limits) for x in (e, *e.args))
        return Op(e.name, operands, type, "exact" if proved else e.tag)

    def unless_too_far(self, places: Expr, shifted: Expr, beyond: Expr) -> Expr:
        if self.facts.proves(near := places < shifted.type.bits):
            return shifted
        return Op("select", (self.value(near), shifted, beyond), shifted.type)

    def whole(self, e: Op) -> Expr:
        """An integer operation that needs all of its operands' bits."""
        match e:
            case Op("floordiv" | "mod"):
                return divide(e, self)
            case Op("dot4", args):
                return Op(
                    "dot4", tuple(self.as_type(arg, integer(32)) for arg in args), integer(32)
                )
            case Op("from_thread", (x,)):
                value = self.value(x)
                return Op(e.name, (value,), value.type, e.tag)
            case Op("iota"):
                return Op("iota", (), self.holding(e), e.tag)
            case Op("cast", (x,)):
                return Op("cast", (self.value(x),), self.holding(e))
            case Op("bits", (x,)):
                return Op("bits", (self.value(x),), integer(x.type.bits))
            case Op("shr", (x, places)):
                type = self.holding(x)
                value = self.as_type(x, type)
                sign = (
                    Op("shr", (value, Const(type.bits - 1, type)), type)
                    if type.signed
                    else Const(0, type)
                )
                return self.unless_too_far(
                    places, Op("shr", (value, self.as_type(places, type)), type), sign
                )
        type = self.holding(*e.args)
        return Op(e.name, tuple(self.as_type(arg, type) for arg in e.args), type, e.tag)

    def other(self, e: Op) -> Expr:
        """An operation whose result is not an integer."""
        if not e.args[0].type.is_int:
            return Op(e.name, tuple(map(self.value, e.args)), e.type, e.tag)
        if e.tag == "prefix":
            type = self.holding(e.args[1], Const(e.lanes))
            return Op(
                "lt", (Op("iota", (), type, e.lanes), self.as_type(e.args[1], type)), e.type, e.tag
            )
        if (run := run_of_lanes(e, self.facts.launch.target)) is not None:
            return self.value(run)
        if e.name == "bits":
            return Op("bits", (self.as_type(e.args[0], integer(e.type.bits)),), e.type)
        type = self.holding(*e.args)
        return Op(e.name, tuple(self.as_type(arg, type) for arg in e.args), e.type, e.tag)

    def declare(self, var: Var, type: Type | None = None) -> Var:
        if not var.type.is_int:
            return var
        self.exact[var] = sized = var.fresh(type=type or self.holding(var))
        return sized

    def given(self, values: Sequence[Expr], variables: Sequence[Var]) -> tuple[Expr, ...]:
        return tuple(self.as_type(e, var.type) for e, var in zip(values, variables, strict=True))

    def reported(self, values: Sequence[Expr]) -> tuple[Expr, ...]:
        """Values for Python. They take no part in the choice of widths, and wish for nothing."""
        scope = self.inner(self.facts.fork(self.facts.launch.trial(guarded=False)))
        return tuple(scope.as_type(e, REPORTED) if e.type.is_int else self.value(e) for e in values)

    def block(self, block: Block, variables: Sequence[Var]) -> Block:
        stmts = tuple(map(self.stmt, block.stmts))
        return Block(stmts, self.given(block.results, variables))

    def stmt(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, Load | Store) and stmt.ahead:
            stmt = replace(stmt, ahead=self.as_type(stmt.ahead, INT64))
        match stmt:
            case Let():
                var = self.declare(stmt.var)
                return replace(stmt, var=var, value=self.as_type(stmt.value, var.type))
            case Load():
                last = stmt.index[-1] if stmt.index else ZERO
                index = tuple(map(self.offset, stmt.index))  # once, as its wishes may narrow it
                if last.lanes == 16 and stmt.buffer.unit == 4 and self.is_smooth(last):
                    stmt = replace(stmt, permutes="window" if index[-1].type == integer(32) else "")
                return replace(stmt, index=index, var=self.declare(stmt.var, stmt.buffer.dtype))
            case Store():
                value = self.as_type(stmt.value, stmt.buffer.dtype)
                return replace(stmt, index=tuple(map(self.offset, stmt.index)), value=value)
            case Check():
                check = replace(
                    stmt,
                    condition=self.value(without_widening(stmt.condition, self.facts)),
                    values=self.reported(stmt.values),
                )
                self.facts.assume(stmt.condition)
                return check
            case Alloc():
                return replace(stmt, shape=tuple(self.as_type(e, INT64) for e in stmt.shape))
            case Barrier():
                return stmt
            case Return():
                return replace(stmt, values=self.reported(stmt.values))
            case If():
                condition, results = (
                    self.value(stmt.condition),
                    tuple(map(self.declare, stmt.results)),
                )
                then = self.inner(self.facts.given(stmt.condition)).block(stmt.then, results)
                orelse = self.inner(self.facts.given(~stmt.condition)).block(stmt.orelse, results)
                return If(condition, then, orelse, results)
        assert isinstance(stmt, Loop)
        return self.loop(stmt)

    def is_smooth(self, offsets: Expr) -> bool:
        """Whether a gather's offsets come from positions, as in resampling, and not from data."""
        is_strided = any(len(m) > 1 or abs(c) > 2 for m, c in Poly.of(offsets).terms.items())
        is_loaded = any(var.lanes > 1 for var in offsets.free)
        return self.facts.launch.target.permutes and not is_loaded and not is_strided

    def offset(self, part: Expr) -> Expr:
        """An element that exists is in the address space, so its offsets may wrap around that."""
        type = narrowest([part], self.facts, self.least(part), below=64) or INT64
        atoms = Poly.of(part).atoms
        if part.lanes > 1 or not all(
            self.facts.fits(atom, type.limits, wish=True) for atom in atoms
        ):
            return self.as_type(part, type)

        def term(e: Expr) -> Expr:
            if e in atoms or not isinstance(e, Op):
                return self.as_type(e, type)
            return Op(e.name, tuple(map(term, e.args)), type, "offset")

        is_tame = all(
            type.limits[0] <= e.value <= type.limits[1] for e in nodes(part) if isinstance(e, Const)
        )
        return term(part) if is_tame else self.as_type(part, type)

    def loop(self, loop: Loop) -> Loop:
        scope = self.inner(self.facts.inside(loop))
        # The counter ends at `stop` itself, so that must fit too. A `while` never reads its own.
        type = INT64 if loop.stop is None else self.holding(loop.start, loop.stop)
        carried = tuple(
            scope.declare(var, self.holding(var) if var.type.is_int else None)
            for var in loop.carried
        )
        start, stop = self.as_type(loop.start, type), loop.stop and self.as_type(loop.stop, type)
        var, inits = scope.declare(loop.var, type), self.given(loop.inits, carried)
        body = scope.block(loop.body, carried)
        results = tuple(self.declare(r, c.type) for r, c in zip(loop.results, carried, strict=True))
        return replace(
            loop,
            var=var,
            start=start,
            stop=stop,
            body=body,
            carried=carried,
            inits=inits,
            results=results,
            until=scope.value(loop.until),
        )
