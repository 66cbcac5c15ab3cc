"""What the class of a named tuple or a list changes about it."""

import inspect
from collections.abc import Iterable
from types import FunctionType

from .builder import Builder
from .values import Record, Value


def member(b: Builder, value: Value, name: str) -> FunctionType | property | None:
    """A method or a property that the class of a named tuple defines, if any."""
    found = (inspect.getattr_static(kind, name, None) for kind in Record.naming(value)[1])
    own = {x if isinstance(x, FunctionType | property) else None for x in found}
    if len(own) > 1:
        b.reject(f"this tuple has another class on another path, and so another `{name}`")
    return None if name in ("_replace", "_asdict") else own.pop()


def check_plain(b: Builder, value: Value, *specials: str) -> None:
    """Refuses to treat a named tuple as any tuple, where its class has said otherwise."""
    for name in specials if isinstance(value, Record) else ():
        if member(b, value, name):
            b.reject(f"this tuple's own `{name}` is not used here; call it, or use the fields")


def is_list(b: Builder, value: Value) -> bool:
    _, classes = Record.naming(value)
    if list in classes and len(classes) > 1:
        b.reject("this is a list on one path and a tuple on another; make both tuples")
    return list in classes


def like(items: Iterable[Value], source: tuple[Value, ...]) -> Value:
    """A list or a tuple, as a slice of `source` would be."""
    _, classes = Record.naming(source)
    return Record.of(items, (), {list if kind is list else tuple for kind in classes})
