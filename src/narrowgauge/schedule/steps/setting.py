"""What every step needs: the rules of the variant, and ways to find and to make things."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...arith.facts import Facts
from ...arith.positions import LoopRule, descend, map_loops
from ...errors import ScheduleError
from ...ir.expr import Expr, Var, maximum
from ...ir.stmt import Alloc, Block, Buffer, Check, Loop, Program, Site, Stmt
from ...ir.types import Type, integer
from ...ir.walk import bound_in, find, substitute_block
from ..common.parts import slot_dtype
from ..labels import stem
from ..prepare.producers import checked_by_readers


@dataclass(frozen=True)
class Setting:
    facts: Facts
    strict: bool
    hopeful: bool
    checked: set[str]  # see `checked_by_readers`; steps that move a reader keep it true

    @staticmethod
    def of(program: Program, facts: Facts, strict: bool) -> "Setting":
        return Setting(facts, strict, program.hopeful, checked_by_readers(program, facts))

    def at(self, block: Block, label: str, rule: LoopRule) -> Block:
        """Replaces a loop, and each of its copies, by what `rule` makes of it."""
        the_loop(block, label)

        def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
            return rule(loop, here) if loop.label == label else [descend(loop, here, visit)]

        return map_loops(block, self.facts, visit)

    def confirm_any_order(self, loop: Loop) -> None:
        """Raises unless it does not matter which of the checks in a loop fails first."""
        if not self.hopeful and (checks := find([loop], Check)):
            fault = checks[0].fault
            raise ScheduleError(
                f"line {fault.site.line} may raise {fault.kind.__name__}, and the launch cannot "
                "start over to find the source's first error"
            )


def the_loop(block: Block, label: str) -> Loop:
    for loop in find(block.stmts, Loop):
        if loop.label == label:
            return loop
    raise ScheduleError(f"there is no loop `{label}`; it may have been split, fused or inlined")


def confirm_counted(loop: Loop) -> None:
    if not loop.counted:
        why = "is a `while`, with no trip count" if loop.stop is None else "may end early"
        raise ScheduleError(f"`{loop.var.name}` {why}")


def most(count: Expr, facts: Facts) -> Expr | None:
    """A bound, fixed for the launch, on a number of iterations or elements."""
    if not (bound := facts.guarded_bound(count)):
        return None
    # What is known here need not hold where the bound is used.
    return bound.expr if Facts(facts.launch).nonnegative(bound) else maximum(bound.expr, 0)


def scratch(
    name: str, dtype: Type, shape: Sequence[Expr], site: Site, zeroed: bool = False
) -> Alloc:
    return Alloc.own(Buffer(name, dtype, dtype.size, tuple(shape)), site, zeroed)


def dtype_for(var: Var, facts: Facts) -> Type:
    """A dtype that holds each value of a variable."""
    narrow = integer(facts.launch.target.narrow)
    dtype = narrow if var.type.is_int and facts.fits(var, narrow.limits) else slot_dtype(var, facts)
    if dtype is None:
        raise ScheduleError(f"`{var.name}` would have to be stored, and may not fit any dtype")
    return dtype


def renamed(block: Block, old: set[str], name: str) -> Block:
    """Gives variables another name, so that `Schedule.loops` finds their loops under that."""
    chosen = (var for var in bound_in(block.stmts) if var.role == "data" and stem(var.name) in old)
    return substitute_block(block, {var: var.fresh(name=name) for var in chosen})
