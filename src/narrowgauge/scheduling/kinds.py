"""Guesses the kinds of a Python function's arguments from the way that it uses them."""

import ast
import inspect
from collections.abc import Callable
from types import FunctionType

from ..errors import CompileError, ScheduleError
from ..frontend import Definition, PythonLoops
from ..frontend.source import Source
from ..ir.signature import MAX_RANK, ArrayKind, Kind
from ..ir.types import FLOAT32, INT64, integer
from ..runtime.arguments import Leaves

_ARRAY_ATTRIBUTES = {"shape", "size", "ndim", "dtype", "itemsize", "flat", "T", "copy", "fill"}
_ARRAY_ATTRIBUTES |= {"sum", "prod", "min", "max", "argmin", "argmax", "mean", "any", "all", "dot"}
_SEQUENCE_FUNCTIONS = {"len", "enumerate", "zip", "reversed", "sum", "any", "all"}
_DEEPEST_CALL = 8


def guess_kinds(definition: Definition, word: int) -> dict[str, Kind]:
    """Arrays hold floats unless the source needs integers of them. Numbers are integers."""
    if definition.declared is not None:
        return definition.declared
    assert isinstance(definition, PythonLoops)
    try:
        kinds = _as_integers(definition)
        definition.translate(kinds, word, False)
    except (CompileError, TypeError) as error:
        raise ScheduleError(
            f"the source of `{definition.name}` does not show what its arguments are; give "
            f"`schedule` example arguments, with `ng.spec` for arrays. A guess led to:\n{error}"
        ) from None
    for name, kind in kinds.items():
        if isinstance(kind, ArrayKind):
            try:
                definition.translate(kinds | {name: kind._replace(dtype=FLOAT32)}, word, False)
            except CompileError:
                continue
            kinds[name] = kind._replace(dtype=FLOAT32)
    return kinds


def _as_integers(definition: PythonLoops) -> dict[str, Kind]:
    ranks, kinds = _ranks(definition.function), dict[str, Kind]()
    for name, parameter in definition.signature.parameters.items():
        if ranks.get(name):
            kinds[name] = ArrayKind(integer(32), min(ranks[name], MAX_RANK), "contiguous")
        elif parameter.default is not inspect.Parameter.empty:
            kinds[name] = Leaves().add(name, parameter.default)
        else:
            kinds[name] = INT64
    return kinds


def _ranks(function: FunctionType, depth: int = 0) -> dict[str, int]:
    """The fewest axes that each variable can have."""
    source, ranks = Source(function), dict[str, int]()

    def rank(node: ast.AST) -> int:
        return ranks.get(node.id, 0) if isinstance(node, ast.Name) else 0

    def needs(node: ast.AST, axes: int) -> None:
        match node:
            case ast.Name(name) if axes > ranks.get(name, 0):
                ranks[name] = axes
            case ast.Attribute(array, "T"):
                needs(array, axes)
            case ast.Subscript(ast.Attribute(array, "shape"), ast.Constant(int(at))):
                needs(array, at + 1)
            case ast.Subscript(
                ast.Attribute(array, "shape"), ast.UnaryOp(_, ast.Constant(int(at)))
            ):
                needs(array, at)
            case ast.Subscript(array, key):
                keys = key.elts if isinstance(key, ast.Tuple) else [key]
                slices = sum(isinstance(part, ast.Slice) for part in keys)
                needs(array, len(keys) + max(axes - slices, 0))

    def call(node: ast.Call, name: str) -> None:
        try:
            callee: Callable[..., object] = source.lookup(name)[0]
        except KeyError:
            return
        callee = getattr(callee, "python_function", callee)
        if isinstance(callee, FunctionType) and depth < _DEEPEST_CALL and callee is not function:
            theirs = _ranks(callee, depth + 1)
            given = dict(zip(inspect.signature(callee).parameters, node.args, strict=False))
            for parameter, arg in (given | {k.arg or "": k.value for k in node.keywords}).items():
                needs(arg, theirs.get(parameter, 0))
        elif name in _SEQUENCE_FUNCTIONS:
            for arg in node.args if name == "zip" else node.args[:1]:
                needs(arg, 1)

    def assign(target: ast.expr, value: ast.expr) -> None:
        match target, value:
            case ast.Tuple(names), ast.Attribute(array, "shape"):
                needs(array, len(names))
            case ast.Tuple(names), ast.Tuple(values):
                for pair in zip(names, values, strict=False):
                    assign(*pair)
            case ast.Name(), _:
                needs(value, rank(target))

    def iterate(target: ast.expr, items: ast.expr) -> None:
        match target, items:
            case ast.Tuple([_, item]), ast.Call(ast.Name("enumerate"), [inner, *_]):
                iterate(item, inner)
            case ast.Tuple(names), ast.Call(ast.Name("zip"), several):
                for pair in zip(names, several, strict=False):
                    iterate(*pair)
            case ast.Tuple(names), ast.Call(ast.Attribute(_, "ndindex"), [shape]):
                assign(target, shape)
            case _:
                needs(items, 1 + max(rank(target), isinstance(target, ast.Tuple)))

    for _ in range(3):  # what is learnt of a row is then passed on to its array
        for node in ast.walk(source.tree):
            match node:
                case ast.Subscript():
                    needs(node, 0)
                case ast.Attribute(array, attribute) if attribute in _ARRAY_ATTRIBUTES:
                    needs(array, 1 + (attribute == "T"))
                case ast.Assign([target], value):
                    assign(target, value)
                case ast.For(target, items) | ast.comprehension(target, items):
                    iterate(target, items)
                case ast.Call(ast.Name(name)):
                    call(node, name)
    return ranks
