"""Hexagon's vectors, where LLVM would read past an array or fall back on scalars.

A value of several registers is a list of them here, and a short one fills the start of its own.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from ..conversions import unaligned
from ..text import VOID, Function, Value, i32

REGISTER = 128  # bytes
_WORDS = Value("", "i32", REGISTER // 4)
_PAIR = Value("", "i32", REGISTER // 2)
PREDICATE = Value("", "i1", REGISTER)
ALL_BYTES = i32(-1)


def instruction(f: Function, name: str, *args: Value, gives: Value = _WORDS) -> Value:
    """LLVM types every register as words."""
    words = (
        arg if arg.lanes == 1 or arg.scalar == "i1" else read_as(f, arg, "i32") for arg in args
    )
    return f.call(f"llvm.hexagon.V6.{name}.128B", gives, *words)


def lanes_of(scalar: str) -> int:
    return 8 * REGISTER // int(scalar[1:])


def read_as(f: Function, register: Value, scalar: str) -> Value:
    return f.cast("bitcast", register, scalar, lanes_of(scalar))


def registers(f: Function, value: Value) -> list[Value]:
    size = lanes_of(value.scalar)
    places = [*range(value.lanes), *["poison"] * size]
    return [f.shuffle(value, places[at : at + size]) for at in range(0, value.lanes, size)]


def picked(f: Function, sources: Sequence[Value], picks: Sequence[int | None]) -> list[Value]:
    """The lanes that `picks` lists, by shuffles of at most two registers."""
    size = sources[0].lanes

    def merged(where: Sequence[int | None]) -> Value:
        used = sorted({at // size for at in where if at is not None}) or [0]
        so_far, places = sources[used[0]], list[object](["poison"] * size)
        for turn, source in enumerate(used):
            for lane, at in enumerate(where):
                if at is not None and at // size == source:
                    places[lane] = at % size + size * (turn > 0)
            if turn or len(used) == 1:
                so_far = f.shuffle(so_far, places, sources[source])
                places = [at if at == "poison" else lane for lane, at in enumerate(places)]
        return so_far

    def one(where: Sequence[int | None]) -> Value:
        wanted = {at for at in where if at is not None}
        at_home = {at % size: at for at in wanted}
        if len(at_home) < len(wanted) or len({at // size for at in wanted}) < 3:
            return merged(where)
        # No two come from the same lane, so cheap blends gather them for a single permutation.
        blend = f.unary("freeze", merged([at_home.get(lane) for lane in range(size)]))
        places = ["poison" if at is None else at % size for at in where]
        return f.shuffle(blend, places + ["poison"] * (size - len(places)))

    return [one(picks[at : at + size]) for at in range(0, len(picks), size)]


def load_between(f: Function, base: Value, count: int, low: Value, high: Value) -> list[Value]:
    """`count` registers from `base`, of which only the bytes from `low` to `high` need exist.

    An aligned line lies in one page, so it is safe to read if any byte of it is. The others are
    replaced by the nearest that is safe.
    """
    address, lines = f.cast("ptrtoint", base, "i32"), []
    for at in range(count + 1):
        offset = i32(at * REGISTER)
        offset = f.intrinsic("smax", f.intrinsic("smin", offset, high), low)
        line = f.binary("and", f.binary("add", address, offset), -REGISTER)
        lines.append(f.load(_WORDS, f.cast("inttoptr", line, "ptr"), align=REGISTER))
    return [instruction(f, "valignb", second, first, address) for first, second in pairwise(lines)]


def store_where(f: Function, place: Value, register: Value, flags: Value) -> None:
    """Stores the bytes whose flags are not zero."""
    mask = instruction(f, "vandvrt", flags, ALL_BYTES, gives=PREDICATE)
    f.call("llvm.masked.store.v128i8.p0", VOID, read_as(f, register, "i8"), unaligned(place), mask)


def by_lane(
    f: Function,
    base: Value,
    unit: int,
    offsets: Value,
    mask: Value | None,
    value: Value,
    is_store: bool,
) -> Value:
    """Scatters `value`, or gathers into it, in a loop over copies of the vectors in memory."""
    flags = f.cast("sext", mask, value.scalar) if mask else value.like(-1)
    vectors = offsets, flags, value
    slots = [f.slot(f"[{vector.lanes} x {vector.scalar}]") for vector in vectors]
    for vector, slot in zip(vectors, slots, strict=True):
        f.store(vector, slot)
    element, size = Value("", value.scalar), REGISTER // lanes_of(value.scalar)
    with _downward(f, last := i32(value.lanes - 1)) as left:
        lane = f.binary("sub", last, left)  # of two stores to one place, the later must stay
        places = (f.advance(slot, lane, v.scalar) for v, slot in zip(vectors, slots, strict=True))
        offset, flag, own = places
        with f.when(f.compare("icmp ne", f.load(element, flag, align=size), 0)):
            theirs = f.advance(base, f.load(i32(0), offset, align=4), f"i{8 * unit}")
            if is_store:
                f.store(f.load(element, own, align=size), theirs, unit)
            else:
                f.store(f.load(element, theirs, align=unit), own, size)
    return f.load(value, slots[2])


@contextmanager
def _downward(f: Function, first: Value) -> Iterator[Value]:
    """A loop whose counter ends with 0. Phis may open its body."""
    before, again, after = f.label, f.name("again"), f.name("after")
    f.jump(again)
    f.start(again)
    counter = f.open_phi(first, before)
    yield counter.value
    f.close_phi(counter, f.binary("sub", counter.value, 1))
    f.branch(f.compare("icmp ne", counter.value, 0), again, after)
    f.unroll("disable")
    f.start(after)


def mulhi(f: Function, a: Value, b: Value, signed: bool) -> Value:
    """The high halves of the products of two registers of words or halfwords."""
    if a.scalar == "i16":
        pair = instruction(f, "vmpyhv" if signed else "vmpyuhv", a, b, gives=_PAIR)
        odd, even = (f.call(f"llvm.hexagon.V6.{x}.128B", _WORDS, pair) for x in ("hi", "lo"))
        return read_as(f, instruction(f, "vshufoh", odd, even), "i16")
    pair = instruction(f, "vmpyewuh.64", a, b, gives=_PAIR)
    pair = f.call("llvm.hexagon.V6.vmpyowh.64.acc.128B", _PAIR, pair, a, b)
    high = f.call("llvm.hexagon.V6.hi.128B", _WORDS, pair)
    for x, y in () if signed else ((a, b), (b, a)):  # read as signed, x may be 2^32 too low
        high = f.binary("add", high, f.binary("and", f.binary("ashr", x, 31), y))
    return high


def dot4(f: Function, total: Value, unsigned: Value, signed: Value) -> list[Value]:
    rows = zip(*(registers(f, value) for value in (total, unsigned, signed)), strict=True)
    return [instruction(f, "vrmpybusv.acc", *row) for row in rows]


def from_table(f: Function, table: Value, picks: Value) -> list[Value]:
    """Lookups among 256 bytes. Each instruction serves the picks in one eighth of the table."""
    halves = [instruction(f, "vshuffb", half) for half in registers(f, table)]
    results = []
    for part in registers(f, picks):
        found = instruction(f, "vlutvvb", part, halves[0], i32(0))
        for eighth in range(1, 8):
            found = instruction(f, "vlutvvb.oracc", found, part, halves[eighth // 4], i32(eighth))
        results.append(read_as(f, found, "i8"))
    return results


def divide(f: Function, x: Value, d: Value, digits: int) -> Value:
    """x // d for unsigned lanes, by long division. The quotient has so many binary digits."""
    before = f.label
    with _downward(f, Value(str(digits - 1), x.scalar)) as place:
        rest, so_far = f.open_phi(x, before), f.open_phi(x.like(0), before)
        places = f.broadcast(place, x.lanes)
        goes = f.compare("icmp uge", f.binary("lshr", rest.value, places), d)
        less = f.binary("sub", rest.value, f.binary("shl", d, places))
        doubled = f.binary("add", so_far.value, so_far.value)
        quotient = f.select(goes, f.binary("add", doubled, 1), doubled)
        f.close_phi(rest, f.select(goes, less, rest.value))
        f.close_phi(so_far, quotient)
    return quotient
