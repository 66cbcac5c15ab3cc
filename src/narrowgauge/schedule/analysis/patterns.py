"""How the accesses in a body walk through memory as a loop around it advances."""

from dataclasses import replace

from ...arith.facts import Facts
from ...arith.poly import Poly
from ...ir.expr import ONE, ZERO, Const, Expr, Op, Var, is_index, is_launch, nodes, rewriter
from ...ir.stmt import Block, Check, Load, Loop, Stmt, Store, row_major
from ...ir.walk import accesses, bound_in, expressions, find
from .conflicts import uses
from .lanes import varying

DEPTH = 32.0  # how much more often a statement runs for each loop around it
GATHER = 12.0  # its cost, in contiguous vector loads


def strides(access: Load | Store) -> tuple[Expr, ...]:
    """A buffer's strides, with unknowns for those that the launch does not decide."""
    buffer = access.buffer
    return buffer.strides or row_major(buffer.shape or tuple(Var("extent") for _ in access.index))


def offset(access: Load | Store) -> Expr:
    return sum((at * step for at, step in zip(access.index, strides(access), strict=True)), ZERO)


def is_extent(e: Expr) -> bool:
    """Whether `% e` is likely to wrap around an axis, and not to count within a short period."""
    return not isinstance(e, Const) or e.value > 16


def steps(loop: Loop, body: Block) -> dict[Load | Store, float | None]:
    """How many elements each access moves in an iteration, if that is a constant on average."""
    moving = varying(body.stmts, {loop.var})
    return {access: _step(access, loop.var, moving) for access in accesses(body.stmts)}


def _step(access: Load | Store, var: Var, moving: set[Var]) -> float | None:
    if isinstance(access, Load) and access.permutes:
        return float(not access.index[-1].free.isdisjoint(moving))
    total = 0.0
    for subscript, stride in zip(access.index, strides(access), strict=True):
        if stride is not ZERO and (causes := subscript.free & moving):
            rate = _rate(subscript, var) if causes == {var} else None
            if rate is None or not isinstance(stride, Const):
                return None
            total += rate * stride.value * access.buffer.unit / access.buffer.dtype.size
    return total


def _rate(e: Expr, var: Var) -> float | None:
    """The slope of `e` away from the ends of the loop, where clamps and wrap-arounds are idle."""
    total = 0.0
    for monomial, coefficient in Poly.of(e).terms.items():
        if not any(var in atom.free for atom in monomial):
            continue
        rate: float | None = None
        match monomial:
            case (Var(),):
                rate = 1.0
            case (Op("floordiv", (x, Const(divisor))),) if divisor in (2, 4, 8, 16):
                rate = (inner := _rate(x, var)) and inner / divisor
            case (Op("min" | "max" | "select", (*_, a, b)),):
                rate = _rate(a if var in a.free else b, var) or None
            case (Op("from_end", (x, _)),):
                rate = _rate(x, var)
            case (Op("mod", (x, extent)),) if is_extent(extent):
                rate = _rate(x, var)
        if rate is None:
            return None
        total += coefficient * rate
    return total


def sizes(loop: Loop) -> list[int]:
    """The bytes in each kind of element and float that a loop handles, the least first."""
    roots = (*expressions(loop.body.stmts), *loop.body.results)
    floats = (e for e in nodes(*roots) if isinstance(e, Op) and e.type.is_float)
    found = {max(e.type.size, 4) for e in floats if loop.var in e.free or not is_index(e)}
    return sorted(found | {access.buffer.dtype.size for access in accesses([loop])}) or [4]


def vector_cost(loop: Loop, body: Block, gather: float = GATHER) -> float:
    """The cost of the accesses in `body` when `loop` runs in vectors."""
    total, rates = 0.0, steps(loop, body)
    for use in uses(body.stmts):
        access, around = use.access, use.loops
        rate = rates[access]
        if rate is None or abs(rate) > 4:
            # Processors gather nothing narrower than 32 bits.
            cost = gather * (1 + isinstance(access, Store)) * (1 + (access.buffer.dtype.size < 4))
        else:
            cost = max(abs(rate), 1.0) if rate else 0.5
        if cost > 1 and isinstance(access, Load) and _is_packed(access, around):
            cost = 1 + min(cost, 2 * GATHER) / DEPTH
        total += cost * DEPTH ** len(around)
    return total


def _is_packed(load: Load, around: list[Loop]) -> bool:
    """Whether the outer of two loops repeats a load, so that `pack` will make it contiguous."""
    if len(around) != 2 or find(around[:1], Check):
        return False
    changing = bound_in(around[:1]) - {around[1].var}
    return not any(e.free & changing for e in load.index)


def reuse(loop: Loop, vector: Loop, body: Block) -> int:
    """How many vector loads in inner reductions are the same in each iteration of `loop`."""
    inner = find(body.stmts, Loop)
    if not all(child.counted and child.carried for child in inner):
        return 0
    along, across = steps(loop, body), steps(vector, body)
    return sum(along[load] == 0 and across[load] != 0 for load in set(find(inner, Load)))


def transposes(loop: Loop, vector: Loop, body: Block) -> bool:
    """Whether a load that `vector` would gather is contiguous along `loop`."""
    along, across = steps(loop, body), steps(vector, body)
    loads = [stmt for stmt in body.stmts if isinstance(stmt, Load)]
    columns = [load for load in loads if along[load] == 1 and across[load] is None]
    return not find(body.stmts, Loop) and any(all(map(is_index, x.index)) for x in columns)


def shares_rows(loop: Loop, body: Block) -> bool:
    """Whether the next iteration of `loop` loads at least half of what this one does."""
    loads = [x for x in find(body.stmts, Load) if any(loop.var in e.free for e in x.index)]

    def unclamped(e: Expr) -> Expr:
        if loop.var not in e.free or not e.type.is_int:
            return e
        if isinstance(e, Op) and e.name in ("min", "max", "mod", "from_end"):
            return e.args[loop.var in e.args[1].free]
        return Poly.of(e).expr

    def places(ahead: int) -> set[object]:
        moved = rewriter(unclamped, {loop.var: loop.var + ahead})
        return {(load.buffer, *map(moved, load.index)) for load in loads}

    is_straight = all(isinstance(stmt, Load | Store) for stmt in body.stmts)
    return is_straight and 4 <= len(loads) <= 32 and 2 * len(places(0) & places(1)) >= len(loads)


def as_table(load: Stmt, facts: Facts) -> Stmt:
    """Marks a lookup of a byte among 256, which fit in four registers."""
    if not (isinstance(load, Load) and load.buffer.shape and load.buffer.dtype.size == 1):
        return load
    *rows, at = load.index
    is_byte = isinstance(at, Var) and at.limits == (0, 255)
    is_row = strides(load)[-1] is ONE and all(map(is_launch, rows))
    if facts.launch.target.byte_tables and is_byte and is_row:
        if facts.proves(load.buffer.shape[-1] >= 256, wish=True):
            return replace(load, permutes="table")
    return load
