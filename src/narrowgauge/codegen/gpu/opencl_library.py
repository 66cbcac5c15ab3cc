"""What kernels in OpenCL C have before them: pragmas, and the functions that the language lacks."""

from ...ir.types import BOOL, FLOAT32, Type

# Lines by which the runtime knows what a program asks of a device
FLOAT64 = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable"
LONG_ATOMICS = "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable"
STRICT = "#pragma OPENCL FP_CONTRACT OFF"

# A step toward an offset that is proved to fit `type`, and so is the same in any wider one. The
# runtime defines PROCESSOR for a CPU, whose compiler makes vectors only of 64-bit addresses.
OFFSET = """#ifdef PROCESSOR
#define OFFSET(type, a, op, b) (long)((ulong)a op (ulong)b)
#else
#define OFFSET(type, a, op, b) (type)((uint)a op (uint)b)
#endif"""

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_HALVES = {
    "from_float16": """float from_float16(ushort bits) {
  return vload_half(0, (const half *)&bits);
}""",
    "to_float16": """ushort to_float16(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (half *)&bits);
  return bits;
}""",
    "from_bfloat16": """float from_bfloat16(ushort bits) {
  return as_float((uint)bits << 16);
}""",
    "to_bfloat16": """ushort to_bfloat16(float x) {
  uint bits = as_uint(x);
  return (x != x ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}""",
}

# The bodies of atomic additions of `term` at `place`. A swap fails only if another has succeeded.
_ADD_BY_SWAPPING = """
  volatile {space} {word} *word = (volatile {space} {word} *){start};
  for ({word} seen = *word, old = ~seen; seen != old;) {{
    old = seen;
    {word} sum = {sum};
    if (sum != old) seen = {swap}(word, old, sum);
  }}"""
_WITHIN_A_WORD = """
  uint byte = (size_t)place & 3, shift = 8 * byte, mask = {mask}u << shift;"""
_ADD_IN_HALVES = """
  volatile {space} uint *halves = (volatile {space} uint *)place;
  uint low = (uint)term, high = (uint)((ulong)term >> 32);
  high += atomic_add(halves, low) > ~low;
  if (high) atomic_add(halves + 1, high);"""


class Library:
    """Gives out names, and keeps the text that they need."""

    def __init__(self) -> None:
        self._texts: dict[str, None] = {}

    def __str__(self) -> str:
        pragmas_first = sorted(self._texts, key=lambda text: not text.startswith("#"))
        return "".join(text + "\n\n" for text in pragmas_first)

    def include(self, text: str) -> None:
        self._texts[text] = None

    def spelled(self, type: Type) -> str:
        """16-bit floats are only ever moved and converted, so they travel as their bits."""
        if type == BOOL:
            return "bool"
        if type.is_float and type.bits == 64:
            self.include(FLOAT64)
            return "double"
        return "float" if type == FLOAT32 else "u" * (not type.signed) + _INTEGERS[type.bits]

    def converter(self, old: Type, new: Type) -> str:
        """A function between float32 and a 16-bit float."""
        function = f"from_{old}" if new == FLOAT32 else f"to_{new}"
        self.include(_HALVES[function])
        return function

    def adder(self, dtype: Type, space: str) -> str:
        """A function that adds atomically. Only float64 needs more than 32-bit atomics."""
        name = self.spelled(dtype)
        fields = {"space": space, "word": "uint", "start": "place", "swap": "atomic_cmpxchg"}
        if dtype.is_float:
            if dtype.bits == 64:
                self.include(LONG_ATOMICS)
                fields |= {"word": "ulong", "swap": "atom_cmpxchg"}
            fields["sum"] = f"as_{fields['word']}(as_{name}(old) + term)"
            body = _ADD_BY_SWAPPING.format(**fields)
        elif dtype.bits < 32:
            fields["start"] = f"(({space} uchar *)place - byte)"
            fields["sum"] = "(old & ~mask) | ((old + ((uint)term << shift)) & mask)"
            body = (_WITHIN_A_WORD + _ADD_BY_SWAPPING).format(**fields, mask=(1 << dtype.bits) - 1)
        elif dtype.bits == 64:
            body = _ADD_IN_HALVES.format(**fields)
        else:
            return "atomic_add"
        function = f"add_to_{space}_{name}"
        self.include(f"void {function}({space} {name} *place, {name} term) {{{body}\n}}")
        return function
