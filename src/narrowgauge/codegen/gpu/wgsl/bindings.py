"""The functions through which a shader reaches an array, and the bindings behind them.

Each is named by a verb and the array's number, and takes an offset in bytes as two words.

    load, store         a word
    patch(value, mask)  stores some bytes of a word; other threads may be storing the rest
    add(value)          atomically; gives the old word
    swap(old, new)      atomically, if the word is still `old`; gives whether it did
    swap64(old, new)    the same on two words
    has                 whether the page is bound; if not, asks for it
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from .forms import BINDINGS, FIRST_SLOT, WANTED, Form
from .library import used_by

WORDS, ATOMS, LONG_ATOMS = "u32", "atomic<u32>", "atomic<u64>"
_HEADS = {
    "load": ") -> u32",
    "store": ", value: u32)",
    "patch": ", value: u32, mask: u32)",
    "add": ", value: u32) -> u32",
    "swap": ", old: u32, value: u32) -> bool",
    "swap64": ", old: u64, value: u64) -> bool",
}
_SWAP = "return atomicCompareExchangeWeak(&$, old, value).exchanged;"
_HALF = "((low & 4u) * 8u)"
_BODIES = {  # `$` is the cell
    WORDS: {
        "load": "return $;",
        "store": "$ = value;",
        "patch": "$ = ($ & ~mask) | (value & mask);",
        "add": "let old = $; $ = old + value; return old;",
        "swap": "$ = value; return true;",
        "swap64": "$ = u32(value); $$ = u32(value >> 32u); return true;",
    },
    ATOMS: {
        "load": "return atomicLoad(&$);",
        "store": "atomicStore(&$, value);",
        "patch": "atomicAnd(&$, value | ~mask); atomicOr(&$, value & mask);",
        "add": "return atomicAdd(&$, value);",
        "swap": _SWAP,
    },
    LONG_ATOMS: {
        "load": f"return u32(atomicLoad(&$) >> {_HALF});",
        "store": f"atomicAnd(&$, ~(u64(~value) << {_HALF})); atomicOr(&$, u64(value) << {_HALF});",
        "swap64": _SWAP,
    },
}


def cell_for(verbs: Collection[str]) -> str:
    """The type of the cells of memory that threads have in common."""
    return LONG_ATOMS if "swap64" in verbs else WORDS if {*verbs} <= {"load", "store"} else ATOMS


def functions(
    number: int, verbs: Iterable[str], cell: str, arrays: Sequence[tuple[str, str]], mask: int = -1
) -> Iterator[str]:
    """Over the first of `arrays` whose condition holds, or else the last."""
    at = f"(low & {mask % (1 << 32)}u) >> {3 if cell == LONG_ATOMS else 2}u"
    for verb in verbs:
        body = _BODIES[cell][verb]
        *rest, last = (
            body.replace("$$", f"{name}[at + 1u]").replace("$", f"{name}[at]") for name, _ in arrays
        )
        tests = (f"if ({test}) {{ {text} }}" for (_, test), text in zip(arrays, rest, strict=False))
        choice = " else ".join((*tests, f"{{ {last} }}"))
        yield f"fn {verb}_{number}(low: u32, high: u32{_HEADS[verb]} {{ let at = {at}; {choice} }}"


class Group(NamedTuple):
    """Buffers that lie in one block of memory. A shader may assume that bindings do not overlap."""

    buffers: tuple[int, ...]
    is_written: bool
    slots: int
    is_whole: bool  # whether each page has a slot, in order


def module(form: Form, groups: Sequence[Group], page_bits: int) -> str:
    """A whole shader. Its slots go group by group; flags for wanted pages take them in turn."""
    lines, verbs, first = [BINDINGS], form.verbs, 0
    page = f"((low >> {page_bits}u) | (high << {32 - page_bits}u))"
    for at, group in enumerate(groups):
        cell = cell_for({verb for number in group.buffers for verb in verbs[number]})
        access, arrays = "read_write" if group.is_written else "read", []
        for slot in range(first, first + group.slots):
            lines.append(
                f"@group(0) @binding({FIRST_SLOT + slot}) "
                f"var<storage, {access}> slot{slot}: array<{cell}>;"
            )
            lines.append(f"var<private> page{slot}: u32;")
            held = f"{slot - first}u" if group.is_whole else f"page{slot}"
            arrays.append((f"slot{slot}", f"{page} == {held}"))
        has = "return true;"
        if not group.is_whole:
            has = f"if ({' || '.join(test for _, test in arrays)}) {{ return true; }} "
            has += f"state[{WANTED + at}u + {page} * {len(groups)}u] = 1u; return false;"
        for number in group.buffers:
            lines += functions(number, verbs[number], cell, arrays, (1 << page_bits) - 1)
            lines.append(f"fn has_{number}(low: u32, high: u32) -> bool {{ {has} }}")
        first += group.slots
    noted = "".join(f" page{slot} = launch.pages[{slot}];" for slot in range(first))
    lines.append(f"fn note_pages() {{{noted} }}")
    return "\n".join((*lines, used_by(form.text), form.text))
