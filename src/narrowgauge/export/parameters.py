"""From specs to the exported function's parameters, and to a program that knows what is fixed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from ..arith.interval import inside
from ..errors import TargetError
from ..frontend import Definition, Translation
from ..ir.expr import Const, Expr, Var
from ..ir.signature import ArrayKind, Kind, geometry
from ..ir.specs import Dim, Spec, size_of
from ..ir.stmt import Program
from ..ir.types import INT64, UINT64, Type
from ..runtime.arguments import Leaves
from ..runtime.variants import written_arguments
from ..schedule.prepare.specialise import with_inputs
from ..target import Target

_CONSTANT_BYTES = 1 << 25  # the most in one global array


class Parameter(NamedTuple):
    """A parameter in C, and the program's input that it becomes."""

    name: str
    var: Var
    type: Type  # of an array's elements
    is_array: bool = False
    is_written: bool = False


class Call(NamedTuple):
    """What the specs say of every call."""

    translation: Translation
    program: Program  # its inputs are the parameters, the addresses of `constants`, and 1 thread
    parameters: list[Parameter]
    constants: dict[Var, bytes]  # global arrays
    dims: dict[Var, Dim]  # the integer parameters
    axes: dict[Var, tuple[str, int]]  # the first array and axis that each of those describes


@runtime_checkable
class _Declared(Protocol):
    """A definition that knows its arguments, as a tensor expression does."""

    def specs(self) -> list[Any]: ...


class _Specs(Leaves):
    """Arguments that stand for those of many calls. Arrays become specs, and integers dims."""

    def add(self, name: str, value: Any) -> Kind:
        if isinstance(value, Dim | range):
            self.values.append(size_of(value))
            return INT64
        kind = super().add(name, value)
        if kind == INT64:
            if isinstance(value, np.uint64):
                return UINT64
            self.values[-1] = Dim(typical=self.values[-1])
        if not isinstance(kind, ArrayKind):
            return kind
        if kind.layout == "misaligned":
            raise TypeError(f"argument `{name}` is misaligned, and C has no pointer to it")
        if not isinstance(array := self.values[-1], Spec):
            array = Spec(array.shape, kind.dtype, geometry(array)[1])
        is_free = any(isinstance(size, Dim) for size in (*array.extents, *(array.steps or ())))
        is_contiguous = array.steps is None or (kind.layout == "contiguous" and not is_free)
        self.values[-1] = replace(array, steps=None) if is_contiguous else array
        return kind._replace(layout="contiguous" if is_contiguous else "strided")


def read_specs(
    definition: Definition, target: Target, specs: Sequence[Any], keywords: Mapping[str, Any]
) -> Call:
    leaves, arguments = _Specs(), _arguments(definition, specs, keywords)
    kinds = {name: leaves.add(name, value) for name, value in arguments.items()}
    source = definition.translate(kinds, target.word, False)
    sizes, inputs = _Sizes(leaves.values), iter(source.program.inputs)
    parameters, constants = list[Parameter](), dict[Var, bytes]()
    values = (*leaves.values, *source.captured)
    rows = zip(source.names, source.kinds, values, written_arguments(source), strict=True)
    for name, kind, value, is_written in rows:
        var = next(inputs)
        if isinstance(value, np.ndarray):
            if is_written or value.nbytes > _CONSTANT_BYTES:
                problem = "is written to" if is_written else f"is past {_CONSTANT_BYTES >> 20} MiB"
                raise TypeError(
                    f"the global array `{name}` {problem}, so it cannot be a constant in the "
                    "object; make it an argument"
                )
            assert isinstance(kind, ArrayKind)
            constants[var], packed = value.tobytes(), Spec(value.shape, kind.dtype)
            strides = tuple(stride * kind.dtype.size // kind.unit for stride in packed.strides)
            sizes.describe(name, replace(packed, steps=strides), inputs)
        elif isinstance(value, Spec):
            parameters.append(Parameter(name, var, value.dtype, True, is_written))
            sizes.describe(name, value, inputs)
        elif isinstance(value, Dim):
            own = sizes.variable(var, value)
            parameters.append(Parameter(own.name, own, INT64))
        else:
            assert isinstance(kind, Type)
            parameters.append(Parameter(name, var, kind))
    parameters += (Parameter(var.name, var, INT64) for var in sizes.dims)
    parameters = [*dict.fromkeys(parameters)]  # a dim may be named in several places
    inputs_left = (*(parameter.var for parameter in parameters), *constants, next(inputs))
    program = replace(with_inputs(source.program, sizes.values), inputs=inputs_left)
    return Call(source, program, parameters, constants, sizes.dims, sizes.axes)


def nearest(var: Var, value: int) -> int:
    """The closest to `value` that a variable can be."""
    return min(max(value, var.limits[0]), var.limits[1])


def bounds(var: Var) -> str:
    """In words, those that say more than that it is an int64."""
    ends = zip(("at least", "at most"), var.limits, INT64.limits, strict=True)
    return " and ".join(f"{words} {end}" for words, end, widest in ends if end != widest)


def _arguments(
    definition: Definition, specs: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    if isinstance(definition, _Declared) and not specs and not keywords:
        specs = definition.specs()
    try:
        bound = definition.signature.bind(*specs, **keywords)
    except TypeError as error:
        names = ", ".join(definition.signature.parameters)
        raise TypeError(f"{error}; `{definition.name}` needs a spec for each of: {names}") from None
    bound.apply_defaults()
    return bound.arguments


class _Sizes:
    """Gives each extent, stride and integer argument its constant or its variable."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        self.values: dict[Var, Expr] = {}  # for the inputs of the source
        self.dims: dict[Var, Dim] = {}
        self.axes: dict[Var, tuple[str, int]] = {}
        self._named: dict[str, Var] = {}
        self._declared: dict[str, Dim] = {}  # the names that have been given numbers somewhere
        for leaf in leaves:
            sizes = (*leaf.extents, *(leaf.steps or ())) if isinstance(leaf, Spec) else [leaf]
            for size in sizes:
                if isinstance(size, Dim) and size.name and size != Dim(size.name):
                    if self._declared.setdefault(size.name, size) != size:
                        other = self._declared[size.name]
                        raise ValueError(f"two dims have one name: {other} and {size}")

    def describe(self, name: str, array: Spec, inputs: Iterator[Var]) -> None:
        """Takes an array's extents and strides from the inputs. Row-major strides go unused."""
        for sizes in (array.extents, array.steps or [0] * len(array.extents)):
            for axis, size in enumerate(sizes):
                old = next(inputs)
                if isinstance(size, Dim):
                    self.axes.setdefault(self.variable(old, size), (name, axis))
                elif inside((size, size), INT64.limits):
                    self.values[old] = Const(size)
                else:
                    raise TargetError(f"`{old.name}` is {size}, which is past any address space")

    def variable(self, old: Var, size: Dim) -> Var:
        if size.name:
            size = self._declared.get(size.name, size)
        var = self._named.get(size.name or "") or old.fresh(name=size.name or old.name)
        low = max(n for n in (var.limits[0], old.limits[0], size.min) if n is not None)
        high = min(n for n in (var.limits[1], size.max) if n is not None)
        if size.nearest(low) < low:
            raise ValueError(f"`{var.name}` is an extent, so it cannot be {size.nearest(low)}")
        var.limits = low, high  # nothing has been derived from them yet
        if size.name:
            self._named[size.name] = var
        self.values[old], self.dims[var] = var, size
        return var
