"""What code has in place of compiler-rt, and freestanding code in place of a C library too.

LLVM calls a function, by a name of its own choice, for each operation that a machine lacks. This
package writes those functions, so that an object needs nothing from outside. The one exception is
scratch memory too large for the stack, which comes from `calloc` and goes back to `free`.
"""

from collections.abc import Callable, Iterable
from functools import partial

from ...target import Target
from .. import abi
from ..text import Module
from . import floats, integers, memory
from .bits import Bits, define
from .floats import DOUBLE, HALF, SINGLE

# name -> the type of the result and of each argument, and what computes it
_HELPERS: dict[str, tuple[str, Callable[..., Bits | tuple[Bits, Bits]]]] = {
    "__extendhfsf2": ("float half", partial(floats.convert, HALF, SINGLE)),
    "__truncsfhf2": ("half float", partial(floats.convert, SINGLE, HALF)),
    "__truncdfhf2": ("half double", partial(floats.convert, DOUBLE, HALF)),
    "__hexagon_muldf3": ("double double double", partial(floats.multiply, DOUBLE)),
    "__hexagon_divdf3": ("double double double", partial(floats.divide, DOUBLE)),
    "__hexagon_sqrtdf2": ("double double", partial(floats.square_root, DOUBLE)),
    "__hexagon_sqrtf": ("float float", partial(floats.square_root, SINGLE)),
}
for _form, _suffix in ((SINGLE, "f"), (DOUBLE, "")):
    for _name, (_arity, _write) in floats.C_FUNCTIONS.items():
        _HELPERS[_name + _suffix] = f"{_form.name} " * (_arity + 1), partial(_write, _form)
for _sign, _divide in (("u", integers.divide), ("", integers.divide_signed)):
    _HELPERS[f"__aeabi_{_sign}ldivmod"] = "{i64,i64} i64 i64", _divide
    for _at, _name in enumerate(("div", "mod")):
        _part = partial(integers.part, _divide, _at)
        _HELPERS[f"__hexagon_{_sign}{_name}si3"] = "i32 i32 i32", _part
        _HELPERS[f"__hexagon_{_sign}{_name}di3"] = "i64 i64 i64", _part
        _HELPERS[f"__{_sign}{_name}ti3"] = "i128 i128 i128", _part
    # ARM's own helpers take floats in integer registers.
    for _form, _letter in ((SINGLE, "f"), (DOUBLE, "d")):
        _from, _to = (partial(f, _form, not _sign) for f in (floats.from_int, floats.to_int))
        _HELPERS[f"__aeabi_{_sign}l2{_letter}"] = f"i{_form.bits} i64", _from
        _HELPERS[f"__aeabi_{_letter}2{_sign}lz"] = f"i64 i{_form.bits}", _to

NAMES = (*_HELPERS, *memory.NAMES, abi.SCRATCH)


def emit_support(names: Iterable[str], target: Target, attributes: str) -> str:
    """A module that defines these of `NAMES`."""
    module = Module()
    for name in names:
        if name in _HELPERS:
            define(module, name, *_HELPERS[name], attributes)
        elif name == abi.SCRATCH:
            memory.emit_scratch(module, target, attributes)
        else:
            memory.emit_bytes(module, name, target, attributes)
    return str(module)
