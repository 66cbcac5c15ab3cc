"""The part of scheduling that is the same on every target: proofs, bets and the user's steps."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ..arith.facts import Facts
from ..arith.launch import Launch
from ..arith.simplify import simplify
from ..errors import ScheduleError
from ..ir.expr import Expr
from ..ir.stmt import Program
from .analysis.cost import iterations
from .labels import Step, kept, labelled
from .prepare.exits import sink_last_values
from .prepare.hope import hope, may_hope
from .prepare.intermediates import narrow_intermediates
from .prepare.layout import settle_layout
from .prepare.producers import has_producers, inline_cheap
from .prepare.registers import carry_best_elements, promote_elements
from .prepare.scalars import into_scalars
from .prepare.specialise import specialise
from .prepare.streamline import streamline, tighten
from .prepare.unflatten import unflatten
from .prepare.versions import guard_ranges


def arrange(
    source: Program, launch: Launch, strict: bool, hopeful: bool, steps: Sequence[Step] = ()
) -> dict[str, Program]:
    """The program after each stage. The last is "steps", unless the launch cannot have them.

    In that stage, loops have the `axis`, `lanes`, `jam` and `asked` that the steps gave them. A
    split loop has a constant range, and its tail is a test in its body.
    """
    facts = Facts(launch)
    program = specialise(source, facts, size_of(source, launch) >= launch.target.hot)
    program = settle_layout(replace(program, body=labelled(program.body)), launch)
    if steps:
        try:
            return _by_steps(program, facts, strict, hopeful, steps)
        except ScheduleError as error:
            program = replace(program, declined=str(error))
    program = into_scalars(program, facts)
    if has_producers(program.body):
        plain = prepared(program, facts, hopeful)
        if (staged := _staged(plain, facts)) is not plain:
            program = replace(staged, body=kept(staged.body, False))
    stages = {"prove": (program := replace(program, body=streamline(program.body, facts)))}
    stages["unflatten"] = program = replace(program, body=unflatten(program.body, facts))
    if hopeful:
        stages["hope"] = program = hope(program, facts)
    if not (program.hopeful or launch.target.gpu):
        if (guarded := guard_ranges(program.body, facts)) is not program.body:
            stages["versions"] = replace(program, body=guarded)
    return stages


def size_of(program: Program, launch: Launch) -> Expr:
    """About how many iterations a program has in all."""
    return iterations(program.body.stmts, Facts(launch.trial(guarded=False)))


def prepared(program: Program, facts: Facts, hopeful: bool) -> Program:
    """A program that still has each of the source's loops, but few of its checks."""
    body = promote_elements(sink_last_values(simplify(kept(program.body), facts)), facts)
    body = tighten(simplify(carry_best_elements(body, facts), facts), facts)
    program = replace(program, body=body)
    return replace(program, hopeful=hopeful and may_hope(program, facts))


def _staged(program: Program, facts: Facts, spared: Collection[object] = ()) -> Program:
    """Inlines the scratch arrays that gain by it, and passes ranges through the others."""
    fused = inline_cheap(program, facts, spared)
    body = narrow_intermediates(fused.body, facts) if program.functional else fused.body
    if body is program.body:
        return program
    return replace(fused, body=tighten(simplify(body, facts), facts))


def _by_steps(
    program: Program, facts: Facts, strict: bool, hopeful: bool, steps: Sequence[Step]
) -> dict[str, Program]:
    from .steps import Setting, confirm_room, confirm_short_sums, replay  # seldom needed

    named = {arg for step in steps for arg in step.args}
    program = into_scalars(replace(program, body=kept(program.body)), facts, named)
    program = prepared(program, facts, hopeful)
    stages = {"prove": (program := _staged(program, facts, named))}
    if hopeful:
        stages["hope"] = program = hope(program, facts)
    body = replay(program.body, steps, Setting.of(program, facts, strict))
    confirm_room(body, facts)
    if not strict:
        confirm_short_sums(body, facts)
    return stages | {"steps": replace(program, body=kept(body, False))}


Stages = Iterator[tuple[str, Program]]
