"""Merges strided accesses that fill each other's gaps, as a pixel's channels do, into one."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from ..ir.expr import Const, Expr, shuffle
from ..ir.stmt import Block, If, Let, Load, Loop, Stmt, Store
from ..ir.walk import find, with_blocks


def merge_stores(block: Block) -> Block:
    out: list[Stmt] = []
    waiting: list[Store] = []  # the stores of one group so far
    for stmt in block.stmts:
        if isinstance(stmt, Store) and 1 < _stride(stmt) <= 4:
            if waiting and (
                _base(stmt) != _base(waiting[0]) or _first(stmt) in map(_first, waiting)
            ):
                out, waiting = out + waiting, []
            waiting.append(stmt)
            firsts = sorted(map(_first, waiting))
            if firsts == list(range(firsts[0], firsts[0] + _stride(stmt))):
                out, waiting = [*out, _merged(waiting)], []
            continue
        if waiting and not (
            isinstance(stmt, Load) and stmt.buffer.region is not waiting[0].buffer.region
        ):
            out, waiting = out + waiting, []
        out.append(with_blocks(stmt, merge_stores))
    return Block((*out, *waiting), block.results)


def merge_loads(block: Block) -> Block:
    """For a target on which a load with gaps is dear. Those under a mask stay apart."""
    out: list[Stmt] = []
    for is_load, run in groupby(block.stmts, lambda stmt: isinstance(stmt, Load)):
        if is_load:
            out += _merged_loads(find(run, Load))
            continue
        for stmt in run:
            is_masked = isinstance(stmt, If) and stmt.condition.lanes > 1
            is_masked |= isinstance(stmt, Loop) and stmt.until.lanes > 1
            out.append(stmt if is_masked else with_blocks(stmt, merge_loads))
    return Block(tuple(out), block.results)


def _merged_loads(loads: list[Load]) -> Iterator[Stmt]:
    places = {(_base(load), _first(load)): load for load in loads}
    parts: dict[Load, Expr] = {}
    for load in loads:
        stride, lanes = _stride(load), load.var.lanes
        group = [places.get((_base(load), _first(load) + at)) for at in range(stride)]
        if 1 < stride <= 4 and all(x and x not in parts for x in group):
            whole = load.var.fresh(lanes=stride * lanes)
            yield replace(load, var=whole, pattern=tuple(range(whole.lanes)))
            for at, member in enumerate(filter(None, group)):
                parts[member] = shuffle(whole, whole, range(at, whole.lanes, stride))
        yield Let(load.var, parts[load], opaque=True) if load in parts else load
        parts.setdefault(load, load.var)


def _stride(access: Load | Store) -> int:
    pattern, value = access.pattern, access.var if isinstance(access, Load) else access.value
    if not pattern or value.lanes == 1 or access.buffer.unit != access.buffer.dtype.size:
        return 0
    return pattern[1] if all(at == lane * pattern[1] for lane, at in enumerate(pattern)) else 0


def _first(access: Load | Store) -> int:
    return sum(part.value for part in access.index if isinstance(part, Const))


def _base(access: Load | Store) -> tuple[object, ...]:
    return (
        access.buffer,
        access.pattern,
        *(part for part in access.index if not isinstance(part, Const)),
    )


def _merged(stores: list[Store]) -> Store:
    lanes = stores[0].value.lanes

    def joined(values: list[Expr]) -> Expr:
        if len(values) == 2:
            return shuffle(values[0], values[1], range(2 * lanes))
        return shuffle(
            joined(values[:2]), joined([values[2], values[-1]]), range(len(values) * lanes)
        )

    pattern = tuple(_first(store) + at for store in stores for at in store.pattern or ())
    index = tuple(part for part in stores[0].index if not isinstance(part, Const))
    value = joined([store.value for store in stores])
    return replace(
        stores[-1],
        index=index,
        value=value,
        pattern=pattern,
        merged=len(stores),
        ahead=stores[0].ahead,
    )
