"""Arrays whose integer elements are Python's integers."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from ..tuples import each

MACHINE_NUMBERS = (np.integer, np.bool_)  # which a kernel sees as Python's


class Meaning(Protocol):
    def binary(self, name: str, x: Any, y: Any, text: str) -> Any: ...
    def unary(self, name: str, x: Any, text: str) -> Any: ...
    def converted(self, value: Any, dtype: np.dtype, what: str = "") -> Any: ...


def exact(value: Any, meaning: Meaning, name: str = "") -> Any:
    """A value from outside, as a kernel sees it."""
    if isinstance(value, MACHINE_NUMBERS):
        return value.item()
    if isinstance(value, np.ndarray):
        return Array(value, meaning, name)
    if isinstance(value, tuple):
        return each(lambda item: exact(item, meaning, name), value)
    return value


def plain(value: Any) -> Any:
    """The reverse."""
    if isinstance(value, tuple | list):
        return each(plain, value)
    return value.kept().array if isinstance(value, Array) else value


def checked(at: Any, extent: int, where: str) -> Any:
    if not isinstance(at, slice) and not -extent <= (at := at.__index__()) < extent:
        raise IndexError(f"index {at} is out of bounds for {where} with size {extent}")
    return at


class Items:
    """A tuple that is being subscripted."""

    def __init__(self, items: tuple[Any, ...], name: str) -> None:
        self.items, self.name = items, name

    def __getitem__(self, key: Any) -> Any:
        return self.items[checked(key, len(self.items), f"`{self.name}`")]


def _forward(name: str) -> Any:
    return lambda self, other: self.meaning.binary(name, self, other, self.name)


def _both(name: str) -> tuple[Any, Any]:
    return _forward(name), lambda self, other: self.meaning.binary(name, other, self, self.name)


class Array:
    """It prints as the `array` does. Errors call it `name`.

    Integers that have just been computed are objects, until they are `kept` in the dtype `home`.
    """

    __array_priority__ = 1  # NumPy's numbers leave operators to this class

    def __init__(self, array: np.ndarray, meaning: Meaning, name: str) -> None:
        self.array, self.meaning, self.name, self.shape = array, meaning, name, array.shape
        self.home = np.dtype(np.int64) if array.dtype == object else array.dtype
        self.before_writing: Callable[[], None] | None = None
        self._element = array.item if array.dtype.kind in "biu" else array.__getitem__
        self._others: dict[str, Array] = {}

    def __repr__(self) -> str:
        return repr(self.array)

    def __str__(self) -> str:
        return str(self.array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(plain(self), dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "flat":
            return tuple(map(self.part, self.array.flat))
        found = getattr(self.array, name)
        if name not in ("flatten", "reshape", "transpose") and callable(found):
            return functools.partial(getattr(np, name), self)  # so that it means what that does
        if callable(found):
            return lambda *args: self.part(found(*args))
        return self.home if name == "dtype" else self.part(found)

    def __len__(self) -> int:
        return len(self.array)

    def __bool__(self) -> bool:
        return bool(self.array)

    def __iter__(self) -> Iterator[Any]:
        return map(self.part, self.array)

    def __getitem__(self, key: Any) -> Any:
        if self._is_element(key):
            return self._element(key)
        return self.part(self.array[self._key(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.before_writing:
            self.before_writing()
        if self._is_element(key):
            self.array[key] = self._stored(value)
        else:
            part = self.array[(key := (*self._key(key), ...))]
            self._put(part, value)
            if any(isinstance(at, np.ndarray) for at in key):  # then that was a copy
                self.array[key] = part

    __add__, __radd__ = _both("Add")
    __sub__, __rsub__ = _both("Sub")
    __mul__, __rmul__ = _both("Mult")
    __truediv__, __rtruediv__ = _both("Div")
    __floordiv__, __rfloordiv__ = _both("FloorDiv")
    __mod__, __rmod__ = _both("Mod")
    __pow__, __rpow__ = _both("Pow")
    __matmul__, __rmatmul__ = _both("MatMult")
    __lt__, __le__, __eq__ = map(_forward, ("Lt", "LtE", "Eq"))
    __gt__, __ge__, __ne__ = map(_forward, ("Gt", "GtE", "NotEq"))

    def __neg__(self) -> Any:
        return self.meaning.unary("USub", self, self.name)

    def fill(self, value: Any) -> None:
        self[...] = value

    def part(self, value: Any, name: str | None = None) -> Any:
        """An element or a view of this array."""
        if isinstance(value := exact(value, self.meaning, name or self.name), Array):
            value.before_writing = self.before_writing
            value.home = self.home if value.array.dtype == object else value.home
        return value

    def called(self, name: str) -> "Array":
        if name not in self._others:
            self._others[name] = self.part(self.array, name)
        return self._others[name]

    def kept(self, dtype: Any = None) -> "Array":
        """In its home, or else copied to a `dtype`."""
        if dtype is None and self.array.dtype != object:
            return self
        result = Array(np.empty(self.shape, dtype or self.home), self.meaning, self.name)
        result[...] = self
        return result

    def _stored(self, value: Any) -> Any:
        return self.meaning.converted(value, self.home, f", the dtype of `{self.name}`")

    def _is_element(self, key: Any) -> bool:
        """A short cut for the commonest subscripts."""
        shape = self.shape
        if type(key) is not tuple:
            return isinstance(key, int) and len(shape) == 1 and 0 <= key < shape[0]
        if not len(key) == len(shape) == 2:
            return False
        i, j = key
        return isinstance(i, int) and isinstance(j, int) and 0 <= i < shape[0] and 0 <= j < shape[1]

    def _key(self, key: Any) -> tuple[Any, ...]:
        """NumPy's subscripts, checked to be in bounds."""
        keys = [*plain(key)] if isinstance(key, tuple) else [plain(key)]
        if (spare := len(self.shape) - sum(map(_axes_of, keys))) < 0:
            raise IndexError(f"`{self.name}` has {self.ndim} axes, but {len(keys)} subscripts")
        at = next((at for at, part in enumerate(keys) if part is ...), len(keys))
        keys[at : at + 1] = [slice(None)] * spare
        axis = 0
        for at, part in enumerate(keys):
            where = f"axis {axis} of `{self.name}`"
            if isinstance(part, np.ndarray):
                for index in part.ravel().tolist() if part.dtype != bool else ():
                    checked(index, self.shape[axis], where)
            elif part is not None:
                keys[at] = checked(part, self.shape[axis], where)
            axis += _axes_of(part)
        return tuple(keys)

    def _put(self, view: np.ndarray, value: Any) -> None:
        where = f"an axis of `{self.name}` with size"
        if isinstance(value, Array):
            for ours, theirs in zip(view.shape[::-1], value.shape[::-1], strict=False):
                if theirs not in (1, ours):
                    raise ValueError(f"cannot copy {theirs} elements into {where} {ours}")
            source = np.broadcast_to(value.array, view.shape)
            if not np.can_cast(source.dtype, view.dtype):
                stored = [self._stored(value.part(item)) for item in source.flat]
                source = np.array(stored, view.dtype).reshape(view.shape)
            view[...] = source
        elif isinstance(value, tuple | list):
            if len(value) != len(view):
                raise ValueError(f"cannot put {len(value)} items in {where} {len(view)}")
            for row, item in enumerate(value):
                self._put(view[row, ...], item)
        elif view.size:
            view[...] = self._stored(value)


def _axes_of(subscript: Any) -> int:
    if isinstance(subscript, np.ndarray) and subscript.dtype == bool:
        return subscript.ndim
    return int(subscript is not None and subscript is not ...)
