"""Built-in functions that are best written in the kernel language. Calls inline them."""

import math
from typing import Any

import numpy as np


def float_divmod(x: Any, y: Any) -> Any:
    remainder = math.fmod(x, y)
    quotient = (x - remainder) / y
    if remainder == 0:
        remainder = math.copysign(remainder, y)
    elif (y < 0) != (remainder < 0):
        remainder += y
        quotient -= 1
    # The quotient is whole but for rounding.
    whole = np.rint(quotient) if quotient != 0 else math.copysign(quotient, x / y)
    return (whole if y != 0 else x / y), remainder


def integer_power(base: Any, exponent: Any) -> Any:
    result = 1
    while exponent > 0:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent > 0:
            base *= base
    return result


def add_modulo(a: Any, b: Any, modulus: Any) -> Any:
    return a - (modulus - b) if a >= modulus - b else a + b


def multiply_modulo(a: Any, b: Any, modulus: Any) -> Any:
    if modulus <= 1 << 32:
        return a * b % modulus
    result = 0
    while b > 0:
        if b & 1:
            result = add_modulo(result, a, modulus)
        a = add_modulo(a, a, modulus)
        b >>= 1
    return result


def power_modulo(base: Any, exponent: Any, modulus: Any) -> Any:
    if exponent < 0 or modulus <= 0:
        raise ValueError("pow() needs an exponent >= 0 and a modulus > 0")
    result, base = 1 % modulus, base % modulus
    while exponent > 0:
        if exponent & 1:
            result = multiply_modulo(result, base, modulus)
        base = multiply_modulo(base, base, modulus)
        exponent >>= 1
    return result


def gcd(a: Any, b: Any) -> Any:
    a, b = abs(a), abs(b)
    while b != 0:
        a, b = b, a % b
    return a


def lcm(a: Any, b: Any) -> Any:
    return 0 if a == 0 or b == 0 else abs(a) // gcd(a, b) * abs(b)


def isqrt(n: Any) -> Any:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = min(int(math.sqrt(n)), (1 << 32) - 1)  # at most one off
    if root * root > n:
        return root - 1
    return root + 1 if n - root * root > 2 * root else root


def factorial(n: Any) -> Any:
    if n < 0:
        raise ValueError("factorial() is not defined for negative values")
    result = 1
    for k in range(2, n + 1):
        result *= k
    return result


def comb(n: Any, k: Any) -> Any:
    if n < 0 or k < 0:
        raise ValueError("comb() is not defined for negative values")
    result = int(k <= n)
    for j in range(1, min(k, n - k) + 1):
        shared = gcd(result, j)
        result = result // shared * ((n - j + 1) // (j // shared))
    return result


def bit_length(n: Any) -> Any:
    n = abs(n)
    for places in (1, 2, 4, 8, 16, 32):
        n |= n >> places
    return n.bit_count()


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if a == b or math.isinf(a) or math.isinf(b):
        return a == b
    return abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)


def sign(x: Any) -> Any:
    return 1 if x > 0 else -1 if x < 0 else 0 if x == 0 else x


def sinc(x: Any) -> Any:
    return np.sin(math.pi * x) / (math.pi * x) if x != 0 else 1


def logaddexp(a: Any, b: Any) -> Any:
    return a + math.log(2) if a == b else np.maximum(a, b) + math.log1p(math.exp(-abs(a - b)))


def total(items: Any, start: Any = 0) -> Any:
    for item in items:
        start += item
    return start


def product(items: Any, start: Any = 1) -> Any:
    for item in items:
        start *= item
    return start


def any_of(items: Any) -> Any:
    for item in items:
        if item:
            return True
    return False


def all_of(items: Any) -> Any:
    for item in items:
        if not item:
            return False
    return True


def fold(combine: Any, first: Any, items: Any) -> Any:
    for item in items:
        first = combine(first, item)
    return first


def position(items: Any, extreme: Any) -> Any:
    """Where `extreme` first occurs. If any item is NaN, it is NaN."""
    at = 0
    for at, item in enumerate(items):
        if item == extreme or item != item:
            return at
    return at


def running_totals(items: Any, out: Any) -> None:
    total = 0
    for at, item in enumerate(items):
        total += item
        out[at] = total


def bisect(ordered: Any, value: Any, is_right: Any) -> Any:
    """NaN counts as the greatest, as in NumPy's order."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        item = ordered[middle]
        first, second = (value, item) if is_right else (item, value)
        if (first < second or (second != second and first == first)) != is_right:
            low = middle + 1
        else:
            high = middle
    return low


def variance(x: Any, ddof: Any = 0) -> Any:
    gaps = x - np.mean(x)
    return np.sum((gaps * np.conj(gaps)).real) / max(x.size - ddof, 0)


def cross(u: Any, v: Any) -> Any:
    (a, b, c), (x, y, z) = u, v
    return np.array([b * z - c * y, c * x - a * z, a * y - b * x])


def complex_quotient(p: Any, q: Any, r: Any, s: Any) -> Any:
    """(p + qi) / (r + si), by Smith's method, in which nothing is squared and so overflows."""
    if abs(r) < abs(s):
        p, q, r, s = q, -p, s, -r
    ratio = s / r if r != 0 else s
    size = r + s * ratio
    return complex((p + q * ratio) / size, (q - p * ratio) / size)


def whole_power(base: Any, exponent: Any) -> Any:
    result = integer_power(base, abs(exponent))
    return result if exponent >= 0 else 1 / result


def complex_power(base: Any, exponent: Any) -> Any:
    if base == 0:
        return 1 if exponent == 0 else 0 if exponent.real > 0 else math.nan
    return complex_exp(exponent * complex_log(base))


def complex_exp(z: Any) -> Any:
    size = math.exp(z.real)
    return complex(size * math.cos(z.imag), size * math.sin(z.imag) if z.imag != 0 else z.imag)


def complex_log(z: Any) -> Any:
    return complex(math.log(abs(z)), math.atan2(z.imag, z.real))


def complex_sqrt(z: Any) -> Any:
    """The larger part of the root is found first, by a sum that cannot cancel."""
    large = math.sqrt(abs(z.real) / 2 + abs(z / 2)) if not math.isinf(z.imag) else abs(z.imag)
    small = abs(z.imag) / (2 * large) if large != 0 and not math.isinf(z.imag) else large
    real, imag = (large, small) if z.real >= 0 else (small, large)
    return complex(real, math.copysign(imag, z.imag))


def complex_sin(z: Any) -> Any:
    return complex(math.sin(z.real) * math.cosh(z.imag), math.cos(z.real) * math.sinh(z.imag))


def complex_cos(z: Any) -> Any:
    return complex(math.cos(z.real) * math.cosh(z.imag), -math.sin(z.real) * math.sinh(z.imag))
