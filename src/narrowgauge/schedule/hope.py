"""Bets that checks pass and that data are small, where a lost bet can simply be run again.

A kernel that reads nothing that it writes may start over at any point. Its checks then need
not fail in order, which frees the scheduler. And checks may be added: that loaded integers are
small enough for the arithmetic on them to need no checks, and so no wide lanes.
"""

from dataclasses import replace

from ..arith.facts import Facts
from ..arith.induction import infer_ranges
from ..arith.poly import slope
from ..arith.positions import inside_out
from ..arith.simplify import simplify
from ..arith.steps import fresh, unless_empty
from ..ir.expr import Expr, Op, Var, between, is_evaluable, is_index, nodes, rewriter, substitute
from ..ir.stmt import Block, Check, Fault, Load, Loop, Program, Stmt
from ..ir.types import integer
from ..ir.walk import (
    blocks,
    bound_in,
    find,
    map_expressions,
    map_statements,
    outputs,
    walk,
    written_regions,
)

# Magnitudes to bet on, as fractions of a dtype's bits, from the safest down.
_SHARES = (0.96, 0.74, 0.49, 0.36, 0.24)


def hope(program: Program, facts: Facts) -> Program:
    body = program.body
    arguments = {array.buffer.region for array in program.arrays}
    read = {load.buffer.region for load in find(body.stmts, Load)}
    if not _checks(body) or read & arguments & written_regions(body.stmts):
        return program
    narrow = integer(facts.launch.target.narrow)

    def narrowed(e: Expr) -> Expr:
        is_conversion = isinstance(e, Op) and e.name in ("cast", "castable") and e.tag is None
        if isinstance(e, Op) and is_conversion and e.args[0].type.is_float and not e.type.is_float:
            return Op(e.name, e.args, e.type, narrow)
        return e

    body = map_statements(map_expressions(body, rewriter(narrowed, {})), _not_from_the_end)
    body = simplify(inside_out(body, facts, _check_the_ends), facts)
    return replace(program, body=_bet_on_small_data(body, facts), hopeful=True)


def _not_from_the_end(stmt: Stmt) -> list[Stmt]:
    """Bets that a subscript which comes from data, or from a float, is not negative."""
    if isinstance(stmt, Check) and stmt.fault.kind is IndexError and len(stmt.values) == 2:
        at = stmt.values[0]
        if not (is_index(at) and is_evaluable(at)):
            return [replace(stmt, condition=at >= 0), stmt]
    return [stmt]


def _check_the_ends(loop: Loop, facts: Facts) -> list[Stmt]:
    """Tests a range that data decide, as a sparse row's, once and not at each element."""
    if not loop.counted or is_index(loop.start + loop.end):
        return [loop]
    changing, ends = bound_in([loop]) - {loop.var}, list[Stmt]()
    for check in loop.body.stmts:
        if isinstance(check, Check) and check.fault.kind is IndexError and len(check.values) == 2:
            at, extent = check.values
            if (
                not (at.free | extent.free) & changing
                and loop.var not in extent.free
                and slope(at, loop.var)
            ):
                for end in (loop.start, loop.end - 1):
                    inside = between(0, substitute(at, {loop.var: end}), extent - 1)
                    ends.append(Check(inside, check.fault))
    again = replace(loop, results=fresh(loop.results))
    return unless_empty(loop, facts, [*ends, again], again.results) if ends else [loop]


def _checks(block: Block, kind: type[Exception] = Exception) -> list[Check]:
    loops = find(block.stmts, Loop)
    return list({check: 0 for check in find(loops, Check) if issubclass(check.fault.kind, kind)})


def _bet_on_small_data(block: Block, facts: Facts) -> Block:
    overflows = _checks(block, OverflowError)
    # A test of a bare element is no dearer than the bet would be.
    elements = {load.var for load in find(block.stmts, Load)}
    tested = {e for check in overflows for e in nodes(check.condition) if e.type.is_int}
    suspects = _feeding(block, {var for e in tested - elements for var in e.free})
    narrow = facts.launch.target.narrow
    loads = [load for load in find(block.stmts, Load) if load.var in suspects]
    loads = [load for load in loads if load.var.type.is_int and load.buffer.dtype.bits >= narrow]

    def bet(share: float, here: Facts) -> Block:
        def guarded(stmt: Stmt) -> list[Stmt]:
            if not isinstance(stmt, Load) or stmt not in loads:
                return [stmt]
            limit = 1 << int(stmt.buffer.dtype.bits * share)
            lost = Fault(-1, ArithmeticError, ("the data are large",), stmt.site)
            return [stmt, Check(between(-limit, stmt.var, limit - 1), lost)]

        return simplify(infer_ranges(map_statements(block, guarded), here), here)

    def left(share: float) -> int:
        return len(_checks(bet(share, facts.fork(facts.launch.trial())), OverflowError))

    if not loads or (fewest := left(_SHARES[-1])) == len(overflows):
        return block
    return bet(
        next(share for share in _SHARES if share == _SHARES[-1] or left(share) == fewest), facts
    )


def _feeding(block: Block, found: set[Var]) -> set[Var]:
    """`found`, and the variables that branches and loops pass on to them."""
    size = -1
    while size != len(found):
        size = len(found)
        for stmt in walk(block.stmts):
            for at, var in enumerate(outputs(stmt) if blocks(stmt) else ()):
                if var in found or (isinstance(stmt, Loop) and stmt.carried[at] in found):
                    found.update(*(inner.results[at].free for inner in blocks(stmt)))
                    found.update(stmt.inits[at].free if isinstance(stmt, Loop) else ())
    return found
