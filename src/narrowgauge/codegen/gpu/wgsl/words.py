"""Fits accesses to memory that has only aligned 32-bit words.

After this, an access has the type of its variable or value, which may not be its buffer's.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from ....ir.expr import Const, Expr, Op, Var
from ....ir.stmt import Block, Let, Load, Loop, Stmt, Store
from ....ir.types import BOOL, Type, integer
from ....ir.walk import map_statements, with_blocks
from ..host import DeviceKernel
from ..runs import Run, runs_in
from ..source import WORD

_BYTE = integer(8, signed=False)
# A `Store` that adds by swapping may lose to another thread. It binds this to whether it won.
HAS_ADDED = Var("added", BOOL)


def in_words(kernel: DeviceKernel) -> DeviceKernel:
    return kernel._replace(stmts=map_statements(_merged(Block(tuple(kernel.stmts))), _split).stmts)


def type_of(access: Load | Store) -> Type:
    return access.var.type if isinstance(access, Load) else access.value.type


def _unsigned(e: Expr) -> Expr:
    """A value's bits."""
    name = "bits" if e.type.is_float else "cast" if e.type == BOOL else "resize"
    return Op(name, (e,), integer(e.type.bits, signed=False))


def _part(whole: Expr, byte: int, type: Type) -> Expr:
    shifted = Op("shr", (whole, Const(8 * byte, whole.type)), whole.type)
    bits = Op("resize", (shifted,), integer(type.bits, signed=False))
    if type == BOOL:
        return Op("lt", (Const(0, _BYTE), bits), BOOL)
    return Op("bits" if type.is_float else "resize", (bits,), type)


def _whole(parts: Sequence[Expr], type: Type) -> Expr:
    placed = (
        Op("shl", (Op("resize", (_unsigned(e),), type), Const(at * e.type.bits, type)), type)
        for at, e in enumerate(parts)
    )
    return reduce(lambda a, b: Op("or", (a, b), type), placed)


def _split(stmt: Stmt) -> Iterable[Stmt]:
    """A misaligned element goes byte by byte, and an addition that may be lost is repeated."""
    if not isinstance(stmt, Load | Store):
        return [stmt]
    type = type_of(stmt)
    if isinstance(stmt, Store) and stmt.adds and (type.is_float or type.bits < WORD.bits):
        tries = Var("tries", WORD)
        return [Loop(tries, Const(0, WORD), None, Block((stmt,)), stmt.site, until=HAS_ADDED)]
    if stmt.buffer.unit == stmt.buffer.dtype.size:
        return [stmt]
    places = [(*stmt.index, Const(byte, WORD)) for byte in range(type.size)]
    if isinstance(stmt, Store):
        bits = _unsigned(stmt.value)
        return [replace(stmt, index=at, value=_part(bits, k, _BYTE)) for k, at in enumerate(places)]
    loads = [replace(stmt, index=at, var=Var("byte", _BYTE)) for at in places]
    bits = _whole([load.var for load in loads], integer(type.bits, signed=False))
    return [*loads, Let(stmt.var, _part(bits, 0, type))]


def _merged(block: Block) -> Block:
    """The small elements of an aligned word are loaded together, and stored together."""
    stmts = [with_blocks(stmt, _merged) for stmt in block.stmts]
    changes: dict[Stmt, list[Stmt]] = {}
    for run in dict.fromkeys(runs_in(stmts).values()):
        count = WORD.size // type_of(run[0]).size
        if 1 < count <= len(run):
            for at in range(0, len(run), count):
                changes |= _as_a_word(run[at : at + count], stmts)
    return Block(tuple(new for stmt in stmts for new in changes.get(stmt, [stmt])), block.results)


def _as_a_word(mates: Run, order: list[Stmt]) -> dict[Stmt, list[Stmt]]:
    changes: dict[Stmt, list[Stmt]] = {mate: [] for mate in mates}
    if isinstance(lowest := mates[0], Store):
        word = _whole([mate.value for mate in mates if isinstance(mate, Store)], WORD)
        return changes | {max(mates, key=order.index): [replace(lowest, value=word)]}
    load, parts = replace(lowest, var=Var("word", WORD)), list[Stmt]()
    for at, var in enumerate(mate.var for mate in mates if isinstance(mate, Load)):
        parts.append(Let(var, _part(load.var, at * var.type.size, var.type)))
    return changes | {min(mates, key=order.index): [load, *parts]}
