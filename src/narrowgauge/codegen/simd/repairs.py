"""Keeps clear of what LLVM's Hexagon back end gets wrong.

It aborts on a selection between two masks, and loses lanes when it reads a mask as a number. It
takes a selection between floats for `sfmax`, which drops NaN, and its funnel shifts are wrong by
nothing and by a word or more. Its optimiser makes these out of other spellings, so they are
replaced after that has run.
"""

import re

from ...ir.types import integer
from ..conversions import convert, from_limbs
from ..text import Function, Module, Value, elements
from . import hvx

OPTIONS = (
    "-hexagon-vector-combine=false",  # it realigns loads, and may read a line past an array
    "-opt-disable=hexagon-vlcr",  # it never ends on a cycle of carried vectors
    "-pipeliner-register-pressure",  # without this, iterations are overlapped at the cost of spills
)
_FUNCTION = re.compile(r"^define .*?^}", re.M | re.S)
_SELECTION = re.compile(r"(%\S+) = select (<(\d+) x i1>) (.+), \2 (.+), \2 (.+?)(?:, !.*)?$", re.M)
_NUMBER = re.compile(r"(%\S+) = bitcast <(\d+) x i1> (.+) to i\2$", re.M)
_TEST = re.compile(r"(%\S+) = icmp (eq|ne) i\d+ (%\S+), (0|-1)$", re.M)
_FLOATS = re.compile(r"(%\S+) = select [a-z ]*i1 (\S+), (float|double) (\S+), \3 ([^,\s]+).*")
_INTEGERS = r"(?:<(\d+) x )?(i\d+)>?"
_FUNNEL = re.compile(
    rf"(%\S+) = .*call .*@llvm\.fsh([lr])\.\w+\(({_INTEGERS}) (.+), \3 (.+), \3 (%[^)]+)\).*"
)
_SHIFT = re.compile(r"(%\S+) = ([al]shr) (?:exact )?(i\d+) (\S+), (%\S+)$", re.M)


def repaired(text: str) -> str:
    return _FUNCTION.sub(lambda found: _Repairs(found[0]).text, text)


class _Repairs(Function):
    """The text of one function, repaired."""

    def __init__(self, text: str) -> None:
        super().__init__(Module(), "")
        self.masks = {n: Value(mask, "i1", int(lanes)) for n, lanes, mask in _NUMBER.findall(text)}
        text = _TEST.sub(self._test, _SELECTION.sub(self._selection, text))
        text = _FUNNEL.sub(self._funnel, _FLOATS.sub(self._floats, text))
        text = _SHIFT.sub(self._shift, text)
        self.text = _NUMBER.sub(self._number, text)

    def name(self, prefix: str = "%v") -> str:
        return super().name("%repair")

    def _defining(self, name: str, value: Value) -> str:
        lines, self.lines = self.lines, []
        return "\n".join([*lines, f"{name} = bitcast {value} to {value.type}"])

    def _selection(self, found: re.Match[str]) -> str:
        condition, *arms = (Value(name, "i1", int(found[3])) for name in found.group(4, 5, 6))
        a, b = (self.unary("freeze", arm) for arm in arms)
        flips = self.binary("and", self.binary("xor", a, b), condition)
        return self._defining(found[1], self.binary("xor", b, flips))

    def _floats(self, found: re.Match[str]) -> str:
        name, condition, type, *arms = found.groups()
        bits = "i32" if type == "float" else "i64"
        a, b = (self.cast("bitcast", Value(arm, type), bits) for arm in arms)
        chosen = self.select(Value(condition, "i1"), a, b)
        return self._defining(name, self.cast("bitcast", chosen, type))

    def _funnel(self, found: re.Match[str]) -> str:
        """Two plain shifts. Joined by `or`, they would become a funnel again."""
        name, side, _, lanes, scalar, *operands = found.groups()
        high, low, places = (Value(operand, scalar, int(lanes or 1)) for operand in operands)
        most = int(scalar[1:]) - 1
        places = self.binary("and", places, most)
        (how, near), (back, far) = [("shl", high), ("lshr", low)][:: 1 if side == "l" else -1]
        rest = self.binary(back, self.binary(back, far, 1), self.binary("xor", places, most))
        return self._defining(name, self.binary("xor", self.binary(how, near, places), rest))

    def _shift(self, found: re.Match[str]) -> str:
        """LLVM would find a rotation in a shift of a word, and make funnels of a long one."""
        name, how, type, *operands = found.groups()
        (x, places), bits = (Value(operand, type) for operand in operands), int(type[1:])
        if how == "lshr" and bits in (32, 64):
            count = convert(self, places, integer(bits), integer(32))
            instruction = "llvm.hexagon.S2.lsr.r." + ("r" if bits == 32 else "p")
            return self._defining(name, self.call(instruction, x, x, count))
        if bits <= 128:
            return found[0]
        for power in range((bits - 1).bit_length()):
            is_set = self.compare("icmp ne", self.binary("and", places, 1 << power), 0)
            x = self.select(is_set, self.binary(how, x, 1 << power), x)
        return self._defining(name, x)

    def _flags(self, mask: Value) -> Value:
        """One register, with all bits set in the lanes that are on."""
        return self.cast("sext", mask, f"i{8 * hvx.REGISTER // mask.lanes}")

    def _folded(self, how: str, words: Value) -> Value:
        return self.call(f"llvm.vector.reduce.{how}.{words.suffix}", Value("", "i32"), words)

    def _test(self, found: re.Match[str]) -> str:
        """Whether any or all lanes are on, which does not take the whole number."""
        name, how, number, other = found.groups()
        if number not in self.masks:
            return found[0]
        words = hvx.read_as(self, self._flags(self.masks[number]), "i32")
        folded = self._folded("or" if other == "0" else "and", words)
        return self._defining(name, self.compare(f"icmp {how}", folded, int(other)))

    def _number(self, found: re.Match[str]) -> str:
        flags = self._flags(self.masks[found[1]])
        words = convert(self, flags, integer(8 * hvx.REGISTER // flags.lanes), integer(32))
        weights = elements("i32", (1 << lane for lane in range(32)))
        parts = (self.binary("and", part, weights) for part in hvx.registers(self, words))
        return self._defining(found[1], from_limbs(self, [self._folded("or", x) for x in parts]))
