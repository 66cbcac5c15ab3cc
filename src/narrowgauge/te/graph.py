"""A graph of stages as a kernel: its arguments, its shapes and its intermediates."""

import inspect
import keyword
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from ..arith.launch import can_guard
from ..arith.poly import slope
from ..frontend import arrays
from ..frontend.builder import Builder
from ..frontend.interface import Interface, Translation
from ..frontend.numbers import convert, integer
from ..frontend.statements import inline
from ..frontend.values import Value, View
from ..ir import expr as ir
from ..ir.signature import ArrayKind, Kind
from ..ir.specs import SizeLike, dim, spec
from ..ir.types import BOOL, INT64, WEAK, Type
from ..kernel import Kernel
from ..lock import compiling
from ..pipeline import Options
from .nodes import Constant, Expr, Var, lift
from .origin import caller
from .tensors import Tensor, checked_name
from .translate import Scope

Argument = Tensor | Var


def kernel(tensors: Sequence[Argument], name: str | None = None, **options: Any) -> Kernel:
    """A `Kernel` that takes an array for each tensor, and a number for each `var`, in the list.

    The stages in the list are its outputs. The options are those of `narrowgauge.kernel`.
    """
    graph, chosen = Graph(tensors, name), Options.of(**options)
    with compiling():  # what is wrong with the graph is said here, and not at the first call
        graph.translate(graph.declared or {}, chosen.target.word, notes=False)
    return Kernel(graph, chosen)


class Graph:
    """A `Definition`."""

    def __init__(self, arguments: Sequence[Argument], name: str | None) -> None:
        self.origin = origin = caller()
        if not isinstance(arguments, list | tuple):
            origin.reject("a kernel is made from a list of its inputs and outputs")
        for item in arguments:
            if not isinstance(item, Argument):
                origin.reject(f"an argument is a tensor or a `te.var`, not `{item!r}`")
            if sum(item is other for other in arguments) > 1:
                origin.reject(f"`{item.name}` is listed twice")
        self.arguments = list(arguments)
        self.arrays = [item for item in arguments if isinstance(item, Tensor)]
        outputs = [tensor for tensor in self.arrays if tensor.body is not None]
        if not outputs:
            origin.reject("there is nothing to compute; list the outputs along with the inputs")
        needed = _with_producers(outputs)
        self.stages = [tensor for tensor in needed if tensor.body is not None]
        self.names = _unique_names([*arguments, *self.stages])
        for tensor in needed:
            if tensor not in self.names:
                origin.reject(f"the placeholder `{tensor.name}` is read, so add it to the list")
        self.name = self.names[outputs[-1]] if name is None else _identifier(checked_name(name))
        self.declared: dict[str, Kind] | None = {self.names[a]: _kind(a) for a in arguments}
        either = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature(
            [inspect.Parameter(self.names[item], either) for item in arguments]
        )

    def __getstate__(self) -> dict[str, Any]:
        """Producers come first, so that pickling does not recurse from stage to stage."""
        return {"stages": self.stages} | vars(self)

    def specs(self) -> list[Any]:
        """The arguments for `export`, with each variable left to the call."""
        free = {var for tensor in self.arrays for e in tensor.shape for var in lift(e).free}
        variables = sorted((v for v in free - {*self.arguments} if isinstance(v, Var)), key=str)
        names = _unique_names([*self.arguments, *variables])

        def size(extent: Expr) -> SizeLike:
            if isinstance(extent, Var):
                return names[extent]
            return extent.value if isinstance(extent, Constant) else None

        def argument(item: Argument) -> Any:
            if isinstance(item, Tensor):
                return spec([size(lift(e)) for e in item.shape], str(item.type.storage))
            return dim(names[item]) if item.type.is_int else 1.0 if item.type.is_float else True

        return [*map(argument, self.arguments)]

    def translate(self, kinds: dict[str, Kind], word: int, notes: bool) -> Translation:
        b = Builder(word, notes)
        b.inline, b.places = partial(inline, b), [self.origin.within(self.name)]
        interface, scope = Interface(b), Scope(b, {}, {})
        given = {}
        for item in self.arguments:
            name = self.names[item]
            _check_kind(item, name, kinds[name])
            given[item] = interface.parameter(name, kinds[name])
        shapes = _Shapes(scope, self.names)
        shapes.bind(given)
        self._check_bound(scope)
        # All is checked and allocated first, so that the stages' loops adjoin and can be fused.
        for tensor in sorted({*self.arrays, *self.stages}, key=lambda tensor: tensor.serial):
            name = self.names[tensor]
            with scope.about(name, tensor.origin.within(name)):
                shapes.require(tensor)
                if tensor in given:
                    view = interface.with_shape(
                        given[tensor], shapes.checked(tensor, given[tensor])
                    )
                else:
                    view = arrays.allocate(b, shapes.of(tensor), tensor.type.storage, False, name)
            scope.views[tensor] = view
        for tensor in self.stages:
            scope.stage(tensor)
        file = self.origin.site.file
        sites = [item.origin.site for item in (*self.names, self)]
        lines = sorted({site.line for site in sites if site.file == file})
        return interface.finish(self.name, file, lines, functional=True)

    def _check_bound(self, scope: Scope) -> None:
        for tensor in (*self.arrays, *self.stages):
            used = [*tensor.shape, tensor.body]
            used += (part for r in tensor.requirements for part in (r.condition, *r.message))
            variables = {var for e in used if isinstance(e, Expr) for var in e.free}
            for var in sorted(variables - {*tensor.axes} - scope.values.keys(), key=str):
                tensor.origin.reject(
                    f"`{self.names[tensor]}` uses `{var}`, which no argument's shape determines; "
                    "add the variable to the kernel's list, and pass its value"
                )


class _Shapes:
    """Binds variables from the arguments, and checks everything else against them."""

    def __init__(self, scope: Scope, names: dict[Argument, str]) -> None:
        self.scope, self.b, self.names = scope, scope.b, names
        self.sources: dict[Expr, str] = {}  # where each variable has its value from

    def bind(self, given: dict[Argument, Value]) -> None:
        axes = []
        for item, value in given.items():
            if isinstance(item, Var):
                self._define(item, value, f"the argument `{self.names[item]}`")
                continue
            for axis, (extent, size) in enumerate(zip(item.shape, value.shape, strict=True)):
                axes.append((lift(extent), size, f"axis {axis} of `{self.names[item]}`"))
        axes.sort(key=lambda axis: not isinstance(axis[0], Var))
        while any(self._solve(*axis) for axis in axes):
            pass

    def _solve(self, extent: Expr, size: ir.Expr, source: str) -> bool:
        """Binds `n` from an extent such as `n` or `2 * n + m`, once `m` is bound."""
        match list(extent.free - self.scope.values.keys()):
            case [Var() as var] if var.type.is_int:
                unknown = ir.Var(var.name, role="launch")
                with self.b.writing():  # its checks are made when the extent itself is
                    value = self.scope.inner({var: unknown}).value(extent)
                step = slope(value, unknown) if ir.is_launch(value) else None
                if step is not None and step.constant:
                    rest = ir.substitute(value, {unknown: ir.ZERO})
                    self._define(var, self.b.may_overflow((size - rest) // step.constant), source)
                    return True
        return False

    def _define(self, var: Var, value: ir.Expr, source: str) -> None:
        b = self.b
        with self.scope.about(var, var.origin.within(b.site.function)):
            value = convert(b, value, var.holds, f", the type of `{var}` (from {source})")
            if var.is_size:
                b.check(value >= 0, ValueError, f"`{var}` is a size, but {source} makes it ", value)
        self.scope.values[var], self.sources[var] = value, source

    def of(self, tensor: Tensor) -> tuple[ir.Expr, ...]:
        return tuple(integer(self.b, self.scope.value(lift(extent))) for extent in tensor.shape)

    def checked(self, tensor: Tensor, array: View) -> tuple[ir.Expr, ...]:
        """The extents of an argument, as declared where guards can compute those."""
        shape = []
        for axis, (extent, size) in enumerate(zip(self.of(tensor), array.shape, strict=True)):
            written = lift(tensor.shape[axis])
            message = [f"axis {axis} of `{self.names[tensor]}` has size ", size, ", but "]
            message += [f"`{written}` is " if written.free else "was declared with ", extent]
            for var in sorted(written.free, key=str):
                value = () if var is written else (f", where `{var}` is ", self.scope.values[var])
                if all(part.type.is_int for part in value[1:]):
                    message += [*value, f" (from {self.sources[var]})"]
            self.b.check(size.eq(extent), ValueError, *message, about=(self.names[tensor], axis))
            shape.append(extent if can_guard(extent) else size)
        return tuple(shape)

    def require(self, tensor: Tensor) -> None:
        def worded(part: Any) -> Any:
            if isinstance(part, Tensor):
                return f"`{self.names.get(part, part.name)}`"
            return integer(self.b, self.scope.value(part)) if isinstance(part, Expr) else part

        for condition, message in tensor.requirements:
            self.b.check(self.scope.value(condition), ValueError, *map(worded, message))


def _with_producers(outputs: Iterable[Tensor]) -> list[Tensor]:
    """Every tensor that the outputs need, each after those that it reads."""
    found, pending = set[Tensor](), list(outputs)
    while pending:
        if (tensor := pending.pop()) not in found:
            found.add(tensor)
            pending += () if tensor.body is None else tensor.body.reads
    return sorted(found, key=lambda tensor: tensor.serial)


def _identifier(name: str) -> str:
    plain = "".join(c if f"_{c}".isidentifier() else "_" for c in name)
    return plain if plain.isidentifier() and not keyword.iskeyword(plain) else "_" + plain


def _unique_names(items: Sequence[Argument]) -> dict[Argument, str]:
    """The first to have a name keeps it. The others become `name_1`, `name_2` and so on."""
    names = {item: _identifier(item.name) for item in items}
    taken, seen = set(names.values()), dict[str, int]()
    for item, name in names.items():
        if name in seen:
            while names[item] in taken:
                seen[name] += 1
                names[item] = f"{name}_{seen[name]}"
            taken.add(names[item])
        seen.setdefault(name, 0)
    return names


def _kind(item: Argument) -> Kind:
    if isinstance(item, Tensor):
        return ArrayKind(item.type.storage, item.ndim, "contiguous")
    return INT64 if item.type.is_int else WEAK if item.type.is_float else BOOL


def _check_kind(item: Argument, name: str, kind: Kind) -> None:
    if isinstance(item, Var):
        if not isinstance(kind, Type) or (kind.is_float and not item.type.is_float):
            raise TypeError(f"argument `{name}` must be one {item.dtype} number")
    elif not isinstance(kind, ArrayKind):
        raise TypeError(f"argument `{name}` must be an array, for `{item}`")
    elif kind.dtype != item.type.storage:
        raise TypeError(f"argument `{name}` is {kind.dtype}, but the tensor is `{item}`")
    elif kind.ndim != item.ndim:
        raise ValueError(f"argument `{name}` has {kind.ndim} axes, but the tensor is `{item}`")
