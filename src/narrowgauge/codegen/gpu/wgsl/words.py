"""Fits accesses to memory that has only aligned 32-bit words.

After this, an access has the type of its variable or value, which may not be its buffer's.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from ....ir.expr import Const, Expr, Op, Var
from ....ir.stmt import Block, Check, Let, Load, Loop, Stmt, Store
from ....ir.types import BOOL, Type, integer
from ....ir.walk import map_statements, with_blocks
from ..host import DeviceKernel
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
    for at, first in enumerate(stmts):
        if not isinstance(first, Load | Store) or first in changes:
            continue
        size = type_of(first).size
        if first.aligned < WORD.size or size >= WORD.size:
            continue
        mates = _in_the_same_word(first, stmts[at + 1 :])
        if isinstance(first, Load):
            word = Var("word", WORD)
            for byte, load in mates.items():
                changes[load] = [Let(load.var, _part(word, byte, load.var.type))]
            changes[first].insert(0, replace(first, var=word))
        elif len(mates) * size == WORD.size:
            value = _whole([mates[byte].value for byte in sorted(mates)], WORD)
            changes |= {store: [] for store in mates.values()}
            changes[[*mates.values()][-1]] = [replace(first, value=value)]
    return Block(tuple(new for stmt in stmts for new in changes.get(stmt, [stmt])), block.results)


def _in_the_same_word(first: Load | Store, later: Sequence[Stmt]) -> dict[int, Any]:
    """By their bytes, the accesses like `first` that nothing keeps from moving next to it."""
    (base, start), mates = _place(first), {0: first}
    for stmt in later:
        if isinstance(stmt, Let | Check):
            continue
        if not isinstance(stmt, Load | Store) or (isinstance(stmt, Store) and stmt.adds):
            break
        other, byte = _place(stmt)
        byte -= start
        if other == base and byte in range(WORD.size) and byte not in mates:
            mates[byte] = stmt
        elif stmt.buffer.region is first.buffer.region and Store in (type(stmt), type(first)):
            break
    return mates


def _place(access: Load | Store) -> tuple[object, int]:
    """What an access shares with its neighbours, and its constant offset in bytes."""
    moving = tuple(part for part in access.index if not isinstance(part, Const))
    offset = sum(part.value for part in access.index if isinstance(part, Const))
    return (type(access), access.buffer, moving), offset * access.buffer.unit
