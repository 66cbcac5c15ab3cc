"""Lays a report out as text."""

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


def render(compiled: Compiled, annotated: Translation, options: Options, steps: str) -> str:
    final, target = compiled.stages["widths"], options.target
    left = {check.fault.number for check in find(find(final.body.stmts, Loop), Check)}
    machine = f" ({target.cpu}, {8 * target.vector_bytes}-bit vectors)" * (not target.gpu)
    lines = [
        f"{final.name} on {target.name}{machine}",
        f"  widest index: {index_bits(final)} bits; in innermost loops: {inner_bits(final)} bits",
        f"  checks left in loops: {len(left) or 'none'}",
        "",
        *_arguments(compiled, annotated),
        "",
        *_listing(list(dict.fromkeys(findings(compiled, annotated.program, options))), annotated),
        "",
        *_schedule(compiled, steps),
        "Guard: this variant runs when all of these hold. Other launches get another.",
    ]
    launch = compiled.launch
    lines += [f"  {launch.wording.get(e) or show(e)}" for e in launch.guard] or ["  (always)"]
    return "\n".join(lines)


def _schedule(compiled: Compiled, steps: str) -> list[str]:
    lines = []
    if "steps" in compiled.stages:
        lines += ["Schedule: yours.", ""]
    if why := compiled.stages["widths"].declined:
        lines += [
            "This launch cannot have your schedule, and runs on the automatic one:",
            f"  {why}",
            "",
        ]
    if steps:
        lines += ["Schedule: automatic. As steps:", *(f"  {x}" for x in steps.splitlines()), ""]
    return lines


def _arguments(compiled: Compiled, annotated: Translation) -> list[str]:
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
        lines.append(f"  {name:{width}}  {text}")
    return lines


def _listing(found: list[Finding], annotated: Translation) -> list[str]:
    """The kernel's lines, then those of helpers, each with its findings beneath."""
    home = annotated.file
    notes = defaultdict(list)
    source = {(home, n): linecache.getline(home, n).rstrip().expandtabs(4) for n in annotated.lines}
    indent = min((len(text) - len(text.lstrip()) for text in source.values() if text), default=0)
    source = {place: text[indent:] for place, text in source.items()}
    for site, topic, text in found:
        if not source.get(place := (site.file, site.line)):
            source[place] = f"{site.text}    # in {site.function}"
        notes[place].append((topic, text))
    lines = []
    for place, text in source.items():
        lines.append(f"{place[1]:5} │ {text}")
        margin = " " * (len(text) - len(text.lstrip()) + 2)
        width = max((len(topic) for topic, _ in notes[place]), default=0)
        lines += (f"      │ {margin}· {topic:{width}}  {note}" for topic, note in notes[place])
    return lines
