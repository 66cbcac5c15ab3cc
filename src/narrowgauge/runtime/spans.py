"""The bytes that arrays reach: whether they fit another memory, and what to copy there."""

from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..errors import TargetError
from ..ir.signature import geometry
from ..ir.specs import Spec
from ..target import Target


def array_at(address: int, shape: Any, dtype: Any = np.uint8, strides: Any = None) -> np.ndarray:
    """Memory that something else keeps alive. ctypes would make a class for each size."""
    interface = {"version": 3, "data": (address, False), "typestr": np.dtype(dtype).str}
    layout = {"shape": shape if isinstance(shape, tuple) else (shape,), "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface | layout))


def byte_span(array: np.ndarray) -> tuple[int, int]:
    """The address of its first byte, and of the one after its last."""
    return byte_bounds(array) if array.size else (array.ctypes.data,) * 2


def merged_spans(arrays: Iterable[np.ndarray]) -> list[tuple[int, int]]:
    """In order, with those that overlap made one."""
    spans: list[tuple[int, int]] = []
    for low, high in sorted(map(byte_span, arrays)):
        if spans and low < spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], high)
        else:
            spans.append((low, high))
    return spans


def check_spans(names: Sequence[str], values: Sequence[Any], target: Target) -> None:
    """Refuses an array, or a spec, that cannot exist in a target's address space."""
    for name, array in zip(names, values, strict=True):
        if isinstance(array, np.ndarray | Spec):
            kind, strides = geometry(array)
            steps = sum(abs(s) * (n - 1) for s, n in zip(strides, array.shape, strict=True))
            if (size := steps * kind.unit + kind.dtype.size) >> target.address_bits:
                raise TargetError(
                    f"argument `{name}` spans {size:,} bytes, which is past the "
                    f"{target.address_bits}-bit address space of {target.name!r}"
                )
