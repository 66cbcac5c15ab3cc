"""The functions of Python, `cmath` and NumPy that take complex numbers."""

import cmath
import math
from functools import partial

import numpy as np

from ...ir.expr import ZERO, call
from .. import complexes, prelude
from ..builder import Builder
from ..numbers import parts
from ..values import Complex, Value
from . import scalars  # noqa: F401 (it has NumPy's functions of real numbers, which these extend)
from .table import HANDLERS, Handler, handles


@handles(complex)
def _complex(b: Builder, real: Value = ZERO, imag: Value = ZERO) -> Value:
    p, q, r, s = parts(b, real, imag)
    is_first, is_second = isinstance(real, Complex), isinstance(imag, Complex)
    return Complex(p - s if is_second else p, r if not is_first else q if imag is ZERO else q + r)


@handles(cmath.phase, np.angle)
def _phase(b: Builder, z: Value) -> Value:
    return call("atan2", *parts(b, z)[::-1])


@handles(cmath.polar)
def _polar(b: Builder, z: Value) -> Value:
    return call("hypot", *parts(b, z)), _phase(b, z)


@handles(cmath.rect)
def _rect(b: Builder, size: Value, angle: Value) -> Value:
    turn = Complex(*(HANDLERS[function](b, angle) for function in (math.cos, math.sin)))
    return complexes.binary(b, "*", size, turn)


def _of_complex(name: str, b: Builder, z: Value) -> Value:
    return b.inline(getattr(prelude, "complex_" + name), Complex(*parts(b, z)))


def _of_either(on_complex: Handler, on_real: Handler, b: Builder, x: Value) -> Value:
    return (on_complex if isinstance(x, Complex) else on_real)(b, x)


def _test(join: str, test: Handler, b: Builder, z: Value) -> Value:
    return complexes.binary(b, join, *(test(b, part) for part in parts(b, z)))


_OF_COMPLEX = {name: partial(_of_complex, name) for name in ("exp", "log", "sqrt", "sin", "cos")}
for _name, _join in (("isnan", "|"), ("isinf", "|"), ("isfinite", "&")):
    _OF_COMPLEX[_name] = partial(_test, _join, HANDLERS[getattr(math, _name)])
for _name, _handler in _OF_COMPLEX.items():
    HANDLERS[getattr(cmath, _name)] = _handler
    HANDLERS[getattr(np, _name)] = partial(_of_either, _handler, HANDLERS[getattr(np, _name)])
HANDLERS |= {np.real: complexes.real, np.imag: complexes.imag, np.conj: complexes.conjugate}
