"""Writes a report's lines as plain text, in a terminal's colours, or as HTML."""

import html
import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple


class Style(NamedTuple):
    ansi: str
    css: str


def _hue(ansi: str, colour: str) -> Style:
    """Mixed with the colour of the page's text, it is dark on a light theme and light on a dark."""
    return Style(ansi, f"color:{colour};color:color-mix(in srgb,{colour} 72%,currentColor)")


# A terminal's theme chooses its own shades of these.
PLAIN, STRONG, FAINT = Style("", ""), Style("1", "font-weight:bold"), Style("2", "opacity:0.62")
GOOD, COSTLY, CHECK = _hue("32", "#16a34a"), _hue("33", "#e08600"), _hue("31", "#f03e3e")
KEYWORD, NAME = _hue("35", "#b44fe8"), _hue("36", "#0b9bd7")

Span = tuple[str, Style]
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # in a user's text, they could command a terminal
_NARROWEST = 30  # columns; with fewer left for a line's body, wrapping does not help


class Line(NamedTuple):
    """If it is too long, its body wraps beside its head."""

    body: Sequence[Span] = ()
    head: Sequence[Span] = ()
    number: str | None = None  # for the margin, if it is in the listing


def marked(text: str, patterns: dict[str, Style], rest: Style = PLAIN) -> list[Span]:
    """`text`, with what each pattern matches in that pattern's style. Earlier ones go first."""
    styles = [rest, *patterns.values()]
    pieces = re.split("|".join(f"({pattern})" for pattern in patterns), text)
    return [(piece, styles[at % len(styles)]) for at, piece in enumerate(pieces) if piece]


def as_text(lines: Sequence[Line]) -> str:
    return "\n".join(_joined([*_margin(line.number), *line.head, *line.body]) for line in lines)


def as_ansi(lines: Sequence[Line], columns: int) -> str:
    """The source is bold, as a terminal has no shade that suits every theme."""

    def coloured(text: str, style: Style, is_source: bool) -> str:
        text = _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", text)
        codes = {style.ansi, STRONG.ansi * (is_source and style != FAINT)} - {""}
        return f"\x1b[{';'.join(sorted(codes))}m{text}\x1b[0m" if codes else text

    return "\n".join(
        "".join(coloured(*span, bool(line.number)) for span in row)
        for line in lines
        for row in _wrapped(line, columns)
    )


def as_html(lines: Sequence[Line]) -> str:
    """Styles are inline, as notebooks remove style sheets from output that they do not trust."""

    def cell(spans: Sequence[Span], css: str) -> str:
        parts = (
            f'<span style="{style.css}">{html.escape(text)}</span>'
            if style.css
            else html.escape(text)
            for text, style in spans
        )
        return f'<span style="{css}">{"".join(parts)}</span>'

    rule = "border-right:1px solid #8886;padding-right:1ch;margin-right:1ch"
    rows = []
    for body, head, number in lines:
        margin = "" if number is None else cell([(f"{number:>5}", FAINT)], f"flex:none;{rule}")
        shade = ";background:#8882" if number else ""
        cells = cell(head, "flex:none") + cell(body or [(" ", PLAIN)], "white-space:pre-wrap")
        rows.append(f'<div style="display:flex{shade}">{margin}{cells}</div>')
    font = "font-family:var(--jp-code-font-family,monospace);font-size:13px;line-height:1.45"
    return f'<div style="{font};white-space:pre;overflow-x:auto">{"".join(rows)}</div>'


def _margin(number: str | None) -> list[Span]:
    return [] if number is None else [(f"{number:>5} │ ", FAINT)]


def _joined(spans: Sequence[Span]) -> str:
    return "".join(text for text, _ in spans)


def _wrapped(line: Line, columns: int) -> Iterator[list[Span]]:
    start, text = [*_margin(line.number), *line.head], _joined(line.body)
    room = columns - len(_joined(start))
    if len(text) <= room or room < _NARROWEST:
        yield [*start, *line.body]
        return
    letters, at = [(c, style) for piece, style in line.body for c in piece], 0
    for row in textwrap.wrap(text, room, expand_tabs=False, replace_whitespace=False):
        at = text.index(row, at)
        runs = groupby(letters[at : (at := at + len(row))], lambda letter: letter[1])
        yield [*start, *((_joined([*run]), style) for style, run in runs)]
        start = [*_margin(line.number and ""), (" " * len(_joined(line.head)), PLAIN)]
