"""Bets that wide integers hold small values, so that their arithmetic is safe and narrow."""

from dataclasses import replace

from ...arith.facts import Facts
from ...arith.induction import infer_ranges
from ...arith.interval import inside
from ...arith.positions import positions
from ...arith.simplify import simplify
from ...ir.expr import Const, Expr, Op, Var, between, is_index, nodes
from ...ir.stmt import Block, Check, Fault, Load, Loop, Site, Stmt
from ...ir.types import integer
from ...ir.walk import blocks, find, map_statements, operands, outputs, walk, written_regions

# Magnitudes to bet on, as shares of a type's bits, from the safest down.
_SHARES = (0.96, 0.74, 0.49, 0.36, 0.24)


def bet_on_small_data(block: Block, facts: Facts) -> Block:
    """Takes the safest bet that removes as many checks and divisions as the boldest does."""
    target, overflows = facts.launch.target, _overflow_checks(block)
    dividends = wide_dividends(block, facts)
    written = written_regions(block.stmts)  # totals kept there may grow as they please
    loads = [load for load in find(block.stmts, Load) if load.var.type.is_int]
    # A test of a bare element is no dearer than the bet would be.
    tested = {e for check in overflows for e in nodes(check.condition) if e.type.is_int}
    tested = tested - {load.var for load in loads} | dividends
    suspects = _feeding(block, {var for e in tested for var in e.free})
    inputs = [load for load in loads if load.buffer.region not in written]
    wide = {load.var for load in inputs if load.buffer.dtype.bits >= target.narrow} & suspects
    # What a `while` carries has no other bound. A counted loop's sums get theirs from the loads.
    loose = {
        var
        for loop in find(block.stmts, Loop)
        for var in loop.carried
        if loop.stop is None
        and var in suspects
        and not inside(var.limits, integer(target.word).limits)
    }

    def bet(share: float, here: Facts) -> Block:
        def small(e: Expr, bits: int, site: Site) -> Check:
            limit = 1 << int(bits * share)
            return Check(between(-limit, e, limit - 1), Fault.bet("the data are small", site))

        def guarded(stmt: Stmt) -> list[Stmt]:
            if isinstance(stmt, Load) and stmt.var in wide:
                return [stmt, small(stmt.var, stmt.buffer.dtype.bits, stmt.site)]
            if not isinstance(stmt, Loop):
                return [stmt]
            slots = [at for at, var in enumerate(stmt.carried) if var in loose]
            before, after = (
                [small(values[at], target.word, stmt.site) for at in slots]
                for values in (stmt.inits, stmt.body.results)
            )
            return [
                *before,
                replace(stmt, body=Block((*stmt.body.stmts, *after), stmt.body.results)),
            ]

        return simplify(infer_ranges(map_statements(block, guarded), here), here)

    def left(share: float) -> int:
        after = bet(share, trial := facts.fork(facts.launch.trial()))
        return len(_overflow_checks(after)) + len(wide_dividends(after, trial))

    if not wide | loose or (fewest := left(_SHARES[-1])) == len(overflows) + len(dividends):
        return block
    return bet(next((share for share in _SHARES[:-1] if left(share) == fewest), _SHARES[-1]), facts)


def wide_dividends(block: Block, facts: Facts) -> set[Expr]:
    """The data that are divided in loops, and are too wide for the target's lanes."""
    simd, found = facts.launch.target.simd, set[Expr]()
    if not simd or not simd.narrowest <= simd.widest < facts.launch.target.word:
        return found
    repeated = set(walk(find(block.stmts, Loop)))
    for stmt, here in positions(block, facts):
        results = (e for inner in blocks(stmt) for e in inner.results)
        for e in nodes(*operands(stmt), *results) if stmt in repeated else ():
            match e:
                case Op("floordiv" | "mod", (_, Const(d))) if d.bit_count() == 1:
                    pass  # a shift or a mask
                case Op("floordiv" | "mod", (x, _)) if not is_index(x):
                    if not here.fits_in(x, simd.widest):
                        found.add(x)
    return found


def _overflow_checks(block: Block) -> set[Check]:
    checks = find(find(block.stmts, Loop), Check)
    return {check for check in checks if check.fault.kind is OverflowError}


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
