"""What there is to say about each line of a kernel."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..arith.facts import Facts
from ..arith.interval import inside
from ..arith.launch import Launch
from ..arith.poly import Poly
from ..arith.positions import positions
from ..ir.expr import Expr
from ..ir.printer import number, show
from ..ir.stmt import Block, Check, Load, Loop, Note, Program, Site, Store
from ..ir.types import Type, integer
from ..ir.walk import accesses, blocks, bound_in, find
from ..lower.widths import narrowest
from ..pipeline import Compiled, Options
from ..schedule.cpu import schedule_for_cpu

_LONGEST_BOUND = 36  # characters; a longer formula says less than its value


class Finding(NamedTuple):
    site: Site
    topic: str
    text: str


class Range(NamedTuple):
    """An integer's ends for one launch, and as formulas if those are short."""

    low: int
    high: int
    formula: str = ""

    @staticmethod
    def of(e: Expr, facts: Facts) -> "Range | None":
        low, high = facts.lowest(e), facts.highest(e)
        if low is None or high is None:
            return None
        ends = [show(bound.expr) for bound in (low, high)]
        is_telling = (low.atoms or high.atoms) and max(map(len, ends)) <= _LONGEST_BOUND
        return Range(
            facts.launch.at(low), facts.launch.at(high), " .. ".join(ends) * bool(is_telling)
        )

    def join(self, other: "Range") -> "Range":
        formula = self.formula * (self.formula == other.formula)
        return Range(min(self.low, other.low), max(self.high, other.high), formula)

    def __str__(self) -> str:
        values = " .. ".join(map(number, dict.fromkeys((self.low, self.high))))
        return f"{self.formula}, here {values}" if self.formula else values

    def explain(self, type: Type, options: Options) -> str:
        """The width, the range, and what ruled out the next narrower type."""
        narrower = integer(type.bits) if not type.signed else integer(type.bits // 2, signed=False)
        if narrower.bits < options.min_bits:
            return f"{type}: {self}"
        if any(inside(self[:2], t.limits) for t in (narrower, integer(narrower.bits))):
            return f"{type}: {self}; no guard shows that it fits {narrower}"
        return f"{type}: {self}; past {narrower}"


def findings(compiled: Compiled, annotated: Program, options: Options) -> Iterator[Finding]:
    yield from _variables(compiled, annotated, options)
    yield from _loops(compiled)
    yield from _offsets(compiled, options)
    yield from _checks(compiled.stages["widths"].body, None)


def _variables(compiled: Compiled, annotated: Program, options: Options) -> Iterator[Finding]:
    """The source's own integers. Scheduling dissolves them, so they are analysed before it."""
    values = map(compiled.launch.value, compiled.stages["source"].inputs)
    launch = Launch(options.target, dict(zip(annotated.inputs, values, strict=True)))
    is_hopeful = compiled.stages["widths"].hopeful
    stages = schedule_for_cpu(annotated, launch, options.strict, is_hopeful)
    program = next(stage for name, stage in stages if name == ("hope" if is_hopeful else "prove"))
    found: dict[tuple[Site, str], tuple[Range, Type] | None] = {}
    for note, facts in positions(program.body, Facts(launch)):
        if isinstance(note, Note):
            span = Range.of(note.value, facts)
            type = narrowest([note.value], facts, options.min_bits, 2 * options.target.word + 1)
            if not span or not type:
                found[note.site, note.name] = None
            elif old := found.setdefault((note.site, note.name), (span, type)):
                found[note.site, note.name] = old[0].join(span), max(old[1], type, key=_size)
    for (site, name), known in found.items():
        text = known[0].explain(known[1], options) if known else "only its low bits are computed"
        yield Finding(site, name, text)


def _size(type: Type) -> tuple[int, bool]:
    return type.bits, not type.signed


def _loops(compiled: Compiled) -> Iterator[Finding]:
    stages = (compiled.stages[name] for name in ("source", "plan", "widths"))
    source, planned, final = (find(stage.body.stmts, Loop) for stage in stages)
    remarks = dict.fromkeys(remark for loop in (*planned, *final) for remark in loop.remarks)
    threaded = {loop.site for loop in find((outer for outer in final if outer.threads), Loop)}
    in_vectors = find((outer for outer in planned if outer.lanes > 1), Loop)
    names = {loop.site: loop.var.name for loop in source}
    on_line = Counter((site.file, site.line) for site in names)
    for site, name in names.items():
        topic = f"loop {name}" if on_line[site.file, site.line] > 1 else "loop"
        said = [text for where, text in remarks if where == site]
        loop = next((loop for loop in planned if loop.site == site), None)
        if loop is None:
            said = said or ["unrolled, inlined, or not needed"]
        elif loop.obstacle and not loop.threads:
            said.append(f"runs in order: {loop.obstacle}")
        else:
            if not any("threads" in text for text in said):
                why = "a loop around it has them" if site in threaded else "too little work"
                if compiled.launch.target.freestanding:
                    why = "this target's code runs on one"
                said.append(f"no threads: {why}")
            if not compiled.launch.target.gpu and not any("vectors" in text for text in said):
                why = (
                    "a loop around it has them"
                    if loop in in_vectors
                    else "what it holds allows none"
                )
                if any(inner.lanes > 1 for inner in find([loop], Loop)):
                    why = "a loop inside has them"
                said.append(f"no vectors: {why}")
        yield from (Finding(site, topic, text) for text in said)


def _offsets(compiled: Compiled, options: Options) -> Iterator[Finding]:
    """Each array's base, and the offset from it that changes in the innermost loop."""
    exact, sized = (
        compiled.stages["floats"].body,
        iter(accesses(compiled.stages["widths"].body.stmts)),
    )
    innermost = [loop for loop in find(exact.stmts, Loop) if not find(loop.body.stmts, Loop)]
    changing = bound_in(innermost)
    names = {array.buffer for array in compiled.stages["floats"].arrays}
    found: dict[tuple[Site, str, str], tuple[Range, Type]] = {}
    for access, facts in positions(exact, Facts(compiled.launch.trial())):
        if not isinstance(access, Load | Store):
            continue
        for part, emitted in zip(access.index, next(sized).index, strict=True):
            span = Range.of(part, facts) if access.buffer in names and Poly.of(part).atoms else None
            if span and span.low <= span.high:  # or else this launch never gets here
                key = access.site, access.buffer.name, "offset" if part.free & changing else "base"
                old, type = found.get(key, (span, emitted.type))
                found[key] = old.join(span)._replace(formula=""), max(type, emitted.type, key=_size)
    for (site, name, role), (span, type) in found.items():
        yield Finding(site, f"{name}[]", f"{role} {span.explain(type, options)}")


def _checks(block: Block, loop: Loop | None) -> Iterator[Finding]:
    for stmt in block.stmts:
        if isinstance(stmt, Check):
            fault = stmt.fault
            when = f"in the loop on line {loop.site.line}" if loop else "once"
            what = f"{fault.kind.__name__}: {'…'.join(fault.message)}"
            if fault.number < 0:
                what = (
                    f"a bet that {fault.message[0]}; if it is lost, the exact variant runs instead"
                )
            yield Finding(fault.site, "check", f"{when}, {what}")
        for inner in blocks(stmt):
            yield from _checks(inner, stmt if isinstance(stmt, Loop) else loop)
