"""How names, types and text are spelt in C.

No list of keywords and macros could be complete. Instead a function's name begins with `ng_`, and
a parameter's ends with one underscore and begins with none, as no keyword or standard macro does.
"""

import itertools
import re
from collections.abc import Iterable

from ..ir.types import BOOL, FLOAT32, Type


def _identifier(name: str) -> str:
    def spelt(match: re.Match[str]) -> str:
        return f"u{ord(match[0]):04x}"

    return "_".join(re.findall("[A-Za-z0-9]+", re.sub(r"[^\0-\x7f]", spelt, name)))


def function_name(stem: str) -> str:
    return "ng_" + (_identifier(stem) or "kernel")


def parameter_names(names: Iterable[str]) -> list[str]:
    """The first to have a spelling keeps it. The others are numbered."""
    spelt: list[str] = []
    for name in map(_identifier, names):
        name = name if name[:1].isalpha() else f"arg{name}"
        numbered = (f"{name}_{number}_" for number in itertools.count(2))
        spelt.append(next(n for n in itertools.chain([f"{name}_"], numbered) if n not in spelt))
    return spelt


def element_type(dtype: Type) -> str:
    """C has no 16-bit floats, so their arrays are declared as bit patterns."""
    if dtype.is_float:
        return {16: "uint16_t", 32: "float", 64: "double"}[dtype.bits]
    return "bool" if dtype == BOOL else f"{dtype}_t"


def passed_as(type: Type) -> Type:
    """The type that a number has as a parameter or a result."""
    return FLOAT32 if type.is_float and type.bits < 32 else type


def comment(*lines: str) -> str:
    """A comment that no text can end, not even by way of a trigraph or a backslash."""

    def harmless(line: str) -> str:
        line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line)

    text = "\n *".join(f" {harmless(line)}".rstrip() for line in lines)
    return f"/*{text}\n */" if len(lines) > 1 else f"/*{text} */"
