"""Types of values and of array elements."""

from typing import NamedTuple


class Type(NamedTuple):
    kind: str  # "bool", "int", "uint", "float", "bfloat", or "weak" for Python's float
    bits: int  # 0 for an integer that has no width yet

    @property
    def is_int(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_float(self) -> bool:
        return self.kind in ("float", "bfloat", "weak")

    @property
    def signed(self) -> bool:
        return self.kind == "int"

    @property
    def size(self) -> int:
        """Bytes in memory."""
        return self.bits // 8

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type with a width."""
        low = -(1 << self.bits - 1) if self.signed else 0
        return low, low + (1 << self.bits) - 1

    @property
    def fraction(self) -> int:
        """A float's bits after the point."""
        return 7 if self.kind == "bfloat" else {16: 10, 32: 23, 64: 52}[self.bits]

    @property
    def bias(self) -> int:
        """Of a float's exponent."""
        return (1 << self.bits - self.fraction - 2) - 1

    @property
    def storage(self) -> "Type":
        """The dtype that NumPy gives a value of this type."""
        return {INT: INT64, WEAK: FLOAT64}.get(self, self)

    @property
    def value(self) -> "Type":
        """The type of a value loaded from an array of this dtype: a dtype is storage only."""
        return INT if self.is_int else self

    def __str__(self) -> str:
        if self.kind == "weak":
            return "float"
        return self.kind if self in (BOOL, INT) else f"{self.kind}{self.bits}"


def integer(bits: int, signed: bool = True) -> Type:
    return Type("int" if signed else "uint", bits)


BOOL = Type("bool", 8)
INT = Type("int", 0)
INT64 = integer(64)
UINT64 = integer(64, signed=False)
FLOAT16 = Type("float", 16)
BFLOAT16 = Type("bfloat", 16)
FLOAT32 = Type("float", 32)
FLOAT64 = Type("float", 64)
WEAK = Type("weak", 64)  # computes as float64, but yields to any float that it meets

_INTEGERS = [integer(bits, signed) for bits in (8, 16, 32, 64) for signed in (True, False)]
DTYPES = {str(dtype): dtype for dtype in (BOOL, *_INTEGERS, FLOAT16, BFLOAT16, FLOAT32, FLOAT64)}


def word_limits(bits: int) -> tuple[int, int]:
    """What fits a machine word, signed or unsigned. Every integer in a kernel stays inside."""
    return -(1 << bits - 1), (1 << bits) - 1
