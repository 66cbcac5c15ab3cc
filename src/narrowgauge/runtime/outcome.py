"""Turns what a run leaves behind into a Python value or an exception."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..ir.results import ArrayResult, ComplexResult, Result
from ..ir.stmt import Fault
from ..ir.types import Type
from .arguments import as_array, python_type
from .devices.placed import Placed


def integer(data: bytes, at: int) -> int:
    return int.from_bytes(data[16 * at : 16 * at + 16], "little", signed=True)


def exception(fault: Fault, data: bytes) -> Exception:
    first, *rest = fault.message
    message = first + "".join(f"{integer(data, at)}{piece}" for at, piece in enumerate(rest))
    site = fault.site
    return fault.kind(f"{site.file}:{site.line}: in {site.function}: {message}\n    {site.text}")


def result(
    form: Result,
    data: bytes,
    places: Iterator[int],
    args: Sequence[Any],
    made: dict[str, np.ndarray],
) -> Any:
    if isinstance(form, Type):
        if form.is_float:
            return python_type(form)(*struct.unpack_from("d", data, 16 * next(places)))
        return python_type(form)(integer(data, next(places)))
    if isinstance(form, ComplexResult):
        real, imag = (result(form.part, data, places, args, made) for _ in range(2))
        number = complex(real, imag)
        return number if type(real) is float else np.result_type(real, 1j).type(number)
    if isinstance(form, ArrayResult):
        owner = made[form.name] if form.argument is None else args[form.argument]
        array = as_array(owner)
        if isinstance(array, Placed) and array.host is not None:
            owner = array = array.host
        origin = [integer(data, next(places)) for _ in array.shape]
        axes = [(at, integer(data, next(places)), integer(data, next(places))) for at in form.along]
        if not any(origin) and axes == [(at, 1, n) for at, n in enumerate(array.shape)]:
            return owner
        key: list[Any] = list(origin)
        for at, step, extent in axes:
            stop = origin[at] + step * extent
            key[at] = (
                slice(origin[at], stop if stop >= 0 else None, step) if extent else slice(0, 0)
            )
        return array[(*key, ...)].transpose([sorted(form.along).index(at) for at in form.along])
    return None if form is None else tuple(result(item, data, places, args, made) for item in form)
