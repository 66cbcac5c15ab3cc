"""Steers around two faults of LLVM 22, in masked accesses whose mask it finds to be a constant.

With AVX-512, a narrowing store with one lane on writes the wide lane, over what follows. With AVX,
a mask is its lanes' signs, and yet one that is off in all of a register can be read as on.
"""

from ..text import Function, Value

_NARROWED = ("i8", "i16", "i32")  # AVX-512 can narrow lanes to these as it stores them
_MASKABLE = ("i32", "i64", "float", "double")  # AVX takes the others one at a time


def safe_mask(
    f: Function, features: str, mask: Value, scalar: str, is_store: bool, varies: bool
) -> Value:
    """The same mask, for a run of `scalar`. If it `varies`, it is more than the run's pattern."""
    if "+avx512" in features:
        is_risky = is_store and scalar in _NARROWED and (varies or "false" in mask.name)
        return f.binary("and", mask, _hidden(f, -1, mask.lanes)) if is_risky else mask
    is_risky = "+avx" in features and varies and scalar in _MASKABLE
    return f.binary("or", mask, _hidden(f, 0, mask.lanes)) if is_risky else mask


def _hidden(f: Function, bits: int, lanes: int) -> Value:
    """A mask that LLVM cannot see into, but can hoist."""
    call = f'call i32 asm "", "=r,0"(i32 {bits}) memory(none) nounwind willreturn'
    flags = f.cast("bitcast", f.let(call, Value("", "i32")), "i1", 32)
    return f.shuffle(flags, (lane % 32 for lane in range(lanes)))
