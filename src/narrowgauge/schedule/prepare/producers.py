"""Computes the elements of a scratch array where they are read, so that it need not exist."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ...arith.facts import Facts
from ...arith.loops import constant_trips
from ...arith.poly import Poly
from ...arith.positions import positions
from ...arith.prune import prune
from ...arith.simplify import simplify
from ...errors import ScheduleError
from ...ir.expr import Expr, all_of
from ...ir.stmt import Alloc, Block, Buffer, Check, Let, Load, Loop, Program, Return, Stmt, Store
from ...ir.walk import (
    accesses,
    blocks,
    bound_in,
    copy,
    find,
    map_statements,
    outputs,
    walk,
    with_blocks,
    written_regions,
)
from ..analysis.conflicts import Path, Use, uses
from ..analysis.cost import operations

_SPARE = 12  # operations that are cheaper to repeat than an element is to store and load
_LARGEST = 200  # beside more than these, a store and a load cost nothing, and copying them does


class Producer(NamedTuple):
    """A nest that stores each element of a scratch array once, and does nothing else."""

    alloc: Alloc
    nest: Loop
    loops: tuple[Loop, ...]  # the one for each axis
    store: Store
    readers: list[Use]
    facts: Facts  # before the nest

    def is_whole(self) -> bool:
        """Whether no element is left out."""
        ends = zip(self.loops, self.alloc.shape, strict=True)
        covers = all_of((loop.start <= 0) & (loop.end >= n) for loop, n in ends)
        return self.facts.proves(covers, wish=True, any_cap=True)

    def is_all_read(self) -> bool:
        """Whether each of its readers is sure to read every element."""

        def reads_all(load: Load | Store, path: Path) -> bool:
            around = _counted(path)
            inner = bound_in(around.values())
            if len(around) < len(path) or any(x.trips.free & inner for x in around.values()):
                return False
            tests = []
            for at, ours in zip(load.index, self.loops, strict=True):
                if (theirs := around.pop(at, None)) is None:
                    return False
                tests.append((theirs.start <= ours.start) & (theirs.end >= ours.end))
            tests += (loop.start < loop.end for loop in around.values())
            return self.facts.proves(all_of(tests), wish=True, any_cap=True)

        return bool(self.readers) and all(reads_all(*use) for use in self.readers)

    @property
    def body(self) -> Block:
        """Statements whose result is the element at the loops' counters."""

        def dissolved(stmts: Sequence[Stmt]) -> list[Stmt]:
            return [
                new
                for stmt in stmts
                if stmt is not self.store
                for new in (dissolved(blocks(stmt)[0].stmts) if stmt in self.loops else [stmt])
            ]

        return Block(tuple(dissolved([self.nest])), (self.store.value,))

    def element(self, index: Sequence[Expr]) -> Block:
        return copy(self.body, {loop.var: at for loop, at in zip(self.loops, index, strict=True)})

    def removed(self, block: Block, rule: Callable[[Stmt], list[Stmt]], is_checked: bool) -> Block:
        """`block` without the array, and with `rule` applied to what follows the nest.

        Unless its readers will do them, the nest's checks stay, and raise what they would have.
        """
        if self.nest not in block.stmts:
            inner = (
                with_blocks(s, lambda b: self.removed(b, rule, is_checked)) for s in block.stmts
            )
            return Block(tuple(inner), block.results)
        at = block.stmts.index(self.nest)

        def check_only(stmt: Stmt) -> list[Stmt]:
            if isinstance(stmt, Loop):
                return [replace(stmt, label="")]
            return [] if stmt is self.store else [stmt]

        checks = () if is_checked else prune(map_statements(Block((self.nest,)), check_only)).stmts
        after = map_statements(Block(block.stmts[at + 1 :], block.results), rule)
        before = (stmt for stmt in block.stmts[:at] if stmt is not self.alloc)
        return Block((*before, *checks, *after.stmts), block.results)


def _counted(path: Path) -> dict[Expr, Loop]:
    return {part.var: part for part in path if isinstance(part, Loop) and part.counted}


def _scratch(block: Block) -> list[str]:
    return [alloc.buffer.name for alloc in find(block.stmts, Alloc) if not alloc.returned]


def has_producers(block: Block) -> bool:
    """A quick test of whether anything may be inlined."""
    stored = Counter(store.buffer.name for store in find(block.stmts, Store))
    return any(stored[name] == 1 for name in _scratch(block))


def producer(block: Block, name: str, facts: Facts) -> Producer:
    """Raises ScheduleError unless an array's elements could be computed where they are read."""
    if _scratch(block).count(name) != 1:
        raise ScheduleError(f"`{name}` is not one array that only the kernel itself sees")
    alloc = next(alloc for alloc in find(block.stmts, Alloc) if alloc.buffer.name == name)
    homes = [block, *(inner for stmt in walk(block.stmts) for inner in blocks(stmt))]
    stmts = next(home.stmts for home in homes if alloc in home.stmts)
    everything = [use for use in uses(stmts) if use.access.buffer is alloc.buffer]
    if not everything or any(isinstance(use.access, Store) for use in everything[1:]):
        raise ScheduleError(f"`{name}` is not written by just one assignment, before it is read")
    (store, path), *readers = everything
    around = _counted(path)
    is_plain = path and len(around) == len(path) == len(store.index)
    if not (is_plain and isinstance(store, Store) and {*store.index} == around.keys()):
        raise ScheduleError(
            f"`{name}` is not written by one loop for each axis, with their counters as subscripts"
        )
    nest, loops = next(iter(around.values())), tuple(around[at] for at in store.index)
    inner = bound_in([nest])
    if any(loop.carried or (loop.start.free | loop.end.free) & inner for loop in loops):
        raise ScheduleError(f"the elements of `{name}` depend on those before them")
    if any(isinstance(stmt, Store | Alloc | Return) and stmt is not store for stmt in walk([nest])):
        raise ScheduleError(f"the loops that write `{name}` have other effects too")
    touching = [
        at for at, s in enumerate(stmts) if any(a.buffer is alloc.buffer for a in accesses([s]))
    ]
    written = written_regions(stmts[touching[0] : touching[-1] + 1])
    for load in find([nest], Load):
        if load.buffer.region in written:
            raise ScheduleError(
                f"`{name}` is computed from `{load.buffer.name}`, which may change meanwhile"
            )
    here = next(there for stmt, there in positions(block, facts) if stmt is nest)
    return Producer(alloc, nest, loops, store, readers, here)


def producers(block: Block, facts: Facts, names: Sequence[str]) -> list[Producer]:
    found = []
    for name in names:
        try:
            found.append(producer(block, name, facts))
        except ScheduleError:
            continue
    return found


def checked_by_readers(program: Program, facts: Facts) -> set[str]:
    """The arrays whose checks may be left to their readers: all are reached, in some order."""
    found = producers(program.body, facts, _scratch(program.body) if program.hopeful else [])
    return {each.alloc.buffer.name for each in found if each.is_all_read()}


def inline(block: Block, found: Producer, is_checked: bool) -> Block:
    if not found.is_whole():
        raise ScheduleError(f"some elements of `{found.alloc.buffer.name}` may not be written")

    def rule(stmt: Stmt) -> list[Stmt]:
        if not (isinstance(stmt, Load) and stmt.buffer is found.alloc.buffer):
            return [stmt]
        stmts, (value,) = found.element(stmt.index)
        return [*stmts, Let(stmt.var, value)]

    return found.removed(block, rule, is_checked)


def inline_cheap(program: Program, facts: Facts, spared: Collection[object] = ()) -> Program:
    """Inlines each producer that gains by it, unless `spared` has its name or one of its labels.

    Only the statements from an array's first use to its last are looked at, so that a long
    chain of stages takes time in proportion to its length.
    """

    def gains(found: Producer) -> bool:
        labels = [loop.label for loop in find([found.nest], Loop)]
        if any(x in spared for x in (found.alloc.buffer.name, *labels)) or not _is_cheap(found):
            return False
        has_checks = bool(find([found.nest], Check))
        return (not has_checks or (program.hopeful and found.is_all_read())) and found.is_whole()

    @cache
    def mentions(stmt: Stmt) -> set[Buffer]:
        return {s.buffer for s in walk([stmt]) if isinstance(s, Alloc | Load | Store)}

    stmts, inlined, names = list(program.body.stmts), [], Counter(_scratch(program.body))
    for alloc in find(program.body.stmts, Alloc):
        places = [at for at, s in enumerate(stmts) if alloc.buffer in mentions(s)]
        apart = [stmts[places.pop(0)]] if places and isinstance(stmts[places[0]], Alloc) else []
        if names[name := alloc.buffer.name] != 1 or not places:
            continue
        span, here = slice(places[0], places[-1] + 1), facts.fork()
        for stmt in stmts[: span.start]:
            here.step_over(stmt)
        bound = tuple(var for stmt in stmts[span] for var in outputs(stmt))
        part = Block((*apart, *stmts[span]), bound)
        for found in filter(gains, producers(part, here, [name])):
            part = simplify(inline(part, found, is_checked=True), here)
            values = zip(bound, part.results, strict=True)
            stmts[span] = [*part.stmts, *(Let(var, e) for var, e in values if var is not e)]
            stmts = [stmt for stmt in stmts if stmt is not found.alloc]
            inlined.append(name)
    body = Block(tuple(stmts), program.body.results)
    return replace(program, body=body, inlined=(*program.inlined, *inlined)) if inlined else program


def _is_cheap(found: Producer) -> bool:
    element = found.body
    stmts, repeats = element.stmts, sum(map(_repeats, found.readers))
    if find(stmts, Loop):  # a reduction joins only a reader that is element-wise
        nests = (use.loops for use in found.readers)
        is_plain = all(find(x[:1], Loop) == x and not any(y.carried for y in x) for x in nests)
        return repeats <= 1 and is_plain and found.is_all_read()
    match element:
        case Block((Load(var, _, index),), (value,)) if value is var:
            # A transposed or shifted view costs nothing, however often it is read.
            if all(Poly.of(e).atoms <= e.free for e in index):
                return True
    bodies = [element, *(block for stmt in walk(stmts) for block in blocks(stmt))]
    cost = sum(operations(*body) for body in bodies)
    return not cost or (cost <= _LARGEST and cost * (repeats - 1) <= _SPARE)


def _repeats(use: Use) -> float:
    """About how often a load reads each element."""
    loops = use.loops
    spare = [loop for loop in loops if not any(loop.var in e.free for e in use.access.index)]
    for e in use.access.index:  # in `x[i + r]`, the window's loop repeats what the other reads
        bare = [loop for loop in loops if abs(Poly.of(e).terms.get((loop.var,), 0)) == 1]
        spare += bare[1:]
    trips = map(constant_trips, set(spare))
    return math.prod(math.inf if count is None else count for count in trips)
