"""Branches around what subscripts from data seldom need: counting from the end, and clipping.

As arithmetic these cost several operations ahead of each load. In scalar code, a branch that always
goes one way costs next to nothing.
"""

from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from ...ir.expr import ZERO, Expr, Op, Var, between, clipped, is_index, is_launch, nodes, op
from ...ir.stmt import Block, Check, If, Loop, Stmt
from ...ir.walk import expressions, operands, substitute_block, used_in, walk, with_blocks

_MOST = 16  # in one block; more would crowd the processor's table of branches


def branch_on_ends(block: Block) -> Block:
    def each(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Loop) and all(e.lanes == 1 for e in expressions([stmt])):
            return with_blocks(stmt, _branched)
        has_a_mask = any(e.lanes > 1 for e in operands(stmt))
        return stmt if has_a_mask else with_blocks(stmt, visit)

    def visit(inner: Block) -> Block:
        return Block(tuple(map(each, inner.stmts)), inner.results)

    return visit(block) if any(any(_rare_parts(stmt)) for stmt in walk(block.stmts)) else block


class _Rare(NamedTuple):
    """`whole` is in 0..most once the `checks` have passed, and is `usual` if that is in there."""

    whole: Expr
    usual: Expr
    most: Expr
    checks: tuple[Stmt, ...] = ()


def _branched(block: Block) -> Block:
    done, rest, left = list[Stmt](), block, _MOST
    while rest.stmts:
        stmt, *later = rest.stmts
        for whole, usual, most, checks in _rare_parts(stmt) if left else ():
            var = Var("at", limits=(0, 1 << 63), bounds=(ZERO, most))
            after = substitute_block(rest._replace(stmts=rest.stmts[len(checks) :]), {whole: var})
            used = used_in(after.stmts).union(*(e.free for e in after.results))
            # What a check says of a long integer may be all that keeps its other uses narrow.
            is_needed = checks and any(x.limits[1] > 1 << 32 for x in usual.free & used)
            if var in used and not is_needed:
                test = op("likely", between(0, usual, most))
                done.append(If(test, Block((), (usual,)), Block(checks, (whole,)), (var,)))
                rest, left = after, left - 1
                break
        else:
            done.append(with_blocks(stmt, _branched))
            rest = rest._replace(stmts=tuple(later))
    return Block(tuple(done), rest.results)


def _rare_parts(stmt: Stmt) -> Iterator[_Rare]:
    for e in nodes(*operands(stmt)):
        match e:
            case Op("select", (_, Op("min", pair), _)):
                for end, n in permutations(pair):
                    is_extent = isinstance(n, Var) and is_launch(n) and n.limits[0] >= 0
                    if is_extent and not is_index(end) and e is clipped(end, n, ZERO, n):
                        yield _Rare(e, end, n)
    match stmt:
        case Check(is_bounds=True, values=(at, extent)) if is_launch(extent) and not is_index(at):
            if (whole := op("from_end", at, extent)) is not at:
                yield _Rare(whole, at, extent - 1, (stmt,))
