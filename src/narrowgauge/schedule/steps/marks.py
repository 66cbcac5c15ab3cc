"""The steps that say how a loop runs: on threads, in vectors, unrolled, or on a GPU's axis."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ...arith.facts import Facts
from ...arith.loops import constant_trips, unrolled_size
from ...arith.positions import positions
from ...errors import ScheduleError
from ...ir.stmt import SIDE_BY_SIDE, Block, Loop, Stmt
from ...ir.walk import find
from ..analysis.dependence import examined
from ..analysis.lanes import vector_obstacle
from ..labels import is_asked, is_cell
from ..prepare.registers import promote_elements
from .setting import Setting, confirm_counted

_WIDEST_VECTOR = 64  # lanes; a longer loop takes several
_MOST_STATEMENTS = 1024  # once unrolled


def _marked(loop: Loop, wish: str, **changes: Any) -> list[Stmt]:
    if (asked := loop.asked | {wish}) >= {"vectorize", "unroll"}:
        raise ScheduleError(
            f"`{loop.var.name}` would be in vectors and unrolled; split it to have both"
        )
    return [replace(loop, asked=asked, **changes)]


def parallel(block: Block, setting: Setting, label: str) -> Block:
    return setting.at(block, label, lambda loop, _: _marked(loop, "parallel"))


def bind(block: Block, setting: Setting, label: str, axis: str) -> Block:
    def rule(loop: Loop, facts: Facts) -> Iterable[Stmt]:
        if loop.axis not in ("", axis):
            raise ScheduleError(f"`{loop.var.name}` is bound to {loop.axis} already")
        return [replace(loop, axis=axis)]

    return setting.at(block, label, rule)


def vectorize(block: Block, setting: Setting, label: str, lanes: int | None) -> Block:
    def rule(loop: Loop, facts: Facts) -> Iterable[Stmt]:
        trips = constant_trips(loop) or 0
        is_one_vector = 0 < trips <= _WIDEST_VECTOR and trips.bit_count() == 1
        return _marked(loop, "vectorize", lanes=lanes or (trips if is_one_vector else 1))

    return setting.at(block, label, rule)


def unroll(block: Block, setting: Setting, label: str, factor: int | None) -> Block:
    def rule(loop: Loop, facts: Facts) -> Iterable[Stmt]:
        confirm_counted(loop)
        if factor is None and constant_trips(loop) is None:
            raise ScheduleError(f"the range of `{loop.var.name}` is not constant; give a factor")
        return [loop] if factor == 1 else _marked(loop, "unroll", jam=factor or 1)

    return setting.at(block, label, rule)


def confirm_marks(block: Block, setting: Setting) -> None:
    """Raises unless each loop can run as asked. A later step can spoil what an earlier one did."""
    for loop, facts in positions(promote_elements(block, setting.facts, is_cell), setting.facts):
        if not isinstance(loop, Loop):
            continue
        name, inner = f"`{loop.var.name}`", find(loop.body.stmts, Loop)
        if loop.axis and any(child.axis == loop.axis for child in inner):
            raise ScheduleError(f"{name} and a loop inside it would both be {loop.axis}")
        if "unroll" in loop.asked and unrolled_size([loop], _copies) > _MOST_STATEMENTS:
            raise ScheduleError(f"{name} would be unrolled to over {_MOST_STATEMENTS} statements")
        if not (loop.axis or loop.asked & SIDE_BY_SIDE):
            continue
        loop = examined(loop, facts, setting.strict)
        why = loop.obstacle
        if "vectorize" in loop.asked:
            why = vector_obstacle(loop, hopeful=True)
            if is_asked(inner, *SIDE_BY_SIDE) or any(child.axis for child in inner):
                why = "it is in vectors, and a loop inside it has vectors or threads too"
        if why:
            raise ScheduleError(f"the iterations of {name} cannot run side by side, as {why}")


def _copies(loop: Loop) -> int:
    if "unroll" not in loop.asked:
        return 1
    return loop.jam if loop.jam > 1 else constant_trips(loop) or 1
