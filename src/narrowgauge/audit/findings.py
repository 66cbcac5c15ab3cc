"""Turns each doubt that the proofs leave into a finding: a confirmed wrap, or an undecided one."""

from collections.abc import Iterator

from ..ir.expr import Const, Expr, Var, wrapped
from .budget import Budget
from .graph import Arithmetic, Graph, Origin, Reading, Unknown, Use, reached
from .proofs import Analysis, Doubt
from .report import Finding, Witness, distinct
from .running import Point, Run
from .source import operands
from .ttir import Place
from .witness import Culprit, Search

# Operations to evaluate: for a doubt, for one that is likely to add nothing, and for a launch.
_SEARCH, _GLANCE, _LAUNCH = 60_000, 6_000, 150_000
_AGAIN = 4 * _SEARCH  # ample for a point that a search has evaluated
GRID = ((1 << 31) - 1, 65_535, 65_535)  # CUDA's limits


def grid_findings(kernel: str, grid: tuple[int, ...], place: Place) -> Iterator[Finding]:
    for axis, (extent, limit) in enumerate(zip(grid, GRID, strict=True)):
        if extent > limit:
            message = f"axis {axis} of the grid has {extent:,} programs; the limit is {limit:,}"
            remedy = "move the long axis to axis 0" if axis else "give each program more work"
            yield Finding.at(place, "grid", kernel, message, reaches=f"axis {axis}", remedy=remedy)


def wrap_findings(kernel: str, analysis: Analysis) -> list[Finding]:
    graph, left = analysis.graph, _LAUNCH
    wraps: dict[Origin, Finding] = {}
    open_doubts = []

    def is_explained(doubt: Doubt) -> bool:
        return not wraps.keys().isdisjoint(_origins(graph, doubt.var))

    uses = sorted(graph.uses, key=lambda use: use.purpose != "address")
    for doubt in (doubt for use in uses for doubt in analysis.doubts(use)):
        if isinstance(graph.definitions[doubt.var], Reading):
            thorough = left > 0 and not is_explained(doubt)
            budget = Budget(share := _SEARCH if thorough else _GLANCE)
            search = Search(analysis, doubt, budget)
            point = search.find(thorough)
            left -= share - budget.steps
            if point is not None:
                search.budget = Budget(_AGAIN)
                for culprit in search.culprits(point):
                    if culprit.origin not in wraps:
                        wraps[culprit.origin] = _wrap(kernel, search, culprit, point)
                continue
        open_doubts.append(doubt)

    found = [*wraps.values()]
    found += [_undecided(kernel, analysis, d) for d in open_doubts if not is_explained(d)]
    for name, place in graph.unmodelled:
        found.append(Finding.at(place, "undecided", kernel, f"`{name}` is not modelled"))
    return sorted(distinct(found), key=lambda one: (one.file, one.line))


def _origins(graph: Graph, var: Expr) -> list[Origin]:
    """Of the operations that lead to a value."""
    found = map(graph.definitions.get, reached([var], graph.operands))
    return [d.origin for d in found if isinstance(d, Arithmetic) and d.origin]


def _destination(use: Use, place: Place) -> str:
    where = f"line {use.place.line}" if use.place.file == place.file else "{}:{}".format(*use.place)
    return f"{'an' if use.purpose == 'address' else 'a'} {use.purpose} at {where}"


def _undecided(kernel: str, analysis: Analysis, doubt: Doubt) -> Finding:
    definition = analysis.graph.definitions[doubt.var]
    assert isinstance(definition, Reading | Unknown)
    place = definition.place
    end = _destination(doubt.use, place)
    if isinstance(definition, Unknown):
        message = f"`{definition.unmodelled}` is not modelled, and reaches {end}"
    else:
        message = (
            f"{definition.dtype} reaches {end}, and was neither proved to fit nor seen to wrap"
        )
        loads = analysis.loads
        inputs = reached([doubt.var, *doubt.conditions], analysis.graph.inputs)
        if names := {t.name for e in inputs if e in loads.blind and (t := loads.sources[e])}:
            message += f"; it depends on the contents of {', '.join(sorted(names))}"
    return Finding.at(place, "undecided", kernel, message, reaches=doubt.use.purpose)


def _wrap(kernel: str, search: Search, culprit: Culprit, point: Point) -> Finding:
    graph, use, origin = search.graph, search.doubt.use, culprit.origin
    search.budget = Budget(_SEARCH)
    point = search.earliest(point, culprit)
    search.budget = Budget(_AGAIN)
    run, texts = search.run(point), operands(origin)
    exact = run.value(culprit.var)
    program_ids, values = _chosen(search, run)
    definition = graph.definitions[culprit.var]
    parts = definition.operands if isinstance(definition, Arithmetic) and not origin.carried else ()
    if len(parts) == len(texts) and origin.operator != "call":
        values |= {t: run.value(e) for t, e in zip(texts, parts, strict=True) if not t.isdigit()}
    witness = Witness(program_ids, values, exact, wrapped(exact, culprit.dtype))

    def liveliness(operand: tuple[str, Expr]) -> tuple[bool, ...]:
        text, e = operand
        return not text.isdigit(), not isinstance(e, Const), bool(search.analysis.exact.of(e).free)

    cast = texts[0] if texts else None
    if len(parts) == len(texts) == 2 and origin.operator != "shl":
        # The one that varies, as a cast where it is defined may serve other lines too.
        cast = max(zip(texts, parts, strict=True), key=liveliness)[0]
    message = f"{culprit.dtype} wraps, and reaches {_destination(use, origin.place)}"
    cast = cast if origin.bits < 64 else None
    remedy = _remedy(origin, use, cast)
    details = {"reaches": use.purpose, "witness": witness, "cast": cast, "remedy": remedy}
    return Finding.at(origin.place, "wrap", kernel, message, **details)


def _chosen(search: Search, run: Run) -> tuple[tuple[int, ...], dict[str, int]]:
    """The program ids of a witness, and its other choices."""
    ids, values = [0, 0, 0], {}
    for var, value in run.point.items():
        assert isinstance(var, Var)
        if var.name.startswith("program_id"):
            ids[int(var.name[-2])] = value
        elif var.role == "index" and value:
            values[var.name] = value
    values |= {f"{name}[{offset}]": value for (name, offset), value in run.memory.items()}
    return tuple(ids), dict([*values.items()][:8])


def _remedy(origin: Origin, use: Use, cast: str | None) -> str:
    if cast is None:
        return "annotate the argument as tl.int64" if origin.operator == "argument" else ""
    if use.purpose == "descriptor":
        return f"a descriptor's offsets are 32-bit: cast `{cast}` to tl.int64, and move its base"
    also = ", and store it into int64" if use.purpose == "stored index" and use.indices_only else ""
    if origin.operator == "narrow":
        return f"keep `{cast}` in its wider type{also}"
    where = " where it starts, before the loop" if origin.carried else ""
    return f"cast `{cast}` to tl.int64{where}{also}"
