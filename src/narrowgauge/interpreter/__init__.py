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
from .arrays import Array, each
from .devices import Copies
from .failures import locate
from .words import Words

_for_word = cache(Words)


def interpret(
    function: FunctionType, call: inspect.BoundArguments, where: Where | None, word: int
) -> Any:
    """Stands in for a launch, on a target whose integers have `word` bits."""
    interpreter, arrays = _for_word(word), list[tuple[str, Any]]()

    def find(name: str, value: Any) -> None:
        if isinstance(value, tuple):
            for at, item in enumerate(value):
                find(f"{name}[{at}]", item)
        elif isinstance(Leaves().add(name, value), ArrayKind):
            arrays.append((name, value))

    call.apply_defaults()
    for name, value in call.arguments.items():
        find(name, value)
    copies = Copies([as_array(value) for _, value in arrays], where)
    inward, outward = {}, {}
    for (name, value), array in zip(arrays, copies.arrays, strict=True):
        inward[id(value)], outward[id(array)] = Array(array, interpreter, name), value
        inward[id(value)].before_writing = cache(partial(_admit_write, name, array, value))

    def given(value: Any) -> Any:
        return each(given, value) if isinstance(value, tuple) else inward.get(id(value), value)

    def returned(value: Any) -> Any:
        if isinstance(value, tuple):
            return each(returned, value)
        return outward[id(value)] if id(value) in outward else copies.handed_out(value)

    try:
        keywords = {name: given(value) for name, value in call.kwargs.items()}
        result = interpreter.run(function, *given(call.args), **keywords)
    except Exception as error:
        locate(error)
        raise
    copies.write_back()
    return returned(result)


def _admit_write(name: str, array: np.ndarray, argument: Any) -> None:
    check_writeable(name, array)
    count_write(argument)
