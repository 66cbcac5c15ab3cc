"""Machine integers with Python's operators, in which to write the helpers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partialmethod

from ..text import FALSE, Function, Module, Value

_FLOATS = {"half": 16, "float": 32, "double": 64}


class Bits:
    """Arithmetic wraps, `>>` brings in zeros, and `<` is signed. A truth has one bit."""

    def __init__(self, f: Function, raw: Value) -> None:
        self.f, self.raw, self.width = f, raw, int(raw.scalar[1:])

    def like(self, other: Bits | int) -> Bits:
        return other if isinstance(other, Bits) else Bits(self.f, self.raw.like(other))

    def _apply(self, instruction: str, other: Bits | int) -> Bits:
        return Bits(self.f, self.f.binary(instruction, self.raw, self.like(other).raw))

    def _compare(self, test: str, other: Bits | int) -> Bits:
        return Bits(self.f, self.f.compare(f"icmp {test}", self.raw, self.like(other).raw))

    def _call(self, name: str, other: Bits | int) -> Bits:
        return Bits(self.f, self.f.intrinsic(name, self.raw, self.like(other).raw))

    __add__ = partialmethod(_apply, "add")
    __sub__ = partialmethod(_apply, "sub")
    __mul__ = partialmethod(_apply, "mul")
    __and__ = partialmethod(_apply, "and")
    __or__ = partialmethod(_apply, "or")
    __xor__ = partialmethod(_apply, "xor")
    __lshift__ = partialmethod(_apply, "shl")
    __rshift__ = partialmethod(_apply, "lshr")
    __lt__ = partialmethod(_compare, "slt")
    __gt__ = partialmethod(_compare, "sgt")
    is_ = partialmethod(_compare, "eq")
    is_not = partialmethod(_compare, "ne")
    is_below = partialmethod(_compare, "ult")
    at_least = partialmethod(_call, "smax")
    at_most = partialmethod(_call, "smin")

    def __neg__(self) -> Bits:
        return self.like(0) - self

    def __abs__(self) -> Bits:
        return self.negated(self < 0)

    def negated(self, condition: Bits) -> Bits:
        return choose(condition, -self, self)

    def leading_zeros(self) -> Bits:
        return Bits(self.f, self.f.intrinsic("ctlz", self.raw, FALSE))

    def to(self, width: int) -> Bits:
        """Its low bits, or itself with zeros in front."""
        if width == self.width:
            return self
        how = "zext" if width > self.width else "trunc"
        return Bits(self.f, self.f.cast(how, self.raw, f"i{width}"))


def choose(condition: Bits, a: Bits | int, b: Bits) -> Bits:
    return Bits(b.f, b.f.select(condition.raw, b.like(a).raw, b.raw))


def repeat(count: Bits, step: Callable[..., Sequence[Bits]], *state: Bits) -> list[Bits]:
    """The state after `count` steps, or as it is unless that is positive."""
    f = count.f
    before, head, body, after = f.label, f.name("head"), f.name("step"), f.name("done")
    f.jump(head)
    f.start(head)
    phis = [f.open_phi(value.raw, before) for value in (count, *state)]
    left, *current = (Bits(f, phi.value) for phi in phis)
    f.branch((left > 0).raw, body, after)
    f.start(body)
    for phi, value in zip(phis, (left - 1, *step(*current)), strict=True):
        f.close_phi(phi, value.raw)
    f.jump(head)
    f.unroll("disable")
    f.start(after)
    return current


def define(
    module: Module,
    name: str,
    signature: str,
    write: Callable[..., Bits | tuple[Bits, Bits]],
    attributes: str,
) -> None:
    """Adds a function. `write` takes and gives floats as their bits."""
    returns, *types = signature.split()
    parameters = [Value(f"%a{at}", type) for at, type in enumerate(types)]
    f = module.function(name, ", ".join(map(str, parameters)), attributes, returns)
    raw = (f.cast("bitcast", p, f"i{_FLOATS.get(p.scalar, p.scalar[1:])}") for p in parameters)
    result = write(*(Bits(f, value) for value in raw))
    if isinstance(result, Bits):
        value = f.cast("bitcast", result.raw, returns)
    else:
        value = Value("poison", returns)
        for at, item in enumerate(result):
            value = f.let(f"insertvalue {value}, {item.raw}, {at}", value)
    f.do(f"ret {value}")
