"""The names by which a schedule's steps find loops and arrays, and the marks that they leave.

A loop's `asked` may hold:

    keep        it must not be unrolled or dropped yet
    trim        a step has put a test of its counter in its body, to stand for a shorter range
    reorder     the user chose its place in the nest
    parallel, vectorize, unroll
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from ..ir.stmt import Alloc, Block, Buffer, Loop, Stmt, Store
from ..ir.walk import find, map_statements, with_blocks, with_buffers

ACCUMULATOR = ".acc"


class Step(NamedTuple):
    """A function of schedule/steps/, and its arguments: labels, names of arrays, and numbers."""

    name: str
    args: tuple[Any, ...]


def is_cell(buffer: Buffer) -> bool:
    """Whether an array holds a variable of the source, for several iterations at once."""
    return buffer.name.endswith(ACCUMULATOR)


def stem(name: str) -> str:
    """The source's name for an array or a variable, whether it is in memory or in a register."""
    return name.rstrip("_").removesuffix(ACCUMULATOR)


def fused_from(label: str) -> list[str]:
    """The labels of the loops that `joined` made into this one, or else its own."""
    is_fused = label.startswith("(") and label.endswith(")")
    return re.findall(r"[^ ()]+", label) if is_fused else [label]


def labelled(block: Block) -> Block:
    """Labels each loop by what it computes, as `out.i`, so that all variants agree."""
    taken: Counter[str] = Counter()

    def unique(name: str) -> str:
        taken[name] += 1
        return name + f"'{taken[name] - 1}" * (taken[name] > 1)

    def each(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Loop):
            owners = [x.buffer.name for x in find([stmt], Store)] + [v.name for v in stmt.carried]
            stmt = replace(
                stmt, label=unique(re.sub(r"[ ()]", "_", ".".join([*owners[:1], stmt.var.name])))
            )
        return with_blocks(stmt, visit)

    def visit(inner: Block) -> Block:
        return Block(tuple(map(each, inner.stmts)), inner.results)

    # A Python function's scratch arrays take the names of the variables that they are given to.
    names = {
        alloc.buffer: replace(alloc.buffer, name=unique(found[1]))
        for alloc in find(block.stmts, Alloc)
        if re.fullmatch(r"scratch\d+", alloc.buffer.name)
        and (found := re.match(r"(\w+) *= *[\w.]+\(", alloc.fault.site.text))
    }
    return visit(with_buffers(block, names) if names else block)


def distinct(block: Block, around: frozenset[str] = frozenset()) -> Block:
    """Gives a new label to a loop that has moved inside a copy of itself."""

    def each(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Loop):
            return with_blocks(stmt, lambda inner: distinct(inner, around))
        label = stmt.label
        while label and label in around:
            label += "'"
        return replace(stmt, label=label, body=distinct(stmt.body, around | {label}))

    return Block(tuple(map(each, block.stmts)), block.results)


def kept(block: Block, keep: bool = True) -> Block:
    """Shields every loop from the simplifier, or stops doing so."""

    def rule(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, Loop):
            return [stmt]
        return [replace(stmt, asked=stmt.asked | {"keep"} if keep else stmt.asked - {"keep"})]

    return map_statements(block, rule)


def is_asked(stmts: Iterable[Stmt], *wishes: str) -> bool:
    return any(loop.asked.intersection(wishes) for loop in find(stmts, Loop))


def is_scheduled(stmts: Iterable[Stmt]) -> bool:
    """Whether the user has had a say in some loop, which automatic steps must not overrule."""
    return is_asked(stmts, "reorder", "parallel", "vectorize", "unroll")
