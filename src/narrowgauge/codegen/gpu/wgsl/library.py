"""Functions that shaders call, for what WGSL lacks or leaves to the driver's taste.

A driver may assume that no float is NaN or infinite, rewrite (a + b) - a as b, flush subnormals,
and be 2.5 units out in a division. So floats are classified by their bits, `hidden` keeps a value
from the optimiser, and quotients and roots are finished in integers.
"""

import re
from string import Template

from ....ir.types import FLOAT32, FLOAT64, Type

_COMMON = """
fn mulhi(a: u32, b: u32) -> u32 {
  let middle = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
  let other = (a & 0xffffu) * (b >> 16u) + (middle & 0xffffu);
  return (a >> 16u) * (b >> 16u) + (middle >> 16u) + (other >> 16u);
}
fn bit_length32(x: u32) -> u32 { return 32u - countLeadingZeros(x); }
fn bit_length64(x: u64) -> u32 {
  return select(bit_length32(u32(x)), 32u + bit_length32(u32(x >> 32u)), (x >> 32u) != u64());
}
fn from_float16(bits: u32) -> f32 {
  let size = bits & 0x7fffu;
  var wide = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  if (size < 0x400u) { wide = bitcast<u32>(f32(size) * 0x1p-24f); }
  return bitcast<f32>(wide | ((bits & 0x8000u) << 16u));
}
fn to_float16(x: f32) -> u32 {
  let size = size32(x);
  var half = (size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u;
  if (size < 0x38800000u) { half = u32(round(bitcast<f32>(size) * 0x1p24f)); }
  return select(min(half, 0x7c00u), 0x7e00u, is_nan32(x)) | (sign32(x) >> 16u);
}
fn from_bfloat16(bits: u32) -> f32 { return bitcast<f32>(bits << 16u); }
fn to_bfloat16(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select(bits + 0x7fffu + ((bits >> 16u) & 1u), bits | 0x400000u, is_nan32(x)) >> 16u;
}
"""

# For floats of N bits: F is their type, U and I are integers as wide, and P counts fraction bits.
_EACH = Template("""
fn hidden$N(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(x) ^ $U(zero)); }
fn subtract$N(a: $F, b: $F) -> $F {
  return hidden$N(hidden$N(a) - bitcast<$F>(bitcast<$U>(b) ^ $U(nought)));
}
fn sign$N(x: $F) -> $U { return bitcast<$U>(x) & $SIGN; }
fn size$N(x: $F) -> $U { return bitcast<$U>(x) & ~$SIGN; }
fn is_nan$N(x: $F) -> bool { return size$N(x) > $INFINITY; }
fn is_odd$N(x: $F) -> bool { return (size$N(x) == $U()) | (size$N(x) >= $INFINITY); }
fn are_ordered$N(a: $F, b: $F) -> bool { return max(size$N(a), size$N(b)) <= $INFINITY; }
fn neg$N(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(x) ^ $SIGN); }
fn fabs$N(x: $F) -> $F { return bitcast<$F>(size$N(x)); }
fn copysign$N(x: $F, y: $F) -> $F { return bitcast<$F>(size$N(x) | sign$N(y)); }
struct Parts$N { digits: $U, exponent: i32 }
fn normalised$N(digits: $U, exponent: i32) -> Parts$N {
  let places = ${P}u + 1u - bit_length$N(digits);
  return Parts$N(digits << places, exponent - i32(places));
}
fn parts$N(x: $F) -> Parts$N {
  let exponent = max(size$N(x) >> ${P}u, $U(1));
  return normalised$N(size$N(x) - ((exponent - $U(1)) << ${P}u), i32(exponent));
}
fn rounded$N(longer: $U, exponent: i32, is_inexact: bool) -> $U {
  // `longer` has one more digit than a float.
  let places = u32(clamp(1 - exponent, 0, $P + 2));
  let kept = longer >> places;
  let breaks_tie = $U(is_inexact | ((kept << places) != longer)) | (kept >> 1u);
  let above = $U(clamp(exponent - 1, 0, 2 * $BIAS)) << ${P}u;
  return min(above + (kept >> 1u) + (kept & breaks_tie & $U(1)), $INFINITY);
}
fn div$N(a: $F, b: $F) -> $F {
  let x = parts$N(a);
  let y = parts$N(b);
  let is_less = x.digits < y.digits;
  let digits = x.digits << u32(is_less);
  // The driver's quotient is near, so the low bits of the remainder are all of it.
  let inverse = 1.0 / $F(y.digits);
  var quotient = $U($F(digits) * inverse * $TWICE);
  quotient += $U($I(floor($F($I((digits << (${P}u + 1u)) - quotient * y.digits)) * inverse)));
  var rest = $I((digits << (${P}u + 1u)) - quotient * y.digits);
  if (rest < $I()) { quotient -= $U(1); rest += $I(y.digits); }
  if (rest >= $I(y.digits)) { quotient += $U(1); rest -= $I(y.digits); }
  var size = rounded$N(quotient, x.exponent - y.exponent - i32(is_less) + $BIAS, rest != $I());
  if (is_odd$N(a) | is_odd$N(b)) { size = select($U(), $INFINITY, size$N(a) > size$N(b)); }
  if ((is_odd$N(a) & (size$N(a) == size$N(b))) | !are_ordered$N(a, b)) { size = $NAN; }
  return bitcast<$F>(size | (sign$N(a) ^ sign$N(b)));
}
fn sqrt$N(a: $F) -> $F {
  let x = parts$N(a);
  let digits = x.digits << u32((x.exponent + $BIAS) & 1);
  let square = digits << (${P}u + 2u);
  let near = sqrt($F(digits) * (2.0 * $TWICE));
  var root = $U(near);
  root += $U($I(floor($F($I(square - root * root)) / (near + near))));
  if ($I(square - root * root) < $I()) { root -= $U(1); }
  if ($I(square - root * root) > $I(root + root)) { root += $U(1); }
  var bits = rounded$N(root, (x.exponent + $BIAS) >> 1u, square != root * root);
  if (is_odd$N(a)) { bits = bitcast<$U>(a); }
  return bitcast<$F>(select(bits, $NAN, bitcast<$U>(a) > $SIGN));
}
fn fmod$N(a: $F, b: $F) -> $F {
  if ((size$N(a) >= $INFINITY) | (size$N(b) == $U()) | is_nan$N(b)) {
    return bitcast<$F>($NAN ^ $U(zero));
  }
  if (size$N(a) < size$N(b)) { return a; }
  let x = parts$N(a);
  let y = parts$N(b);
  var rest = x.digits % y.digits;
  for (var places = x.exponent - y.exponent; places > 0; places -= $SPARE) {
    rest = (rest << u32(min(places, $SPARE))) % y.digits;
  }
  let z = normalised$N(rest, y.exponent);
  let size = select(rounded$N(z.digits << 1u, z.exponent, false), $U(), rest == $U());
  return bitcast<$F>(size | sign$N(a));
}
fn lifted$N(x: $F) -> $F {
  // In units of the least subnormal, for a tiny `x`.
  let y = parts$N(x);
  let size = select(rounded$N(y.digits << 1u, y.exponent + $LIFT, false), $U(), is_odd$N(x));
  return bitcast<$F>(size | sign$N(x));
}
fn total$N(a: $F, b: $F) -> $F {
  // Many tiny terms may make a total that matters, so they are not left to be flushed.
  if ((max(size$N(a), size$N(b)) >> ${P}u) > $U($P + 3)) { return a + b; }
  let sum = lifted$N(a) + lifted$N(b);
  let y = parts$N(sum);
  let size = select(rounded$N(y.digits << 1u, y.exponent - $LIFT, false), $U(), is_odd$N(sum));
  return bitcast<$F>(size | sign$N(sum));
}
""")
_FLOATS = FLOAT32, FLOAT64
FMOD_PASSES = {t.bits: (2 * t.bias + t.fraction) // (t.bits - t.fraction - 1) + 2 for t in _FLOATS}


def _for_floats(type: Type) -> str:
    bits, fraction, bias = type.bits, type.fraction, type.bias
    suffix = "u" if bits == 32 else "lu"
    infinity = 2 * bias + 1 << fraction
    patterns = {"SIGN": 1 << bits - 1, "INFINITY": infinity, "NAN": infinity | 1 << fraction - 1}
    return _EACH.substitute(
        {name: f"{value:#x}{suffix}" for name, value in patterns.items()},
        **{kind: f"{kind.lower()}{bits}" for kind in "FUI"},
        N=bits,
        P=fraction,
        BIAS=bias,
        SPARE=bits - fraction - 1,
        LIFT=bias + fraction - 1,
        TWICE=float(2 << fraction),
    )


_ITEM = re.compile(r"^((?:fn|struct) (\w+).*?)(?=^fn|^struct|\Z)", re.MULTILINE | re.DOTALL)
_ITEMS = {name: text for text, name in _ITEM.findall(_COMMON + "".join(map(_for_floats, _FLOATS)))}


def used_by(text: str) -> str:
    """Only those that some source needs, as a device may lack the types of others."""
    found, unread = dict[str, str](), [text]
    while unread:
        for name in sorted({*re.findall(r"\w+", unread.pop())} & _ITEMS.keys() - found.keys()):
            found[name] = _ITEMS[name]
            unread.append(found[name])
    return "".join(found.values())
