"""Arguments and results are trees of tuples, some of them named."""

from collections.abc import Callable, Iterator
from typing import Any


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
