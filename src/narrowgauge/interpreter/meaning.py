"""What a rewritten function asks for: names, places, declared types and the functions it calls."""

import functools
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from ..tuples import each
from .arrays import Array, Items, exact, plain
from .debugger import is_library, stopper
from .library import Library
from .operators import OPERATORS
from .rewrite import rewrite, rewritten_from, with_code


class Interpreter(Library):
    def __init__(self) -> None:
        self._codes = weakref.WeakKeyDictionary[FunctionType, tuple[CodeType, CodeType]]()

    def run(self, function: FunctionType, /, *args: Any, **keywords: Any) -> Any:
        named = {name: exact(value, self) for name, value in keywords.items()}
        with np.errstate(all="ignore"):
            result = self._rewritten(function)(*exact(args, self), **named)
            return _returned(plain(self.settled(result)))

    def outer(self, value: Any, text: str) -> Any:
        """A literal, or the value of a name from outside the function."""
        if type(value) is not int:
            if isinstance(value, tuple):
                return each(lambda item: self.outer(item, text), value)
            value = exact(value, self, text)
        return self.constant(value, text) if type(value) is int else value

    def named(self, owner: Any, name: str) -> Any:
        """What is about to be subscripted."""
        if isinstance(owner, Array):
            return owner.called(name)
        return Items(owner, name) if isinstance(owner, tuple) else owner

    def kept(self, value: Any) -> Any:
        """What is about to get a name."""
        if isinstance(value, Array):
            return value.kept()
        return each(self.kept, value) if isinstance(value, tuple) else value

    def binary(self, name: str, x: Any, y: Any, text: str) -> Any:
        # A named tuple may define the operator.
        if (isinstance(x, tuple) or isinstance(y, tuple)) and name in OPERATORS:
            special = OPERATORS[name].__name__.strip("_")
            for method, owner, other in (f"__{special}__", x, y), (f"__r{special}__", y, x):
                if isinstance(owner, tuple) and _is_users(found := getattr(owner, method, None)):
                    return self.callee(found, text)(other)
        return Library.binary(self, name, x, y, text)

    def augmented(self, old: Any, name: str, value: Any, text: str) -> Any:
        """`old += value`, or the like. An array is changed in place."""
        new = self.binary(name, old, value, text)
        if not isinstance(old, Array):
            return self.kept(new)
        old[...] = new
        return old

    def place(self, owner: Any, key: Any) -> tuple[Any, Any, Any]:
        return owner, key, owner[key]

    def update(self, place: tuple[Any, Any, Any], name: str, value: Any, text: str) -> None:
        owner, key, old = place
        owner[key] = self.binary(name, old, value, text)

    def declared(self, value: Any, annotation: Callable[[], Any], name: str) -> Any:
        try:
            dtype = np.dtype(kind) if issubclass(kind := annotation(), np.generic) else None
        except Exception:  # it is abstract, or no type, or has names that exist only for a checker
            return value
        if dtype is None or isinstance(value, Array | tuple) or value is None:
            return value
        return self.converted(value, dtype, f", the type of `{name}`")

    def callee(self, function: Any, text: str) -> Any:
        if function in (range, len, print, locals):  # they need nothing of us, or must see all
            return function
        if function is breakpoint:
            return stopper()
        function = getattr(function, "python_function", function)  # a kernel is its source
        if _is_users(function):
            if isinstance(function, MethodType):
                return MethodType(self.callee(function.__func__, text), function.__self__)
            return self._rewritten(function)
        if isinstance(function, functools.partial):
            return functools.partial(self.callee(function.func, text), *function.args)
        return functools.partial(self.call, function, text)

    def _rewritten(self, function: FunctionType) -> FunctionType:
        if rewritten_from(function.__code__):  # it was defined inside a kernel
            return function
        old, new = self._codes.get(function, (None, None))
        if new is None or old is not function.__code__:
            new = rewrite(function, self)
            self._codes[function] = function.__code__, new
        result, given = with_code(function, new), function.__kwdefaults__ or {}
        result.__defaults__ = self.outer(function.__defaults__, "a default")
        result.__kwdefaults__ = {name: self.outer(value, name) for name, value in given.items()}
        return result


def _is_users(function: Any) -> bool:
    return isinstance(function, FunctionType | MethodType) and not is_library(function.__module__)


def _returned(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return each(_returned, value if isinstance(value, tuple) else tuple(value))
    return bool(value) if isinstance(value, np.bool_) else value
