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


def logaddexp(a: Any, b: Any) -> Any:
    return a + math.log(2) if a == b else np.maximum(a, b) + math.log1p(math.exp(-abs(a - b)))


def fill(target: Any, value: Any) -> None:
    for i in range(target.shape[0]):
        target[i] = value


def copy_into(target: Any, source: Any) -> None:
    for i in range(target.shape[0]):
        if source.ndim < target.ndim:
            copy_into(target[i], source)
        elif source.ndim > 1:
            copy_into(target[i], source[i])
        else:
            target[i] = source[i]


def copy(source: Any) -> Any:
    result = np.empty_like(source)
    if source.ndim:
        copy_into(result, source)
    else:
        result[()] = source[()]
    return result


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


def dot(a: Any, b: Any) -> Any:
    if len(a) != len(b):
        raise ValueError("dot() needs vectors of one length")
    result = 0
    for i in range(len(a)):
        result += a[i] * b[i]
    return result
