"""The program that a variant is linked into, to run under qemu.

It decides nothing. It sends Python a *request* on standard output, and obeys the *orders* that
come on standard input until one of them is the answer.
"""

import struct
from functools import cache
from typing import NamedTuple

from ...codegen import abi
from ...codegen.machine import function_attributes, to_object
from ...codegen.text import POINTER, Function, Module, Value, word
from ...target import Target

# A request is its kind and three words. DONE has the result of the last order.
DONE, NEW_ARRAY, ALLOCATE, FREE = range(4)
REQUEST = struct.Struct("<4q")
# An order is six words, and then the number of a system call or one of these.
RUN, ANSWER = -1, -2
ORDER = struct.Struct("<7q")


class System(NamedTuple):
    """Linux on one architecture."""

    # LLVM's IR cannot say "system call", so these are the instructions of a function that makes
    # one. It takes six arguments and then the call's number.
    gate: tuple[int, ...]
    read: int = 63
    write: int = 64
    exit: int = 94
    munmap: int = 215
    mmap: int = 222
    offset_unit: int = 4096  # of mmap's last argument


_SYSTEMS = {
    # r6 = memw(r29); trap0(#1); jumpr r31
    "hexagon": System((0x919DC006, 0x5400C004, 0x529FC000)),
    # mov x8, x6; svc #0; ret
    "aarch64": System((0xAA0603E8, 0xD4000001, 0xD65F03C0), offset_unit=1),
    # mov ip, sp; push {r4, r5, r7, lr}; ldm ip, {r4, r5, r7}; svc #0; pop {r4, r5, r7, pc}
    "armv7a": System(
        (0xE1A0C00D, 0xE92D40B0, 0xE89C00B0, 0xEF000000, 0xE8BD80B0), 3, 4, 248, 91, 192
    ),
}


def system_of(target: Target) -> System:
    return _SYSTEMS[target.triple.partition("-")[0]]


@cache
def launcher(target: Target) -> bytes:
    """Its object file, which lacks only `run`."""
    module, attributes = Module(), function_attributes(target)
    _emit_ask(module.function("ask", "i64 %0, i64 %1, i64 %2, i64 %3", attributes), target)
    size = f"i{target.address_bits}"
    for name, kind, types, used in (
        ("_start", DONE, [], []),
        (abi.NEW_ARRAY, NEW_ARRAY, ["ptr", "i64", "ptr", "i64"], [1, 2, 3]),
        ("calloc", ALLOCATE, [size, size], [0, 1]),
        ("free", FREE, ["ptr"], [0]),
    ):
        parameters = [Value(f"%{at}", type) for at, type in enumerate(types)]
        f = module.function(name, ", ".join(map(str, parameters)), attributes, "ptr")
        words = [_as_word(f, parameters[at]) for at in used] + [word(0)] * (3 - len(used))
        f.do(f"ret {f.cast('inttoptr', f.call('ask', word(0), word(kind), *words), 'ptr')}")
    gate = system_of(target).gate
    code = f"[{len(gate)} x i32] [{', '.join(f'i32 {number}' for number in gate)}]"
    module.declarations["gate"] = f'@gate = internal constant {code}, section ".text", align 4'
    return to_object(str(module), target, effort=0)


def _as_word(f: Function, value: Value) -> Value:
    if value.scalar == "i64":
        return value
    return f.cast("ptrtoint" if value.scalar == "ptr" else "zext", value, "i64")


def _emit_ask(f: Function, target: Target) -> None:
    system, register = system_of(target), Value("", f"i{target.address_bits}")
    message = f.slot(f"[{ORDER.size} x i8]")

    def call(number: Value, *args: Value) -> Value:
        words = *args, *[word(0)] * (6 - len(args)), number
        is_whole = register.scalar == "i64"
        narrowed = (x if is_whole else f.cast("trunc", x, register.scalar) for x in words)
        listed = ", ".join(map(str, narrowed))
        return _as_word(f, f.let(f"call {register.type} @gate({listed})", register))

    def send(*words: Value) -> None:
        f.pack(words, message)
        call(word(system.write), word(1), _as_word(f, message), word(REQUEST.size))

    send(*(Value(f"%{at}", "i64") for at in range(4)))
    f.jump("obey")
    f.start("obey")
    received = call(word(system.read), word(0), _as_word(f, message), word(ORDER.size))
    with f.when(f.compare("icmp ne", received, ORDER.size)):  # Python has gone
        call(word(system.exit))
    *args, what = f.unpack([word(0)] * 7, message)
    with f.when(f.compare("icmp eq", what, ANSWER)):
        f.leave(f"ret {args[0]}")

    def run() -> list[Value]:
        return [f.call("run", word(0), *(f.cast("inttoptr", x, POINTER.scalar) for x in args[:2]))]

    send(word(DONE), *f.either(f.compare("icmp eq", what, RUN), run, lambda: [call(what, *args)]))
    f.jump("obey")
