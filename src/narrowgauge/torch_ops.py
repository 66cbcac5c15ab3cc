"""Registers a kernel as a torch custom operator.

torch must be told what an operator writes to, and what it returns for arguments whose sizes are
symbols. Both are read from the kernel's translation.
"""

import importlib
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .frontend import Translation
from .ir.expr import Expr, evaluate, is_evaluable
from .ir.results import ArrayResult, Result
from .ir.signature import ArrayKind
from .ir.specs import Spec, spec
from .ir.stmt import Alloc, Return
from .ir.types import Type
from .ir.walk import find
from .runtime.variants import written_arguments
from .tuples import leaves, with_leaves

torch = importlib.import_module("torch")  # unseen by type checkers, which take a minute over it
Arguments = dict[str, Any]
_NUMBERS = {bool: "bool", int: "SymInt", float: "float", str: "str"}
_STAND_INS = {torch.SymBool: True, torch.SymInt: 1, torch.SymFloat: 1.0}


class Output(NamedTuple):
    """An array that a `return` gives, or a number, which becomes a tensor with no axes."""

    dtype: Any
    extents: Sequence[Expr]


class Traits(NamedTuple):
    """About a kernel, for arguments of certain dtypes and ranks."""

    translation: Translation
    written: set[str]
    returns: list[list[Output]]


class Operator:
    def __init__(
        self,
        kernel: Callable[..., Any],
        translate: Callable[..., Translation],
        examples: inspect.BoundArguments,
    ) -> None:
        self.kernel, self.translate, self.signature = kernel, translate, examples.signature
        examples.apply_defaults()
        self.examples = _changed(examples.arguments, _as_torch_has)
        self.known: dict[Any, Traits] = {}
        self.declared = self._traits(self.examples)

    def register(self, name: str) -> Any:
        if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"an operator is named as 'library::name', not {name!r}")
        written, outputs = self.declared.written, next(iter(self.declared.returns), [])
        parameters = ", ".join(map(self._declaration, self.signature.parameters.values()))
        results = ", ".join(["Tensor"] * len(outputs))
        schema = f"({parameters}) -> {results if len(outputs) == 1 else f'({results})'}"
        operator = torch.library.custom_op(name, self.run, mutates_args=written, schema=schema)
        operator.register_fake(self.trace)
        return operator

    def run(self, *args: Any) -> Any:
        arguments = self._arguments(args)
        self._checked_traits(arguments)
        call = inspect.BoundArguments(self.signature, _changed(arguments, _detached))
        made: dict[int, Any] = {}
        results = leaves(self.kernel(*call.args, **call.kwargs))
        return _packed([_tensor(x, _device(arguments), made) for _, x in results if x is not None])

    def trace(self, *args: Any) -> Any:
        """What `run` would give, for tensors that have no elements."""
        arguments = self._arguments(args)
        traits = self._checked_traits(arguments)
        values = _inputs(traits.translation, arguments)

        def size(*extents: Expr) -> Any:  # one for each `return`
            if len({*extents}) == 1 and extents[0].free <= {*values} and is_evaluable(extents[0]):
                return evaluate(extents[0], values.__getitem__)
            return torch.library.get_ctx().new_dynamic_size()

        def tensor(*alike: Output) -> Any:
            shape = [*map(size, *(output.extents for output in alike))]
            return torch.empty(shape, dtype=alike[0].dtype, device=_device(arguments))

        return _packed([tensor(*alike) for alike in zip(*traits.returns, strict=True)])

    def _declaration(self, parameter: inspect.Parameter) -> str:
        name, default, example = parameter.name, parameter.default, self.examples[parameter.name]
        kinds = {_schema_type(x) for x in (example if isinstance(example, tuple) else [example])}
        if len(kinds) != 1 or None in kinds or not name.isascii():
            raise TypeError(
                f"torch cannot pass the argument `{name}`. It passes tensors, numbers, strings and "
                "tuples of one of those, under ASCII names; give anything else in a closure"
            )
        kind = f"{kinds.pop()}{f'({name}!)' * (name in self.declared.written)}"
        kind += "[]" * isinstance(example, tuple) + "?" * (example is None or default is None)
        if default is parameter.empty:
            return f"{kind} {name}"
        default = with_leaves(_as_torch_has, default)
        return f"{kind} {name}={list(default) if isinstance(default, tuple) else default!r}"

    def _arguments(self, args: Sequence[Any]) -> Arguments:
        """torch passes all by position, with lists for tuples, and leaves out trailing defaults."""
        arguments = {}
        for at, (name, example) in enumerate(self.examples.items()):
            value = args[at] if at < len(args) else self.signature.parameters[name].default
            is_list = isinstance(value, list)
            arguments[name] = getattr(example, "_make", tuple)(value) if is_list else value
        return arguments

    def _traits(self, arguments: Arguments) -> Traits:
        examples = _changed(arguments, _stand_in)
        traits = self.known.get(key := tuple((type(x), x) for x in examples.values()))
        if not traits or not all(watch.is_current for watch in traits.translation.watches):
            call = inspect.BoundArguments(self.signature, examples)
            translation = self.translate(*call.args, **call.kwargs)
            pairs = zip(translation.names, written_arguments(translation), strict=True)
            written = {name.partition("[")[0] for name, is_written in pairs if is_written}
            if others := written - {*arguments}:
                raise TypeError(f"an operator cannot write to the global `{min(others)}`; pass it")
            traits = self.known[key] = Traits(translation, written, _returns(translation))
        return traits

    def _checked_traits(self, arguments: Arguments) -> Traits:
        traits = self._traits(arguments)
        counts = [[*map(len, known.returns[:1])] for known in (traits, self.declared)]
        if not traits.written <= self.declared.written or counts[0] != counts[1]:
            raise TypeError(
                "with these arguments the kernel writes or returns other things than with the "
                "examples that it was registered with; register another operator for them"
            )
        return traits


def _returns(translation: Translation) -> list[list[Output]]:
    stmts = translation.program.body.stmts
    allocations = {alloc.buffer.name: alloc for alloc in find(stmts, Alloc)}

    def outputs(form: Result, numbers: Iterator[Expr]) -> Iterator[Output]:
        if isinstance(form, Type):
            next(numbers)
            yield Output(getattr(torch, str(form.storage)), ())
        elif isinstance(form, ArrayResult):
            if form.argument is not None:
                raise TypeError(
                    f"the kernel returns all or part of `{form.name}`, and an operator's results "
                    "must be new; return a `.copy()`, or nothing"
                )
            alloc = allocations[form.name]
            own = [next(numbers) for _ in range(len(alloc.shape) + 2 * len(form.along))]
            yield Output(getattr(torch, str(alloc.buffer.dtype)), own[len(alloc.shape) + 1 :: 2])
        elif isinstance(form, list):
            for item in form:
                yield from outputs(item, numbers)
        elif form is not None:
            raise TypeError("an operator cannot return a complex number; return its two parts")

    found = [[*outputs(translation.results[r.number], iter(r.values))] for r in find(stmts, Return)]
    if len({tuple((output.dtype, len(output.extents)) for output in each) for each in found}) > 1:
        raise TypeError("each `return` of an operator must give the same dtypes and ranks")
    return found


def _inputs(translation: Translation, arguments: Arguments) -> dict[Expr, Any]:
    """The extents and integer arguments, which may be symbols."""
    given = (x for x in _flat(arguments) if not isinstance(x, str | None))
    inputs, values = iter(translation.program.inputs), dict[Expr, Any]()
    for kind, value in zip(translation.kinds, (*given, *translation.captured), strict=True):
        first = next(inputs)
        if isinstance(kind, ArrayKind):
            extents_and_strides = [next(inputs) for _ in range(2 * kind.ndim)]
            values |= zip(extents_and_strides, value.shape, strict=False)
        else:
            values[first] = value
    return values


def _schema_type(example: Any) -> str | None:
    is_tensor = example is None or isinstance(example, torch.Tensor | Spec)
    return "Tensor" if is_tensor else _NUMBERS.get(type(example))


def _as_torch_has(example: Any) -> Any:
    """torch passes no NumPy numbers or arrays, though they will do as examples."""
    if isinstance(example, np.ndarray):
        return spec(example.shape, example.dtype)
    return example.item() if isinstance(example, np.generic) else example


def _stand_in(value: Any) -> Any:
    """All that a translation depends on."""
    if isinstance(value, torch.Tensor | Spec):
        return spec((2,) * len(value.shape), str(value.dtype).removeprefix("torch."))
    if type(value) in (bool, int, float):
        return type(value)(1)
    return _STAND_INS.get(type(value), value)


def _detached(value: Any) -> Any:
    """Gradients are torch's business here."""
    return value.detach() if isinstance(value, torch.Tensor) and value.requires_grad else value


def _device(arguments: Arguments) -> Any:
    tensors = [x for x in _flat(arguments) if isinstance(x, torch.Tensor)]
    return next((x.device for x in tensors if x.device.type != "cpu"), torch.device("cpu"))


def _tensor(value: Any, device: Any, made: dict[int, Any]) -> Any:
    """Contiguous, and with memory of its own, as `trace` promises."""
    if isinstance(value, int | float | np.generic):
        value = np.array(value, np.int64 if type(value) is int else None)
    if not isinstance(value, np.ndarray):
        return torch.as_tensor(value, device=device).clone(memory_format=torch.contiguous_format)
    if value.base is not None or id(value) in made:
        value = value.copy()
    made[id(value)] = value
    dtype = getattr(torch, value.dtype.name)  # by way of integers, as torch knows no ml_dtypes
    return torch.from_numpy(value.view(f"i{value.itemsize}")).view(dtype).to(device)


def _packed(tensors: list[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors) or None


def _flat(arguments: Arguments) -> list[Any]:
    return [x for _, x in leaves(tuple(arguments.values()))]


def _changed(arguments: Arguments, change: Callable[[Any], Any]) -> Any:
    return {name: with_leaves(change, value) for name, value in arguments.items()}
