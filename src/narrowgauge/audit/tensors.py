"""What an audit knows of a tensor: its layout, and perhaps the integers in it."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..arith.interval import Interval
from ..ir.dtypes import dtype_of
from ..ir.specs import Dim, Spec


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    size: int  # of an element, in bytes
    signed: bool
    source: Any = field(default=None, compare=False)  # the array, if it holds integers or booleans
    memory: Hashable = None  # the same for tensors that share theirs

    @cached_property
    def axes(self) -> list[tuple[int, int]]:
        """The stride and extent of each axis that leads anywhere, the longest stride first."""
        pairs = zip(self.strides, self.shape, strict=True)
        return sorted(((s, n) for s, n in pairs if s and n > 1), key=lambda axis: -abs(axis[0]))

    @cached_property
    def reach(self) -> Interval:
        """The lowest and the highest offset of an element."""
        ends = [stride * (extent - 1) for stride, extent in self.axes]
        return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0)

    @cached_property
    def contents(self) -> np.ndarray:
        """Its elements, each once, with the axes in the order of `axes`."""
        once = self.source[(*(slice(None if s else 1) for s in self.strides), ...)]
        array = np.asarray(once if isinstance(once, np.ndarray) else once.cpu())
        order = sorted(range(array.ndim), key=lambda axis: -abs(self.strides[axis]))
        return array.transpose(order).squeeze()

    @cached_property
    def limits(self) -> Interval:
        return int(self.contents.min()), int(self.contents.max())

    @cached_property
    def extremes(self) -> list[int]:
        """The offsets of its greatest and its least integer."""
        strides, array = [stride for stride, _ in self.axes], self.contents
        indices = (np.unravel_index(at, array.shape) for at in (array.argmax(), array.argmin()))
        return [sum(int(i) * s for i, s in zip(index, strides, strict=True)) for index in indices]

    def element(self, offset: int) -> int | None:
        """The integer at this offset, or None if no element lies there."""
        rest, index = offset - self.reach[0], []
        for stride, extent in self.axes:
            steps = min(max(rest // abs(stride), 0), extent - 1)
            rest -= steps * abs(stride)
            index.append(steps if stride > 0 else extent - 1 - steps)
        return None if rest else int(self.contents[tuple(index)])


class StandIn:
    """An `ng.spec` or a NumPy array, with as much of a torch tensor as launches look at."""

    def __init__(self, array: Spec | np.ndarray, language: Any) -> None:
        self.array, self.shape, self.ndim = array, array.shape, len(array.shape)
        if isinstance(array, Spec):
            if any(isinstance(size, Dim) for size in (*array.extents, *(array.steps or ()))):
                raise ValueError("a spec needs fixed sizes to be audited; `audit.limit` tries many")
            self._type, self._strides = array.dtype, array.strides
        else:
            self._type = dtype_of(array.dtype)
            self._strides = tuple(stride // array.itemsize for stride in array.strides)
        self.dtype = getattr(language, str(self._type).replace("bool", "int1"))

    def data_ptr(self) -> int:
        return 0

    def element_size(self) -> int:
        return self._type.size

    def numel(self) -> int:
        return math.prod(self.shape)

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]

    def stride(self, axis: int | None = None) -> Any:
        return self._strides if axis is None else self._strides[axis]


def describe(name: str, tensor: Any) -> Tensor:
    """For a torch tensor or a `StandIn`."""
    while not hasattr(tensor, "untyped_storage") and hasattr(tensor, "base"):
        tensor = tensor.base  # of `triton.reinterpret`, or of a descriptor
    dtype = str(tensor.dtype).removeprefix("torch.")
    source, memory = None, None
    if dtype.startswith(("int", "uint", "bool")) and tensor.numel():
        if isinstance(tensor, StandIn):
            if isinstance(tensor.array, np.ndarray):
                source = owner = tensor.array
                while isinstance(owner.base, np.ndarray):
                    owner = owner.base
                memory = owner.ctypes.data
        elif (storage := tensor.untyped_storage()).device.type != "meta":
            source, memory = tensor, storage.data_ptr()
    layout = tuple(tensor.shape), tuple(tensor.stride()), tensor.element_size()
    return Tensor(name, *layout, dtype.startswith("int"), source, memory)
