"""Runs integers that are wider than a vector's lanes in several vectors, one for each limb."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...ir.expr import Const, Expr, Op, Var, resize
from ...ir.stmt import Block, If, Let, Loop, Program, Stmt
from ...ir.types import BOOL, Type, integer
from ...ir.walk import with_operands
from ..limbs import Limbs
from ..limbs.wide import Limb, Wide


def in_limbs(program: Program, bits: int) -> Program:
    return replace(program, body=_Lanes(bits).block(program.body, ()))


class _Lanes(Limbs):
    """Scalars stay whole, and are taken apart only where they meet a vector."""

    @property
    def signed(self) -> Type:
        return integer(self.type.bits)

    def block(self, block: Block, variables: Sequence[Var]) -> Block:
        stmts = tuple(new for stmt in block.stmts for new in self.stmt(stmt))
        return Block(stmts, self.given(block.results, variables))

    def stmt(self, stmt: Stmt) -> list[Stmt]:
        match stmt:
            case Let(var, value):
                pairs = zip(self.declared([var]), self.given([value], [var]), strict=True)
                return [replace(stmt, var=limb, value=part) for limb, part in pairs]
            case If(condition, then, orelse, results):
                then, orelse = self.block(then, results), self.block(orelse, results)
                return [If(self.lowered(condition), then, orelse, self.declared(results))]
            case Loop():
                loop = replace(
                    with_operands(replace(stmt, inits=()), self.lowered),
                    inits=self.given(stmt.inits, stmt.carried),
                    carried=self.declared(stmt.carried),
                    body=self.block(stmt.body, stmt.carried),
                    results=self.declared(stmt.results),
                    until=self.lowered(stmt.until),
                )
                return [loop]
        return [with_operands(stmt, self.lowered)]

    def is_split(self, e: Expr) -> bool:
        return e.lanes > 1 and self.is_wide(e)

    def declared(self, variables: Iterable[Var]) -> tuple[Var, ...]:
        found: list[Var] = []
        for var in variables:
            if self.is_split(var):
                limbs = [var.fresh(type=self.type) for _ in range(var.type.bits // self.type.bits)]
                self._lowered[var] = Op("join", tuple(limbs), var.type)
            found += limbs if self.is_split(var) else [var]
        return tuple(found)

    def given(self, values: Iterable[Expr], variables: Iterable[Var]) -> tuple[Expr, ...]:
        found: list[Expr] = []
        for e, var in zip(values, variables, strict=True):
            found += self.of(e) if self.is_split(var) else [self.lowered(e)]
        return tuple(found)

    def of(self, e: Expr) -> tuple[Expr, ...]:
        if e.lanes > 1 or not self.is_wide(e):
            return super().of(e)
        if isinstance(e, Const):
            whole = Wide.number(e.value, e.type.bits, self.type)
        elif isinstance(e, Op) and e.name == "resize":
            whole = self.wide(e.args[0], e.type.bits)
        else:
            count = e.type.bits // self.type.bits
            return tuple(Op("limb", (self.lowered(e),), self.type, at) for at in range(count))
        return tuple(limb.e for limb in whole.limbs)

    def _lower(self, e: Expr) -> Expr:
        if not isinstance(e, Op):
            return e
        is_scalar = all(x.lanes == 1 for x in (e, *e.args))
        if is_scalar or e.tag == "prefix" or not any(map(self.is_wide, (e, *e.args))):
            return Op(e.name, tuple(map(self.lowered, e.args)), e.type, e.tag)
        lane = Op("iota", (), self.type, e.lanes)
        if e.name == "iota":
            return self.joined(Wide((Limb(lane),)), e.type)
        done = super()._lower(e)
        if done.lanes < e.lanes and not self.is_wide(e):  # limbs folded, but users count on lanes
            return Op("select", (Op("eq", (lane, lane), BOOL), done, done), e.type)
        return done

    def _integer(self, e: Op) -> Wide:
        signed, limits = self.signed, self.signed.limits
        match e:
            case Op("shuffle", (a, b)):
                pairs = zip(self.of(a), self.of(b), strict=True)
                return Wide.of(Limb(self._shuffled(*pair, e)) for pair in pairs)
            case Op("min", (Op("max", (x, Const(low))), Const(high))) if (low, high) == limits:
                whole = self.wide(x)  # it fits if the other limbs only repeat the first's sign
                first = Wide((whole.low,))
                fits = whole.eq(first.sized(whole.bits, first.sign))
                nearest = Wide(((whole.sign ^ high).unless(fits, whole.low),))
                return nearest.sized(e.type.bits, nearest.sign)
            case Op("shr", (x, Const(places))) if x.type.signed:  # the sign comes in from above
                whole = self.wide(x)
                return (whole.sized(2 * whole.bits, whole.sign) >> places).sized(whole.bits)
            case Op("mul", pair) if all(map(self._is_one_signed_limb, pair)):
                p, q = (self.wide(side).low for side in pair)
                high = Op("mulhi", (resize(p.e, signed), resize(q.e, signed)), signed)
                product = Wide((p * q, Limb(resize(high, self.type))))
                return product.sized(e.type.bits, product.sign)
        return super()._integer(e)

    def _shuffled(self, a: Expr, b: Expr, model: Op) -> Expr:
        return a if a is b and a.lanes == 1 else Op("shuffle", (a, b), self.type, model.tag)

    def _is_one_signed_limb(self, e: Expr) -> bool:
        low, high = self.signed.limits
        match e:
            case Const(value):
                return bool(low <= value <= high)
            case Op("resize", (x,)):
                return low <= x.type.limits[0] and x.type.limits[1] <= high
        return False
