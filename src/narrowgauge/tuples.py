"""Arguments and results are trees of tuples, some of them named."""

from collections import namedtuple
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import FunctionType
from typing import Any

_STOCK = vars(namedtuple("Stock", ()))


@lru_cache(256)
def own_class(kind: type) -> type:
    """A class of tuples, or just `tuple` if it has no method or property of its own."""
    members = (item for base in kind.__mro__ for item in vars(base).items())
    is_own = any(
        isinstance(x, FunctionType | property) and name not in _STOCK for name, x in members
    )
    return kind if is_own else tuple


def stored(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """The items, whatever the class makes of `len` and `iter`."""
    return tuple.__getitem__(items, slice(None))


def each(change: Callable[[Any], Any], items: tuple[Any, ...] | list[Any]) -> Any:
    """A tuple or a list of the same class, with each item changed."""
    return getattr(items, "_make", type(items))(map(change, items))


def with_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple):
        return each(lambda item: with_leaves(change, item), value)
    return change(value)


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each with its name, such as `x[0][1]`."""
    if not isinstance(value, tuple):
        yield name, value
        return
    for at, item in enumerate(value):
        yield from leaves(item, f"{name}[{at}]")
