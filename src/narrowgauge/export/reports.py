"""The report that C gets in place of an exception, and the native code that fills it in."""

import os
from collections.abc import Sequence

import numpy as np

from ..codegen.text import Module
from ..errors import TargetError
from ..ir.stmt import Fault
from ..runtime.words import Code, Word, define
from ..target import Target
from .writing import constant, put

# A call's code is 0, or the place here, from 1, of the first class that its exception belongs to.
CODES: dict[str, type[Exception]] = {
    "NG_INDEX_ERROR": IndexError,
    "NG_OVERFLOW_ERROR": OverflowError,
    "NG_ZERO_DIVISION_ERROR": ZeroDivisionError,
    "NG_VALUE_ERROR": ValueError,
    "NG_ASSERTION_ERROR": AssertionError,
    "NG_MEMORY_ERROR": MemoryError,
    "NG_TARGET_ERROR": TargetError,
    "NG_OTHER_ERROR": Exception,
}
NO_RESULT = len(CODES) + 1

# A report has 8 bytes for `value` and 4 each for `line` and `axis`, then these, and then `message`.
STRINGS = {
    "exception": "the name of the class that Python would raise",
    "file": "of the kernel's source, without its folder",
    "function": "the kernel, or a function that it calls",
    "source": "the text of the line",
    "array": "as the line names it",
    "variant": "the one that ran, also in a call that succeeds",
}
MESSAGE_BYTES = 512

REPORT = "report"  # (report or 0, status of a run, its values, name of its variant) -> code
_STATUS, _CODE, _LINE, _AXIS, _PIECES, _MESSAGE, _FIRST_STRING = range(7)  # the columns of a fault
_COLUMNS = _FIRST_STRING + len(STRINGS) - 1


def emit_report(module: Module, faults: Sequence[Fault], target: Target) -> None:
    """The faults become a table of 32-bit numbers, in which a string is an offset into one text."""
    text, offsets = bytearray(), dict[tuple[str, ...], int]()

    def offset(*pieces: str) -> int:
        if pieces not in offsets:
            offsets[pieces] = len(text)
            for piece in pieces:
                text.extend(piece.replace("\0", "\\0").encode(errors="backslashreplace") + b"\0")
        return offsets[pieces]

    rows = [[0, 0, 0, -1, 1, *[offset("")] * len(STRINGS)]]  # for a call that succeeds
    for fault in faults:
        code = 1 + [issubclass(fault.kind, kind) for kind in CODES.values()].index(True)
        site, (array, axis) = fault.site, fault.about
        strings = fault.kind.__name__, os.path.basename(site.file), site.function, site.text, array
        numbers = fault.number + 1, code, site.line, axis, len(fault.message)
        rows.append([*numbers, offset(*fault.message), *map(offset, strings)])
    pointer = target.address_bits // 8

    def report(c: Code, to: Word, status: Word, values: Word, variant: Word) -> Word:
        row = c.variable(constant(c, np.array(rows, "<i4").tobytes(), 4))
        with c.repeat(lambda: row.value.field(4 * _STATUS, 32).is_not(status)):
            row.value += 4 * _COLUMNS
        columns = [row.value.field(4 * column, 32) for column in range(_COLUMNS)]
        c.give(columns[_CODE], when=to.is_(0))
        put(to, 64, c.choose(columns[_PIECES] > 1, values[0], 0))
        put(to + 8, 32, columns[_LINE])
        put(to + 12, 32, columns[_AXIS])
        start = constant(c, bytes(text))
        for at, string in enumerate([*(start + x for x in columns[_FIRST_STRING:]), variant]):
            put(to + 16 + at * pointer, 8 * pointer, string)
        message = to + 16 + len(STRINGS) * pointer
        c.call("compose", message, start + columns[_MESSAGE], columns[_PIECES], values)
        return columns[_CODE]

    define(module, REPORT, report)
    define(module, "compose", _compose)


def _compose(c: Code, message: Word, first: Word, pieces: Word, values: Word) -> None:
    """Writes the pieces with the values between them, as far as there is room."""
    length, piece, digits = c.variable(0), c.variable(first), c.stack(3)

    def write(byte: Word) -> None:
        with c.when(length.value < MESSAGE_BYTES):
            put(message + length.value, 8, byte)
            length.value += 1

    with c.count(pieces) as at:
        with c.when(at > 0):  # a value has a sign and 64 bits
            low, is_negative = values[at * 2 - 2], values[at * 2 - 1] < 0
            rest, count = c.variable(c.choose(is_negative, low * -1, low)), c.variable(0)
            with c.repeat(lambda: rest.value.is_not(0) | count.value.is_(0)):
                tenth = rest.value // 10
                put(digits + count.value, 8, rest.value - tenth * 10 + ord("0"))
                rest.value, count.value = tenth, count.value + 1
            put(digits + count.value, 8, ord("-"))
            with c.count(total := count.value + is_negative) as back:
                write((digits + total - back - 1).field(0, 8))
        with c.repeat(lambda: piece.value.field(0, 8)):
            write(piece.value.field(0, 8))
            piece.value += 1
        piece.value += 1
    with c.when(length.value.is_(MESSAGE_BYTES)):  # the last character gives way, all of it
        length.value -= 1
        with c.repeat(lambda: ((message + length.value).field(0, 8) & 0xC0).is_(0x80)):
            length.value -= 1
    put(message + length.value, 8, 0)
