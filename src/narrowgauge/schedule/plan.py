"""Chooses, for each nest, the loop to run in vectors and the loop to tile in registers."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from ..arith.facts import Facts
from ..arith.launch import can_guard
from ..arith.poly import Poly
from ..arith.positions import descend, map_loops
from ..arith.steps import band, remark, stacked
from ..ir.expr import Const, Expr, Op, Var, is_index, is_launch, nodes, rewriter
from ..ir.stmt import Block, Check, If, Load, Loop, Stmt, Store
from ..ir.walk import accesses, blocks, bound_in, expressions, find, map_statements, walk
from .borders import interior
from .cost import operations, step, strides
from .dependence import located
from .vectors import varying, vector_obstacle

# Costs, in contiguous vector loads
_GATHER = 12.0
_SCALAR = 10.0  # the same elements, one at a time
_DEPTH = 32.0  # how much more often a statement runs for each loop around it
_ROWS = 8  # of a stencil, computed side by side
_HEAVY = 24  # operations beside which a mask costs nothing


def plan(block: Block, facts: Facts, hopeful: bool, size: Expr) -> Block:
    block = map_statements(block, lambda stmt: [_as_table(stmt, facts)])
    return map_loops(block, facts, _Planner(hopeful, size, facts.launch.target.hot).visit)


def _as_table(load: Stmt, facts: Facts) -> Stmt:
    """Marks a lookup of a byte among 256, which fit in four registers."""
    if isinstance(load, Load) and facts.launch.target.byte_tables and load.buffer.dtype.size == 1:
        match load.index, load.buffer.shape, strides(load):
            case (*rows, Var(limits=(0, 255))), (*_, extent), (*_, Const(1)) if all(
                map(is_launch, rows)
            ):
                if facts.proves(extent >= 256, wish=True):
                    return replace(load, permutes="table")
    return load


class _Planner:
    def __init__(self, hopeful: bool, size: Expr, hot: int) -> None:
        self.hopeful, self.is_hot = hopeful, size >= hot
        self.is_large = size >= hot * 128  # enough to repay a much longer compile

    def visit(self, loop: Loop, facts: Facts) -> Iterable[Stmt]:
        loops = list(takewhile(lambda inner: not inner.obstacle and not inner.carried, band(loop)))
        if len(loops) > 1 and (self.hopeful or not find([loop], Check)):
            if planned := self.whole_band(loops, facts):
                return [planned]
        obstacle = vector_obstacle(loop, self.hopeful)
        if not obstacle and _vector_cost(loop, loop) > self.otherwise(loop.body):
            obstacle = "its elements are too scattered to gain from them"
        if not obstacle:
            return [self.in_vectors(loop, facts)]
        if obstacle != loop.obstacle and not find(loop.body.stmts, Loop):
            loop = remark(loop, f"no vectors: {obstacle}")
        return [descend(loop, facts, self.visit)]

    def otherwise(self, block: Block) -> float:
        """The cost of a loop's body if vectors are left to the loops inside it."""
        total = (operations(block.stmts, block.results) - len(block.stmts)) * _SCALAR / 4
        for stmt in block.stmts:
            inside = sum(map(self.otherwise, blocks(stmt)))
            if isinstance(stmt, Loop):
                if not vector_obstacle(stmt, self.hopeful):
                    # A reduction ends by folding its lanes, which an outer loop never needs.
                    inside = min(inside, _vector_cost(stmt, stmt) * (1.2 if stmt.carried else 0.9))
                inside *= _DEPTH
            total += inside + _SCALAR * isinstance(stmt, Load | Store | If | Check)
        return total

    def whole_band(self, loops: list[Loop], facts: Facts) -> Loop | None:
        """Plans independent loops that may go in any order."""
        last = loops[-1]
        options = [
            loop
            for loop in loops[::-1]
            if not vector_obstacle(stacked([loop], last.body), self.hopeful)
        ]
        if not options:
            return None
        # A loop of a few iterations leaves most lanes idle.
        vector = min(options, key=lambda loop: _vector_cost(loop, last) * _idleness(loop))
        others = [loop for loop in loops if loop is not vector]
        shared = max(others[::-1], key=lambda loop: _reuse(loop, vector, last.body))
        across = next((loop for loop in others[::-1] if _transposes(loop, vector, last.body)), None)
        if any(interior(stacked([vector], last.body), facts)):
            across = None
        if shared not in options or not _reuse(shared, vector, last.body):
            if not across and _vector_cost(vector, last) > self.otherwise(last.body):
                return None
            shared = None
        lone = self.in_vectors(stacked([vector], last.body), facts)
        if vector is not last:
            lone = remark(lone, "moved inward, as it walks memory most closely")
        if shared:
            return stacked(
                [
                    *(loop for loop in others if loop is not shared),
                    *self.register_tile(lone, shared, facts),
                ],
                last.body,
            )
        if across:
            side = min(lone.lanes, 16, facts.launch.target.vector_bytes // _sizes(lone)[-1])
            tile = remark(
                replace(across, jam=side), f"tiles of {side} x {side} are transposed in registers"
            )
            others = [*(loop for loop in others if loop is not across), tile]
            lone = replace(lone, lanes=side, masked=facts.launch.target.masks)
        elif _shares_rows(others[-1], last.body) and facts.launch.require(self.is_large):
            others[-1] = remark(replace(others[-1], jam=_ROWS), f"{_ROWS} iterations share rows")
        return stacked([*others, lone], last.body)

    def register_tile(self, vector: Loop, shared: Loop, facts: Facts) -> list[Loop]:
        """Fills three quarters of the registers with accumulators.

        The vector loop goes outside, so the strip that it loads stays cached for all the tiles.
        """
        target = facts.launch.target
        accumulators = [v for loop in find(vector.body.stmts, Loop)[:1] for v in loop.carried]
        size = max((4 if v.type.is_int else v.type.size for v in accumulators), default=4)
        per_register = target.vector_bytes // max(size, 4)
        across = target.registers // 8
        while across > 1 and can_guard(vector.trips):
            if not facts.launch.require(self.is_hot & (vector.trips <= across // 2 * per_register)):
                break
            across //= 2
        rows = min(target.registers * 3 // 4 // (across * max(len(accumulators), 1)), 12)
        text = f"{rows} iterations share what they load"
        shared = remark(replace(shared, jam=rows), text) if rows > 1 else shared
        return [replace(vector, lanes=across * per_register), shared]

    def in_vectors(self, loop: Loop, facts: Facts) -> Loop:
        """As many lanes as fill a register with the narrowest elements, or four with the widest."""
        target, sizes = facts.launch.target, _sizes(loop)
        inner, moving = (
            find(loop.body.stmts, Loop),
            varying(loop.body.stmts, {loop.var}) - {loop.var},
        )
        gathers = any(step(access, loop.var, moving) is None for access in accesses([loop]))
        is_heavy = (
            sum(operations(b.stmts, b.results) for s in walk([loop]) for b in blocks(s)) > _HEAVY
        )
        lanes = target.vector_bytes // max(sizes[0], sizes[-1] // 4, 4 * gathers)
        is_chain = any(var.type.is_float for child in (loop, *inner) for var in child.carried)
        if is_chain and not gathers and (inner or not is_heavy) and is_index(loop.trips):
            # Four chains hide an addition's latency, unless the loop is too short to fill them.
            chains = 4 * target.vector_bytes // sizes[-1]
            is_short = self.is_hot & (loop.trips <= chains // 2)
            lanes = lanes if can_guard(is_short) and facts.launch.require(is_short) else chains
        if (trips := Poly.of(loop.trips).constant) is not None:
            lanes = min(lanes, 1 << max(trips - 1, 1).bit_length())
        masked = target.masks and (bool(inner) or is_heavy or gathers)
        lanes = min(lanes, 64)
        if gathers and not is_index(loop.trips):  # a sparse row is short, and idle lanes cost too
            lanes, masked = max(lanes // 2, 2), False
        # Walking down columns reads memory well only in wide strips.
        if len(inner) == 1 and len(inner[0].carried) == 1 and not is_heavy and not gathers:
            wide = (
                target.registers // 2 * target.vector_bytes // max(sizes[-1], 4 if is_chain else 8)
            )
            if can_guard(loop.trips) and facts.launch.require(
                self.is_hot & (loop.trips >= 3 * wide)
            ):
                lanes = wide
        return replace(loop, lanes=lanes, masked=masked)


def _sizes(loop: Loop) -> list[int]:
    """The bytes in each kind of element and float that a loop handles, the least first."""
    roots = (*expressions(loop.body.stmts), *loop.body.results)
    floats = (e for e in nodes(*roots) if isinstance(e, Op) and e.type.is_float)
    sizes = {max(e.type.size, 4) for e in floats if loop.var in e.free or not is_index(e)}
    return sorted(sizes | {access.buffer.dtype.size for access in accesses([loop])}) or [4]


def _idleness(loop: Loop) -> float:
    return max(16 / max(Poly.of(loop.trips).constant or 16, 1), 1)


def _vector_cost(loop: Loop, within: Loop) -> float:
    """The cost of the accesses under `within` when `loop`, which may be outside it, is a vector."""
    moving = varying(within.body.stmts, {loop.var}) - {loop.var}
    total = 0.0
    for access, around in located(within.body.stmts):
        rate = step(access, loop.var, moving)
        if rate is None or abs(rate) > 4:
            # Processors gather nothing narrower than 32 bits.
            cost = _GATHER * (1 + isinstance(access, Store)) * (1 + (access.buffer.dtype.size < 4))
        else:
            cost = max(abs(rate), 1.0) if rate else 0.5
        # A gather that an outer one of these loops repeats is packed once, and then contiguous.
        repeated = len(around) == 2 and not any(
            e.free & (bound_in(around[:1]) - {around[1].var}) for e in access.index
        )
        if repeated and isinstance(access, Load) and cost > 1 and not find(around[:1], Check):
            cost = 1 + cost / _DEPTH
        total += cost * _DEPTH ** len(around)
    return total


def _steps(loop: Loop, body: Block) -> dict[Load | Store, float | None]:
    moving = varying(body.stmts, {loop.var}) - {loop.var}
    return {access: step(access, loop.var, moving) for access in accesses(body.stmts)}


def _reuse(loop: Loop, vector: Loop, body: Block) -> int:
    """How many vector loads in inner loops stay the same from one iteration of `loop` to the next."""
    inner = find(body.stmts, Loop)
    if not all(child.counted and child.carried for child in inner):
        return 0
    along, across = _steps(loop, body), _steps(vector, body)
    return sum(along[load] == 0 and across[load] != 0 for load in set(find(inner, Load)))


def _shares_rows(loop: Loop, body: Block) -> bool:
    """Whether the next iteration of `loop` loads at least half of what this one does."""
    loads = [load for load in find(body.stmts, Load) if any(loop.var in e.free for e in load.index)]

    def unclamped(e: Expr) -> Expr:
        if isinstance(e, Op) and e.name in ("min", "max", "mod", "from_end"):
            return e.args[loop.var in e.args[1].free]
        return Poly.of(e).expr if e.type.is_int else e

    def places(ahead: int) -> set[object]:
        moved = rewriter(unclamped, {loop.var: loop.var + ahead})
        return {
            (load.buffer, *(moved(e) if loop.var in e.free else e for e in load.index))
            for load in loads
        }

    is_straight = all(isinstance(stmt, Load | Store) for stmt in body.stmts)
    return is_straight and 4 <= len(loads) <= 32 and 2 * len(places(0) & places(1)) >= len(loads)


def _transposes(loop: Loop, vector: Loop, body: Block) -> bool:
    """Whether a load that `vector` would gather is contiguous along `loop`."""
    along, across = _steps(loop, body), _steps(vector, body)
    return not find(body.stmts, Loop) and any(
        isinstance(load, Load)
        and along[load] == 1
        and across[load] is None
        and all(map(is_index, load.index))
        for load in body.stmts
    )
