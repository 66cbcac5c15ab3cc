"""Lays a report out in lines, and says what stands out in each."""

import keyword
import linecache
from collections import defaultdict

from ..frontend import Translation
from ..ir.printer import show
from ..ir.signature import ArrayKind
from ..ir.stmt import Check, Loop
from ..ir.walk import find
from ..pipeline import Compiled, Options
from .bits import index_bits, inner_bits
from .findings import Finding, findings
from .styles import CHECK, COSTLY, FAINT, GOOD, KEYWORD, NAME, PLAIN, STRONG, Line, Span, marked

_PYTHON = {
    r"#.*": FAINT,
    r"\"[^\"]*\"|'[^']*'": GOOD,
    rf"\b(?:{'|'.join(keyword.kwlist)})\b": KEYWORD,
    r"(?<=\bdef )\w+": STRONG,
}
_WIDTHS = {r"(?:past|no guard shows that it fits) \w+": COSTLY, r"\bu?int(?:8|16|32)(?=:)": GOOD}
_WIDTHS |= {r"\bu?int\d+(?=:)": COSTLY}
_LOOPS = {r"^no (?:threads|vectors):.*": FAINT, r"^runs in order": COSTLY}
_LOOPS |= {r"\bon threads|\bin vectors(?: of \d+)?": GOOD}
_CHECKS = {r"^in the loop on line \d+": CHECK, r"\b\w+Error\b": STRONG}
_SUMMARY = {r"\b(?:0|8|16|32) bits|\bnone$": GOOD, r"\b\d+ bits": COSTLY, r"\b\d+$": CHECK}
_INDENT = [("  ", PLAIN)]


def render(compiled: Compiled, annotated: Translation, options: Options, steps: str) -> list[Line]:
    final, target, launch = compiled.stages["widths"], options.target, compiled.launch
    left = {check.fault.number for check in find(find(final.body.stmts, Loop), Check)}
    machine = f" ({target.cpu}, {8 * target.vector_bytes}-bit vectors)" * (not target.gpu)
    summary = (
        f"widest index: {index_bits(final)} bits; in innermost loops: {inner_bits(final)} bits",
        f"checks left in loops: {len(left) or 'none'}",
    )
    guard = [launch.wording.get(e) or show(e) for e in launch.guard] or ["(always)"]
    return [
        Line([(f"{final.name} on {target.name}", STRONG), (machine, FAINT)]),
        *(Line(marked(text, _SUMMARY), _INDENT) for text in summary),
        Line(),
        *_arguments(compiled, annotated),
        Line(),
        *_listing(list(dict.fromkeys(findings(compiled, annotated.program, options))), annotated),
        Line(),
        *_schedule(compiled, steps),
        _heading("Guard", "this variant runs when all of these hold. Other launches get another."),
        *(Line([(condition, PLAIN)], _INDENT) for condition in guard),
    ]


def _heading(title: str, text: str) -> Line:
    return Line([(text, PLAIN)], [(f"{title}: ", STRONG)])


def _schedule(compiled: Compiled, steps: str) -> list[Line]:
    lines = []
    if "steps" in compiled.stages:
        lines += [_heading("Schedule", "yours."), Line()]
    if why := compiled.stages["widths"].declined:
        warning = "This launch cannot have your schedule, and runs on the automatic one:"
        lines += [Line([(warning, COSTLY)]), Line([(why, PLAIN)], _INDENT), Line()]
    if steps:
        code = (Line(marked(step, _PYTHON), _INDENT) for step in steps.splitlines())
        lines += [_heading("Schedule", "automatic. As steps:"), *code, Line()]
    return lines


def _arguments(compiled: Compiled, annotated: Translation) -> list[Line]:
    values = map(compiled.launch.value, compiled.stages["source"].inputs)
    width, lines = max(map(len, annotated.names), default=0), []
    for name, kind in zip(annotated.names, annotated.kinds, strict=True):
        value = next(values)
        if isinstance(kind, ArrayKind):
            shape, strides = ([next(values) for _ in range(kind.ndim)] for _ in range(2))
            text = f"{kind.dtype}{shape}, {kind.layout}"
            text += f" with strides {strides}" * (kind.layout != "contiguous")
        else:
            text = f"int, {value}" if kind.is_int else str(kind)
        lines.append(Line([(text, PLAIN)], [*_INDENT, (f"{name:{width}}  ", NAME)]))
    return lines


def _listing(found: list[Finding], annotated: Translation) -> list[Line]:
    """The kernel's lines, then those of helpers, each with its findings beneath."""
    home = annotated.file
    notes, functions = defaultdict(list), {}
    source = {(home, n): linecache.getline(home, n).rstrip().expandtabs(4) for n in annotated.lines}
    indent = min((len(text) - len(text.lstrip()) for text in source.values() if text), default=0)
    source = {place: text[indent:] for place, text in source.items()}
    for site, topic, text in found:
        if not source.get(place := (site.file, site.line)):
            source[place], functions[place] = f"{site.text}    # in {site.function}", site.function
        notes[place].append((topic, text))
    lines, function = [], None
    for place, text in source.items():
        if function != (function := functions.get(place)):
            lines.append(Line(number=""))
        margin: Span = " " * (len(text) - len(text.lstrip())), PLAIN
        lines.append(Line(marked(text.lstrip(), _PYTHON), [margin], str(place[1])))
        width = max((len(topic) for topic, _ in notes[place]), default=0)
        for topic, note in notes[place]:
            patterns = {"check": _CHECKS, "loop": _LOOPS}.get(topic.split()[0], _WIDTHS)
            head = [margin, ("  · ", FAINT), (f"{topic:{width}}  ", NAME)]
            lines.append(Line(marked(note, patterns), head, ""))
    return lines
