"""Variables, placeholders and stages: what a graph is made of."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from ..ir.signature import MAX_RANK
from ..ir.types import FLOAT32, INT, Type
from .dtypes import declared
from .nodes import (
    Constant,
    Convert,
    Element,
    Expr,
    ReduceAxis,
    Requirement,
    Shaped,
    Var,
    Variable,
    lift,
)
from .origin import Origin, caller, reject

Extent = Any  # a Python integer if it is static, and otherwise an `Expr`
_serial = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Shaped):
    """A placeholder, or a stage: `body` at each of `axes`."""

    name: str
    shape: tuple[Extent, ...]
    type: Type
    origin: Origin
    axes: tuple[Variable, ...] = ()
    body: Expr | None = None
    requirements: tuple[Requirement, ...] = ()
    serial: int = field(default_factory=_serial.__next__)  # a stage reads only earlier tensors

    @property
    def dtype(self) -> str:
        return str(self.type.storage)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"

    def __getitem__(self, key: Any) -> Any:
        subscripts = tuple(map(_subscript, key if isinstance(key, tuple | list) else [key]))
        if len(subscripts) > self.ndim:
            reject(f"`{self.name}` has {self.ndim} axes, but {len(subscripts)} subscripts")
        if len(subscripts) < self.ndim:
            return _Row(self, subscripts)
        return Element(self.type, subscripts, self)

    def __call__(self, *subscripts: Any) -> Expr:
        return lift(self[subscripts])

    def __iter__(self) -> NoReturn:
        reject(f"cannot loop over `{self.name}` in Python; reduce along a `te.reduce_axis`")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        reject(f"`{self.name}` cannot be changed; make a new tensor with `te.compute`")

    def as_number(self) -> Expr:
        return self()

    def spread(self, name: str, function: Callable[..., Expr], operands: Sequence[Any]) -> Any:
        others = [lift(x) for x in operands if not isinstance(x, Tensor)]
        if any(x.indices for x in others):  # this is inside a `compute`
            return function(*map(lift, operands))
        shape, requirements = broadcast([x for x in operands if isinstance(x, Tensor)])

        def element(*i: Expr) -> Expr:
            each = (x[stretched(x.shape, i)] if isinstance(x, Tensor) else x for x in operands)
            return function(*map(lift, each))

        return stage(shape, element, name, requirements)


@dataclass(frozen=True, eq=False, repr=False)
class _Row(Shaped):
    """`a[i]`, on the way to `a[i][j]`."""

    tensor: Tensor
    subscripts: tuple[Expr, ...]

    def __repr__(self) -> str:
        return f"{self.tensor.name}{list(self.subscripts)}"

    def __getitem__(self, key: Any) -> Any:
        return self.tensor[self.subscripts + (key if isinstance(key, tuple) else (key,))]

    def as_number(self) -> NoReturn:
        tensor, count = self.tensor, len(self.subscripts)
        reject(f"`{tensor.name}` has {tensor.ndim} axes, but {count} subscripts; give one for each")

    __iter__ = as_number

    def spread(self, name: str, function: Callable[..., Expr], operands: Sequence[Any]) -> Any:
        self.as_number()


def _subscript(key: Any) -> Expr:
    if key is None or key is Ellipsis or isinstance(key, slice):
        reject("a subscript is one integer for each axis; write a slice with `te.compute`")
    return integer(key, "a subscript")


def integer(value: Any, what: str) -> Expr:
    if not (e := lift(value)).type.is_int:
        reject(f"{what} must be an integer, but `{e}` is {e.dtype}; use `//` or `.astype`")
    return e


def as_extent(value: Any) -> Extent:
    """An extent is an index value, whatever dtypes it was written with."""
    e = integer(value, "an extent")
    if e.reads or e.indices:
        reject(f"the extent `{e}` is not known at launch; make it of integers and `te.var`s")
    if isinstance(e, Constant):
        if e.value < 0:
            raise ValueError(f"a tensor cannot have the negative extent {e.value}")
        return e.value
    return e if e.type == INT else Convert(INT, (e,), None)


def as_shape(shape: Any) -> tuple[Extent, ...]:
    extents = tuple(map(as_extent, shape if isinstance(shape, Sequence | np.ndarray) else [shape]))
    if len(extents) > MAX_RANK:
        reject(f"a tensor has at most {MAX_RANK} axes")
    return extents


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name:
        reject(f"a name must be a string with something in it, not {name!r}")
    return name


def var(name: str = "n", dtype: Any = "int64") -> Var:
    """A number that comes from an argument's shape, or is an argument itself."""
    holds = declared(dtype)
    return Var(holds.value, (), checked_name(name), holds, False, caller())


def size_var(name: str = "n", dtype: Any = "int64") -> Var:
    """An integer `var` that cannot be negative."""
    if not (holds := declared(dtype)).is_int:
        reject(f"a size needs an integer dtype, not {holds}")
    return Var(INT, (), checked_name(name), holds, True, caller())


def reduce_axis(dom: Sequence[Any], name: str = "k") -> ReduceAxis:
    """An index for a reduction to run over `range(*dom)`. Its ends may be any expressions."""
    if not isinstance(dom, Sequence) or len(dom) != 2:
        reject("an axis is given by its two ends, as in `te.reduce_axis((0, n))`")
    start, stop = (integer(end, "the end of an axis") for end in dom)
    return ReduceAxis(INT, (), checked_name(name), start, stop)


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """An array that the kernel is given to read. It is `float32` by default."""
    return Tensor(
        checked_name(name), as_shape(shape), FLOAT32 if dtype is None else declared(dtype), caller()
    )


def compute(shape: Any, fcompute: Callable[..., Any], name: str = "compute") -> Any:
    """The tensor whose element at each index is `fcompute(*index)`, or a tuple of such tensors."""
    return stage(shape, fcompute, name)


def stage(
    shape: Any, function: Callable[..., Any], name: str, requirements: Iterable[Requirement] = ()
) -> Any:
    """`compute`, with conditions on shapes for each launch to check."""
    shape, origin, name = as_shape(shape), caller(), checked_name(name)
    axes = tuple(Variable(INT, (), index) for index in _index_names(function, len(shape)))
    pending = tuple(requirements)

    def tensor(name: str, value: Any) -> Tensor:
        body = lift(value)
        for stray in sorted({*body.indices} - {*axes}, key=str):
            if isinstance(stray, ReduceAxis):
                reject(f"`{stray}` is used outside a reduction; add `te.sum(..., axis={stray})`")
            reject(f"`{stray}` is an index of another stage; make this one before it, not inside")
        return Tensor(name, shape, body.type, origin, axes, body, pending)

    value = function(*axes)
    if isinstance(value, tuple | list):
        return tuple(tensor(f"{name}_v{at}", item) for at, item in enumerate(value))
    return tensor(name, value)


def _index_names(function: Callable[..., Any], ndim: int) -> list[str]:
    if not callable(function) or isinstance(function, Tensor):
        reject("a stage is given by a function of its indices, such as `lambda i: a[i] + 1`")
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*range(ndim))
    except TypeError:
        reject(f"the shape has {ndim} axes, but the function takes {signature}; give an index each")
    names = []
    for name, taken in bound.arguments.items():
        names += [f"{name}{at}" for at in taken] if isinstance(taken, tuple) else [name]
    return names


def require(condition: Any, *message: Any) -> list[Requirement]:
    """Raises `ValueError` now if the condition is static, and otherwise leaves it to the launch."""
    if isinstance(condition, Expr):
        return [Requirement(condition, message)]
    if not condition:
        parts = (f"`{part.name}`" if isinstance(part, Tensor) else str(part) for part in message)
        raise ValueError("".join(parts))
    return []


def agree(a: Tensor, a_axis: int, b: Tensor, b_axis: int) -> list[Requirement]:
    """Requires two axes to have one extent."""
    ours, theirs = a.shape[a_axis], b.shape[b_axis]
    first = (f"axis {a_axis % a.ndim} of ", a, " has size ", ours)
    second = (f", but axis {b_axis % b.ndim} of ", b, " has size ", theirs)
    return require(ours is theirs or ours == theirs, *first, *second)


def is_one(extent: Extent) -> bool:
    return isinstance(extent, int) and extent == 1


def broadcast(tensors: Sequence[Tensor], skip: int = 0) -> tuple[list[Extent], list[Requirement]]:
    """The shape that tensors broadcast to, but for their last `skip` axes.

    Only a static 1 stretches. Other extents must agree.
    """
    shape, requirements = [], list[Requirement]()
    for axis in range(-max(tensor.ndim for tensor in tensors), -skip):
        sized = [t for t in tensors if t.ndim >= -axis and not is_one(t.shape[axis])]
        for other in sized[1:]:
            requirements += agree(sized[0], axis, other, axis)
        extents = [tensor.shape[axis] for tensor in sized] or [1]
        shape.append(next((e for e in extents if isinstance(e, int)), extents[0]))
    return shape, requirements


def stretched(shape: Sequence[Extent], index: Sequence[Any]) -> list[Any]:
    """The subscripts into `shape` of the element that is broadcast to `index`."""
    pairs = zip(shape, index[len(index) - len(shape) :], strict=True)
    return [0 if is_one(extent) else i for extent, i in pairs]
