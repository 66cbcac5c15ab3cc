"""Launch geometry: blocks of threads, and the iterations that each thread's number stands for.

Grids and blocks have one axis, so no extent meets the short limits of the other two.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..arith.facts import Facts
from ..arith.launch import can_guard
from ..arith.loops import counter, named, remark
from ..ir.expr import ZERO, Const, Expr, Var, all_of, ceildiv, minimum, product
from ..ir.stmt import Block, Buffer, Check, If, Let, Loop, Site, Stmt, Store
from ..ir.walk import find, map_statements, read_regions, written_regions
from ..target import Gpu

BLOCKS, THREADS = "blockIdx.x", "threadIdx.x"
Remarks = tuple[tuple[Site, str], ...]


@dataclass(frozen=True)
class Place:
    """Where in a program a nest is being mapped."""

    facts: Facts
    hopeful: bool
    addresses: dict[Buffer, Var]  # of the arguments

    @property
    def gpu(self) -> Gpu:
        assert self.facts.launch.target.gpu
        return self.facts.launch.target.gpu

    def at(self, facts: Facts) -> "Place":
        return replace(self, facts=facts)

    def when(self, condition: Expr) -> bool:
        """Whether a condition on sizes holds for this launch, and so for the variant."""
        return can_guard(condition) and self.facts.launch.require(condition)

    def must_fail_in_order(self, stmts: Sequence[Stmt]) -> bool:
        return not self.hopeful and bool(find(stmts, Check))

    def ranked(self, body: Block, loops: Sequence[Loop]) -> Block:
        """The body of a band that no team shares, with both ranks if its checks need them."""
        return body if self.hopeful else ranked(ranked(body, loops), ())


class Digits:
    """Takes numbers apart, and names the pieces with the ranges that they have by construction."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.stmts: list[Stmt] = []

    def below(self, name: str, value: Expr, count: Expr) -> Var:
        """A value that is known to be in range(count)."""
        var = named(name, None, self.facts.highest(count - 1))
        var = var.fresh(limits=(0, max(self.facts.interval(count)[1] - 1, 0)))
        self.stmts.append(Let(var, value, opaque=True))
        return var

    def split(self, number: Expr, loops: Sequence[Loop], counts: Sequence[Expr]) -> list[Expr]:
        """The digits of a number below the product of `counts`, the most significant first."""
        digits: list[Expr] = []
        for at in reversed(range(1, len(counts))):
            above = self.below("rest", number // counts[at], product(counts[:at]))
            digits.append(self.below(loops[at].var.name, number - above * counts[at], counts[at]))
            number = above
        if counts:
            digits.append(self.below(loops[0].var.name, number, counts[0]))
        return digits[::-1]

    def counters(self, number: Expr, loops: Sequence[Loop]) -> dict[Expr, Expr]:
        """A band's counters in its iteration of this number."""
        digits = self.split(number, loops, [loop.trips for loop in loops])
        return {loop.var: loop.start + digit for loop, digit in zip(loops, digits, strict=True)}


def points(loops: Sequence[Loop]) -> Expr:
    """How many iterations a band has, if it has any."""
    return product(loop.trips for loop in loops)


def runs(loops: Sequence[Loop]) -> Expr:
    return all_of(loop.start < loop.end for loop in loops)


def ranked(body: Block, loops: Sequence[Loop]) -> Block:
    """Adds to each check's values the number of its iteration in the source's order.

    A check on a GPU has two such ranks, that of its launch's band and then that of its team's.
    Of all that fail, the lowest is reported.
    """
    rank: Expr = ZERO
    for loop in loops:
        rank = rank * loop.trips + (loop.var - loop.start)

    def rule(stmt: Stmt) -> list[Stmt]:
        return [replace(stmt, values=(*stmt.values, rank)) if isinstance(stmt, Check) else stmt]

    return map_statements(body, rule)


def launch(
    remarks: Remarks,
    blocks: Expr,
    threads: int,
    body: Callable[[Expr, Var, Digits], Sequence[Stmt]],
    place: Place,
    shared: Sequence[Stmt] = (),
) -> Loop:
    """Runs `body(block, thread, common)` on a grid, or on several if it is too large for one.

    What a block's threads have in common is allocated by `shared`, or named in `common`.
    """
    site, most = remarks[0][0], place.gpu.blocks
    block, thread, turn = counter("block"), counter("thread"), counter("launch")
    common = Digits(place.facts)
    is_single = place.facts.proves(blocks <= most, wish=True)
    work = Block(tuple(body(block if is_single else turn * most + block, thread, common)))
    inner = Loop(thread, ZERO, Const(threads), work, site, threads=True, axis=THREADS)
    count = blocks if is_single else minimum(blocks - turn * most, most)
    each = Block((*shared, *common.stmts, inner))
    grid = Loop(block, ZERO, count, each, site, threads=True, axis=BLOCKS)
    grid = replace(grid, remarks=remarks)
    if is_single:
        return grid
    grids = Loop(turn, ZERO, ceildiv(blocks, most), Block((grid,)), site)
    return remark(grids, "in several launches, if it has more blocks than a grid holds")


def described(loops: Sequence[Loop], text: str) -> Remarks:
    """The remarks of some loops, and `text` for each."""
    return tuple(said for loop in loops for said in (*loop.remarks, (loop.site, text)))


def only_if(condition: Expr, *stmts: Stmt) -> If:
    return If(condition, Block(stmts))


def may_repeat(body: Block) -> bool:
    """Whether an iteration that is run twice, with its stores left out, is harmless."""
    return not is_in_place(body) or not find(body.stmts, Check)


def is_in_place(body: Block) -> bool:
    is_read = read_regions(body.stmts) & written_regions(body.stmts)
    return bool(is_read) or any(store.adds for store in find(body.stmts, Store))


def stores_if(condition: Expr, block: Block) -> Block:
    return map_statements(block, lambda s: [only_if(condition, s) if isinstance(s, Store) else s])
