"""Pickles kernels. Each process compiles for itself, so what travels is source and not code.

A kernel that the receiver can import goes by its name. Any other goes by value, through
cloudpickle, with the text of the files that define its functions.
"""

import ast
import functools
import hashlib
import io
import linecache
import pickle
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np

from .errors import CompileError
from .frontend import Definition
from .frontend.liveness import names
from .frontend.source import Source
from .ir.stmt import Site
from .lock import compiling
from .pipeline import Options
from .target import Target, find_target, targets

Parts = Callable[[Any], tuple[Definition, Options]]  # what a kernel is made from


def reduce(kernel: Any, parts: Parts) -> str | tuple[Any, ...]:
    """`Kernel.__reduce__`."""
    if _imported(kernel) is kernel:
        return kernel.__qualname__
    pickler = _Pickler(file := io.BytesIO(), type(kernel))
    with compiling():  # for its depth of recursion, as tensor expressions form long chains
        pickler.dump(kernel)
        # Kernels may name each other, so each is filled in after all that it refers to is whole.
        for blank in pickler.blanks:
            pickler.dump((blank, *parts(blank)))
    return _load if pickler.has_arrays else _load_once, (file.getvalue(),)


def _load(data: bytes) -> Any:
    unpickler = pickle.Unpickler(file := io.BytesIO(data))
    kernel = unpickler.load()
    while file.tell() < len(data):
        blank, *parts = unpickler.load()
        blank.__init__(*parts)
    return kernel


@functools.lru_cache(maxsize=64)
def _load_once(data: bytes) -> Any:
    """A worker gets the kernel with each task. With no arrays in it, one copy serves them all."""
    return _load(data)


def _imported(item: Any) -> Any:
    """What the receiver would find under the name of a function or a kernel."""
    home = getattr(item, "__module__", None) or "__main__"
    by_value = {"__main__", "__mp_main__", *cloudpickle.list_registry_pickle_by_value()}
    if any(f"{home}.".startswith(f"{name}.") for name in by_value):
        return None
    found = sys.modules.get(home)
    for name in getattr(item, "__qualname__", "?").split("."):
        found = getattr(found, name, None)
    return found


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, kernel_type: type) -> None:
        super().__init__(file)
        self.kernel_type, self.blanks, self.has_arrays = kernel_type, list[Any](), False

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, self.kernel_type) and _imported(item) is not item:
            self.blanks.append(item)
            return object.__new__, (type(item),)
        if isinstance(item, FunctionType):
            return self._function(item)
        if isinstance(item, Target) and item.name in targets() and item == find_target(item.name):
            return find_target, (item.name,)  # the receiver's processor may not be ours
        if isinstance(item, Site):
            return _site, (linecache.getlines(item.file), *item)
        self.has_arrays |= isinstance(item, np.ndarray)
        return super().reducer_override(item)

    def _function(self, function: FunctionType) -> Any:
        owner = _imported(function)
        if getattr(owner, "python_function", None) is function and _imported(owner) is owner:
            return getattr, (owner, "python_function")
        if (by_value := super().reducer_override(function)) is NotImplemented:
            return by_value
        try:
            source = Source(function)
            lines, declaring = source.lines, _in_annotations(source)
        except CompileError:  # the receiver will say so too, if the kernel does call it
            lines, declaring = [], {}
        make, args, state, _, _, fill = by_value
        file = function.__code__.co_filename
        return _function, (file, lines, make, args), (declaring, fill, state), None, None, _fill


def _in_annotations(source: Source) -> dict[str, Any]:
    """The globals that declare types. Bytecode does not name them, so cloudpickle omits them."""
    annotations = filter(None, (getattr(n, "annotation", None) for n in ast.walk(source.tree)))
    scope = source.function.__globals__
    return {name: scope[name] for name in sorted(names(annotations, ast.Load)) if name in scope}


def _function(file: str, lines: list[str], make: Callable[..., Any], args: Any) -> FunctionType:
    function = make(*args)
    function.__code__ = function.__code__.replace(co_filename=_shelved(file, lines))
    return function


def _fill(function: FunctionType, parts: tuple[Any, ...]) -> None:
    declaring, fill, state = parts
    fill(function, state)
    function.__globals__.update(declaring)


def _site(lines: list[str], file: str, *place: Any) -> Site:
    return Site(_shelved(file, lines), *place)


def _shelved(file: str, lines: list[str]) -> str:
    """A name under which this process reads these lines: the file's own, unless that is taken."""
    linecache.checkcache(file)
    if (ours := linecache.getlines(file)) == lines:
        return file
    if ours:
        file += f" [{hashlib.sha256(repr(lines).encode()).hexdigest()[:8]}]"
    linecache.cache[file] = (0, None, lines, file)  # with no date, it is never read again
    return file
