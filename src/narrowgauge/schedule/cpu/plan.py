"""Chooses, for each nest, the loop to run in vectors and the loop to tile in registers."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from ...arith.facts import Facts
from ...arith.launch import can_guard
from ...arith.loops import band, constant_trips, remark, stacked
from ...arith.positions import descend, inside_out, map_loops
from ...ir.expr import TRUE, Expr, is_index
from ...ir.stmt import SIDE_BY_SIDE, Block, Check, If, Load, Loop, Stmt, Store
from ...ir.walk import blocks, find, map_statements, walk
from ..analysis.cost import operations
from ..analysis.lanes import vector_obstacle
from ..analysis.patterns import (
    DEPTH,
    GATHER,
    as_table,
    reuse,
    shares_rows,
    sizes,
    steps,
    transposes,
    vector_cost,
)
from ..analysis.thresholds import interior
from ..common.jam import jam_obstacle
from ..labels import is_asked, is_scheduled
from .simd import lane_obstacle

_SCALAR = 10.0  # the cost of a vector's elements one at a time, in contiguous vector loads
_HEAVY = 24  # operations beside which a mask costs nothing
_ROWS = 8  # of a stencil, computed side by side
_SCALAR_TILE = 3  # sums along each side, which leaves registers for their operands
_LARGEST_TILE = 64  # rows to transpose in registers; more take too long to compile


def plan(block: Block, facts: Facts, hopeful: bool, size: Expr) -> Block:
    """Reorders loops, and sets their `lanes`, `masked` and `jam`. `size` counts all iterations."""
    block = map_statements(block, lambda stmt: [as_table(stmt, facts)])
    return map_loops(block, facts, _Planner(facts, hopeful, size).visit)


class _Planner:
    def __init__(self, facts: Facts, hopeful: bool, size: Expr) -> None:
        self.launch, self.target = facts.launch, facts.launch.target
        self.hopeful, self.size = hopeful, size
        # Where lanes are gathered one by one, that costs more than the scalar loads would.
        self.gather = GATHER * (32 if self.target.is_hvx else 3 if self.target.simd else 1)

    def obstacle(self, loop: Loop, facts: Facts) -> str | None:
        return vector_obstacle(loop, self.hopeful) or lane_obstacle(loop, facts)

    def cost(self, loop: Loop, body: Block) -> float:
        return vector_cost(loop, body, self.gather)

    def when_hot(self, condition: Expr) -> bool:
        """Whether a condition on sizes holds, in a launch that is worth a variant for it."""
        condition &= self.size >= self.target.hot
        return can_guard(condition) and self.launch.require(condition)

    def visit(self, loop: Loop, facts: Facts) -> Iterable[Stmt]:
        if is_scheduled([loop]):
            return [self.as_asked(loop, facts)]
        loops = list(takewhile(lambda inner: not inner.obstacle and not inner.carried, band(loop)))
        may_reorder = len(loops) > 1 and (self.hopeful or not find([loop], Check))
        if may_reorder and (order := self.reordered(loops, facts)):
            return [stacked(order, loops[-1].body)]
        return [self.in_place(loop, facts)]

    def in_place(self, loop: Loop, facts: Facts) -> Loop:
        """Gives vectors to a loop, or else plans those inside it."""
        obstacle, is_wanted = self.obstacle(loop, facts), "vectorize" in loop.asked
        if not (obstacle or is_wanted):
            if self.cost(loop, loop.body) > self.otherwise(loop.body, facts.inside(loop)):
                obstacle = "its elements are too scattered to gain from them"
        if not obstacle:
            chosen = self.in_vectors(loop)
            lanes = loop.lanes if loop.lanes > 1 and not self.target.is_hvx else chosen.lanes
            return replace(chosen, lanes=lanes, body=inside_out(loop.body, facts, self.jammed))
        if obstacle != loop.obstacle and (is_wanted or not find(loop.body.stmts, Loop)):
            loop = remark(loop, f"no vectors: {obstacle}")
        return descend(replace(loop, lanes=1), facts, self.visit)

    def as_asked(self, loop: Loop, facts: Facts) -> Loop:
        """Keeps the user's order, and adds vectors only where that overrules no step."""
        (loop,) = self.jammed(loop, facts)
        inner = find(loop.body.stmts, Loop)
        is_taken = is_asked(inner, *SIDE_BY_SIDE) or any(
            "reorder" in child.asked and not (child.obstacle or child.carried) for child in inner
        )
        if "vectorize" not in loop.asked and (is_taken or loop.jam > 1):
            loop = descend(loop, facts, self.visit)
            match band(loop):
                case [_, vector] if vector.lanes > 1 and not jam_obstacle(loop, self.hopeful):
                    if transposes(loop, vector, vector.body) and loop.jam in (1, vector.lanes):
                        tile = self.transposed(loop, vector)
                        if tile[1].lanes == vector.lanes <= _LARGEST_TILE:
                            return stacked(tile, vector.body)
            return loop
        return self.in_place(loop, facts)

    def jammed(self, loop: Loop, facts: Facts) -> list[Loop]:
        """Confirms that the iterations of a loop may run side by side, if a step asked for it."""
        if loop.jam == 1:
            return [loop]
        if obstacle := jam_obstacle(loop, self.hopeful):
            return [
                remark(
                    replace(loop, jam=1, asked=loop.asked - {"unroll"}), f"not unrolled: {obstacle}"
                )
            ]
        return [remark(loop, f"{loop.jam} iterations run side by side")]

    def otherwise(self, block: Block, facts: Facts) -> float:
        """The cost of a loop's body if vectors are left to the loops inside it."""
        total = (operations(block.stmts, block.results) - len(block.stmts)) * _SCALAR / 4
        for stmt in block.stmts:
            here = facts.inside(stmt) if isinstance(stmt, Loop) else facts
            inside = sum(self.otherwise(inner, here) for inner in blocks(stmt))
            if isinstance(stmt, Loop):
                if not self.obstacle(stmt, facts):
                    # A reduction ends by folding its lanes, which an outer loop never needs.
                    bias = 1.2 if stmt.carried else 0.9
                    inside = min(inside, self.cost(stmt, stmt.body) * bias)
                inside *= DEPTH
            total += inside + _SCALAR * isinstance(stmt, Load | Store | If | Check)
        return total

    def reordered(self, loops: list[Loop], facts: Facts) -> list[Loop] | None:
        """Plans a band of independent loops, unless the loops inside it make better vectors."""
        body = loops[-1].body
        loops = [replace(loop, body=body) for loop in loops]
        options = [loop for loop in loops[::-1] if not self.obstacle(loop, facts)]
        if not options:
            return self.scalar_tile(loops, facts) if self.target.simd else None
        best = min(options, key=lambda loop: self.cost(loop, body) * _idleness(loop))
        others, vector = [loop for loop in loops if loop is not best], self.in_vectors(best)
        if best is not loops[-1]:
            vector = remark(vector, "moved inward, as it walks memory most closely")

        def without(loop: Loop) -> list[Loop]:
            return [other for other in others if other is not loop]

        shared = max(others[::-1], key=lambda loop: reuse(loop, best, body))
        if shared in options and reuse(shared, best, body):
            return [*without(shared), *self.register_tile(vector, shared)]
        across = next((loop for loop in others[::-1] if transposes(loop, best, body)), None)
        if across and not any(interior(best, facts)) and self.fills_a_tile(across, vector, facts):
            return [*without(across), *self.transposed(across, vector)]
        if self.cost(best, body) > self.otherwise(body, facts.inside_all(loops)):
            return None
        # Sharing rows takes long to compile, so it waits for a large launch.
        if shares_rows(others[-1], body) and self.when_hot(self.size >= 128 * self.target.hot):
            rows = self.target.registers // 8 if self.target.simd else _ROWS
            others[-1] = remark(replace(others[-1], jam=rows), f"{rows} iterations share rows")
        return [*others, vector]

    def scalar_tile(self, loops: list[Loop], facts: Facts) -> list[Loop] | None:
        """A product that cannot have vectors still shares what it loads, along two loops."""
        *others, last = loops
        shared = max(others[::-1], key=lambda loop: reuse(loop, last, last.body))
        pairs = ((shared, last), (last, shared))
        if any(jam_obstacle(a, self.hopeful) or not reuse(a, b, last.body) for a, b in pairs):
            return None
        if find(find(last.body.stmts, Loop)[0].body.stmts, Loop) or not self.when_hot(TRUE):
            return None
        text = f"tiles of {_SCALAR_TILE} x {_SCALAR_TILE} share what they load"
        others.remove(shared)
        last = remark(last, f"no vectors: {self.obstacle(last, facts)}")
        return [
            *others,
            remark(replace(shared, jam=_SCALAR_TILE), text),
            replace(last, jam=_SCALAR_TILE),
        ]

    def side(self, vector: Loop) -> int:
        """Of a tile that is transposed in registers."""
        if self.target.is_hvx:
            return vector.lanes
        return min(vector.lanes, 16, self.target.vector_bytes // sizes(vector)[-1])

    def fills_a_tile(self, across: Loop, vector: Loop, facts: Facts) -> bool:
        """Where part of a tile would be gathered lane by lane, scalars do better."""
        if not self.target.simd:
            return True
        side = self.side(vector)
        return side <= _LARGEST_TILE and facts.proves(across.trips >= side, wish=True)

    def transposed(self, across: Loop, vector: Loop) -> list[Loop]:
        side = self.side(vector)
        text = f"tiles of {side} x {side} are transposed in registers"
        vector = replace(vector, lanes=side, masked=self.target.masks)
        return [remark(replace(across, jam=side), text), vector]

    def register_tile(self, vector: Loop, shared: Loop) -> list[Loop]:
        """Fills three quarters of the registers with accumulators.

        The vector loop goes outside, so the strip that it loads stays cached for all the tiles.
        """
        accumulators = find(vector.body.stmts, Loop)[0].carried
        lanes = self.target.vector_bytes // max(4, *(var.type.size for var in accumulators))
        across = self.target.registers // 8
        while across > 1 and self.when_hot(vector.trips <= across // 2 * lanes):
            across //= 2
        room = self.target.registers * 3 // 4
        if self.target.simd and accumulators[0].type.is_int:  # products widen in the others
            room = self.target.registers // 2
        rows = min(room // (across * len(accumulators)), 12)
        if rows > 1:
            shared = remark(replace(shared, jam=rows), f"{rows} iterations share what they load")
        return [replace(vector, lanes=across * lanes), shared]

    def in_vectors(self, loop: Loop) -> Loop:
        """As many lanes as fill a register with the narrowest elements, or four with the widest."""
        width, inner = self.target.vector_bytes, find(loop.body.stmts, Loop)
        narrowest, *_, widest = sizes(loop) * 2
        # On HVX idle lanes cost nothing, and part of a register is no cheaper.
        if self.target.is_hvx:
            return replace(loop, lanes=width // min(narrowest, 4))
        gathers = None in steps(loop, loop.body).values()
        bodies = (block for stmt in walk([loop]) for block in blocks(stmt))
        is_heavy = sum(operations(*body) for body in bodies) > _HEAVY
        is_chain = any(var.type.is_float for each in (loop, *inner) for var in each.carried)

        lanes = width // max(narrowest, widest // 4, 4 * gathers)
        if gathers and not is_index(loop.trips):  # a sparse row is short, and idle lanes cost too
            return replace(loop, lanes=max(lanes // 2, 2))
        if is_chain and not gathers and (inner or not is_heavy) and is_index(loop.trips):
            # Four chains hide an addition's latency, unless the loop is too short to fill them.
            if not self.when_hot(loop.trips <= 2 * width // widest):
                lanes = 4 * width // widest
        if (trips := constant_trips(loop)) is not None:
            lanes = min(lanes, 1 << max(trips - 1, 1).bit_length())
        lanes = min(lanes, 64)
        if len(inner) == 1 and len(inner[0].carried) == 1 and not is_heavy and not gathers:
            # Walking down columns reads memory well only in wide strips.
            strip = self.target.registers // 2 * width // max(widest, 4 if is_chain else 8)
            lanes = strip if self.when_hot(loop.trips >= 3 * strip) else lanes
        masked = self.target.masks and (bool(inner) or is_heavy or gathers)
        return replace(loop, lanes=lanes, masked=masked)


def _idleness(loop: Loop) -> float:
    """A loop of a few iterations leaves most lanes idle."""
    return max(16 / max(constant_trips(loop) or 16, 1), 1)
