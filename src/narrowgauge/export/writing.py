"""What an exported entry needs beyond the runtime's words: C's narrower fields, and constants."""

from ..codegen import text
from ..runtime.words import Code, Value, Word


def put(address: Word, bits: int, value: Value) -> None:
    """Stores the low bits of a word."""
    f, raw = address.f, value.raw if isinstance(value, Word) else text.word(value)
    f.store(raw if bits == 64 else f.cast("trunc", raw, f"i{bits}"), address.pointer())


def constant(c: Code, data: bytes, alignment: int = 1) -> Word:
    """The address of these bytes in the object."""
    declarations = c.f.module.declarations
    name, value = f"data.{len(declarations)}", text.byte_string(data)
    declarations[name] = f"@{name} = private unnamed_addr constant {value}, align {alignment}"
    return c.address(name)
