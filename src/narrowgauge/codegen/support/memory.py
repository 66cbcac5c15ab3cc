"""Filling and copying bytes, and scratch memory."""

from ...target import Target
from .. import abi
from ..text import FALSE, POINTER, VOID, Function, Module, Value
from .bits import Bits, choose, repeat

NAMES = "memset", "memcpy", "memmove", "__hexagon_memcpy_likely_aligned_min32bytes_mult8bytes"
_WORD = 8  # bytes


def emit_bytes(module: Module, name: str, target: Target, attributes: str) -> None:
    """One of `NAMES`. LLVM calls them for arrays on the stack, which are small and aligned."""
    to, size = Value("%to", "ptr"), Value("%size", f"i{target.address_bits}")
    source = Value("%byte", "i32") if name == "memset" else Value("%from", "ptr")
    f = module.function(name, f"{to}, {source}, {size}", attributes, "ptr")
    count, start = Bits(f, size), _number(f, to, size)
    is_downward = Bits(f, FALSE)
    if name == "memset":
        filling = (Bits(f, source).to(64) & 255) * (2**64 // 255)
        misfit = start | count
    else:
        misfit = start | count | _number(f, source, size)
        is_downward = _number(f, source, size).is_below(start) & int(name == "memmove")

    def sweep(unit: int, steps: Bits) -> None:
        def step(done: Bits) -> list[Bits]:
            at, type = choose(is_downward, steps - 1 - done, done).raw, f"i{8 * unit}"
            if name == "memset":
                value = filling.to(8 * unit).raw
            else:
                value = f.load(Value("", type), f.advance(source, at, type), align=unit)
            f.store(value, f.advance(to, at, type), unit)
            return [done + 1]

        repeat(steps, step, steps.like(0))

    in_words = (misfit & _WORD - 1).is_(0)
    sweep(_WORD, choose(in_words, count >> 3, count.like(0)))
    sweep(1, choose(in_words, 0, count))
    f.do(f"ret {to}")


def emit_scratch(module: Module, target: Target, attributes: str) -> None:
    """`abi.SCRATCH`: memory on a vector's boundary. `kept` has the last block and its size."""
    kept, size, zeroed = Value("%kept", "ptr"), Value("%size", "i64"), Value("%zeroed", "i64")
    f = module.function(abi.SCRATCH, f"{kept}, {size}, {zeroed}", attributes, "ptr")
    line, room = max(target.vector_bytes, 64), f.advance(kept, 1)
    wanted = Bits(f, size) + (2 * line - 1) & -line
    length = wanted.to(target.address_bits).raw

    def anew() -> list[Value]:
        f.call("free", VOID, f.load(POINTER, kept, align=8))
        f.store(POINTER.like("null"), kept, 8)
        with f.when(wanted.is_below(1 << target.address_bits - 1).raw):
            f.store(f.call("calloc", POINTER, length, length.like(1)), kept, 8)
        f.store(wanted.raw, room, 8)
        return []

    def again() -> list[Value]:
        with f.when(Bits(f, zeroed).is_not(0).raw):
            args = f.load(POINTER, kept, align=8), Value("0", "i8"), length, FALSE
            f.call(f"llvm.memset.p0.{length.suffix}", VOID, *args)
        return []

    f.either(Bits(f, f.load(size, room, align=8)).is_below(wanted).raw, anew, again)
    block = f.load(POINTER, kept, align=8)
    f.do(f"ret {f.advance(block, (-_number(f, block, length) & line - 1).raw, 'i8')}")


def _number(f: Function, pointer: Value, model: Value) -> Bits:
    return Bits(f, f.cast("ptrtoint", pointer, model.scalar))
