"""Merges strided stores that fill each other's gaps, as a pixel's channels do, into one."""

from dataclasses import replace

from ..ir.expr import Const, Expr, shuffle
from ..ir.stmt import Block, Load, Stmt, Store
from ..ir.walk import with_blocks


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


def _stride(store: Store) -> int:
    pattern = store.pattern
    if not pattern or store.value.lanes == 1 or store.buffer.unit != store.buffer.dtype.size:
        return 0
    return pattern[1] if all(at == lane * pattern[1] for lane, at in enumerate(pattern)) else 0


def _first(store: Store) -> int:
    return sum(part.value for part in store.index if isinstance(part, Const))


def _base(store: Store) -> tuple[object, ...]:
    return (
        store.buffer,
        store.pattern,
        *(part for part in store.index if not isinstance(part, Const)),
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
