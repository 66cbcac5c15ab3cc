"""Runs a kernel's own Python, line by line, with the meaning that it has when compiled.

`rewrite` sends each operation in the source to an `Interpreter`. Nothing here uses the IR or the
passes, so the tests can hold the compiler against it.
"""

import inspect
from functools import cache, partial
from types import FunctionType
from typing import Any

import numpy as np

from ..ir.signature import ArrayKind
from ..runtime.arguments import Leaves, as_array, check_writeable, count_write
from ..runtime.devices import Where
from ..tuples import leaves, with_leaves
from .arrays import Array
from .devices import Copies
from .failures import locate
from .words import Words

_for_word = cache(Words)


def interpret(
    function: FunctionType, call: inspect.BoundArguments, where: Where | None, word: int
) -> Any:
    """Stands in for a launch, on a target whose integers have `word` bits."""
    call.apply_defaults()
    given = [leaf for name, value in call.arguments.items() for leaf in leaves(value, name)]
    found = [(name, x, array) for name, x in given if (array := _memory_of(x)) is not None]
    interpreter, copies = _for_word(word), Copies([array for *_, array in found], where)
    inward, outward = {}, {}
    for (name, value, _), array in zip(found, copies.arrays, strict=True):
        inward[id(value)], outward[id(array)] = Array(array, interpreter, name), value
        inward[id(value)].before_writing = cache(partial(_admit_write, name, array, value))
    seen = partial(with_leaves, lambda x: inward.get(id(x), x))
    try:
        keywords = {name: seen(value) for name, value in call.kwargs.items()}
        result = interpreter.run(function, *seen(call.args), **keywords)
    except Exception as error:
        locate(error)
        raise
    copies.write_back()
    return with_leaves(
        lambda x: outward[id(x)] if id(x) in outward else copies.handed_out(x), result
    )


def _memory_of(value: Any) -> np.ndarray | None:
    if type(value) is np.ndarray:
        return value
    return as_array(value) if isinstance(Leaves().add("", value), ArrayKind) else None


def _admit_write(name: str, array: np.ndarray, argument: Any) -> None:
    check_writeable(name, array)
    count_write(argument)
