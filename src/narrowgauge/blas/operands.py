"""Checks users' arguments, and describes their arrays by address, extent and stride."""

import ctypes
import numbers
from typing import Any

import numpy as np

from ..errors import TargetError
from ..runtime.arguments import as_array, count_write
from ..runtime.spans import array_at
from .library import Matrix, Vector

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_OVERLAP_EFFORT = 1000  # steps of NumPy's exact test, after which it assumes an overlap
_word_at = ctypes.c_size_t.from_address


def array(name: str, value: Any, ndim: int, like: np.ndarray | None = None) -> np.ndarray:
    """An ndarray on the argument's memory, with so many axes and the dtype of `like`."""
    if type(value) is not np.ndarray:
        try:
            value = as_array(value)
        except (TypeError, TargetError) as error:
            raise type(error)(f"argument `{name}`: {error}") from None
    if value.dtype not in _FLOATS:
        raise TypeError(f"`{name}` has dtype {value.dtype}; ng.blas takes float32 or float64")
    if like is not None and value.dtype != like.dtype:
        raise TypeError(
            f"`{name}` is {value.dtype} but the first array is {like.dtype}; convert one of them"
        )
    if value.ndim != ndim:
        wanted = "a vector" if ndim == 1 else "a matrix"
        raise ValueError(f"`{name}` must be {wanted}, but has shape {value.shape}")
    return value


def output(name: str, value: Any, ndim: int, like: np.ndarray | None = None) -> np.ndarray:
    """The same, for an argument that is written."""
    out = array(name, value, ndim, like)
    flags = out.flags
    if not flags.writeable:
        raise ValueError(f"`{name}` is read-only")
    if not flags.forc and _overlaps_itself(out):
        raise ValueError(f"`{name}` is written, but its elements overlap: strides {out.strides}")
    count_write(value)
    return out


def _overlaps_itself(out: np.ndarray) -> bool:
    """If two rows overlap, so do the first and the one as far from it."""
    return np.shares_memory(out[:1], out[1:]) or (out.ndim > 1 and _overlaps_itself(out[0]))


def overlap(first: np.ndarray, second: np.ndarray) -> bool:
    return np.may_share_memory(first, second, _OVERLAP_EFFORT)  # type: ignore[arg-type]


def real(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, numbers.Real):
        raise TypeError(f"`{name}` must be a real number, not {type(value).__name__}")
    return float(number)


def address_of(x: np.ndarray) -> int:
    """`x.ctypes.data`, five times sooner. NumPy's ABI has it right after the object's header."""
    return _word_at(id(x) + object.__basicsize__).value


def vector(x: np.ndarray) -> Vector:
    return Vector(address_of(x), len(x), x.strides[0])


def matrix(x: np.ndarray) -> Matrix:
    """A vector counts as a column."""
    if x.ndim == 1:
        return Matrix(address_of(x), len(x), 1, x.strides[0], 0)
    return Matrix(address_of(x), *x.shape, *x.strides)


def viewed(matrix: Matrix, dtype: np.dtype) -> np.ndarray:
    shape, strides = (matrix.rows, matrix.columns), (matrix.down, matrix.across)
    return array_at(matrix.address, shape, dtype, strides)
