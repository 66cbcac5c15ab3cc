"""Orders a register tile's loads and updates so that few values are alive at once.

Jamming leaves all of an iteration's loads ahead of all of its arithmetic, which would spill the
accumulators. Here they advance together, one term at a time, each load just ahead of its use.
"""

from dataclasses import replace

from ..ir.expr import Expr, Op, Var, by_serial, nodes, substituter
from ..ir.stmt import Block, Let, Load, Loop, Stmt
from ..ir.walk import map_statements

_MANY = 4  # accumulators


def sequence_tiles(block: Block) -> Block:
    return map_statements(block, _sequence)


def _sequence(stmt: Stmt) -> list[Stmt]:
    if not isinstance(stmt, Loop) or len(stmt.carried) < _MANY or not stmt.counted:
        return [stmt]
    loads = {load.var: load for load in stmt.body.stmts if isinstance(load, Load)}
    is_direct = not any(e.free & loads.keys() for load in loads.values() for e in load.index)
    if len(loads) < len(stmt.body.stmts) or not is_direct:
        return [stmt]
    carried, results = set(stmt.carried), stmt.body.results
    updates = [e for e in nodes(*results[::-1]) if isinstance(e, Op) and e.free & carried]
    names: dict[Expr, Expr] = {}
    named, out = substituter(names), list[Stmt]()
    for update in sorted(updates, key=lambda e: e.depth):
        needed = sorted(update.free & loads.keys(), key=by_serial)
        out += map(loads.pop, needed)
        out.append(Let(var := Var("sum", update.type, lanes=update.lanes), named(update)))
        names[update] = var
    body = Block((*out, *loads.values()), tuple(map(named, results)))
    return [replace(stmt, body=body)]
