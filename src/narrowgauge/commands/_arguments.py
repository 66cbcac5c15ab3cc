"""How the shell names a kernel and its arguments."""

import argparse
import ast
import importlib
import importlib.util
import operator
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ..errors import CompileError, ScheduleError, TargetError
from ..ir.dtypes import COMPLEX_DTYPES, numpy_dtype
from ..ir.specs import Dim, dim, spec
from ..ir.types import DTYPES
from ..kernel import Kernel, kernel
from ..target import targets

_FORMS = """\
one for each of the kernel's parameters, or as name=ARGUMENT. An array is a dtype and a shape:
'int8[2**20, 4096]'. An extent may be free ('float32[:, 3]'), in a half-open range
('float32[1:4097]'), or named ('float32[m, n]', 'float32[n(max=4096, typical=640)]'). Strides follow
in elements: 'float32[m, n].strides[:, 1]'. Anything else is a literal or a tuple, a number with
a type ('float32(0.5)'), or a dtype"""
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
}
_MOST_EXPONENT = 64
_DTYPES = (*DTYPES, *COMPLEX_DTYPES)


def declare_call(parser: argparse.ArgumentParser) -> None:
    """Declares what `read_call` reads."""
    parser.add_argument("kernel", help="as file.py:name or module:name; a plain function will do")
    parser.add_argument("arguments", nargs="*", metavar="ARGUMENT", help=_FORMS)
    parser.add_argument("--target", choices=targets(), help="if not the kernel's own")
    parser.set_defaults(parse=parser.parse_intermixed_args)  # options may come before ARGUMENTs


def read_call(arguments: argparse.Namespace) -> tuple[Kernel, list[Any], dict[str, Any]]:
    """The kernel on its target, and its positional and keyword arguments."""
    found = load_kernel(arguments.kernel)
    on_target = found.on(arguments.target) if arguments.target else found
    return on_target, *parse_arguments(arguments.arguments)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the command with a message and status 1, and no traceback, if the user is at fault."""
    try:
        yield
    except (CompileError, ScheduleError, TargetError) as error:
        sys.exit(f"narrowgauge: {type(error).__name__}: {error}")
    except (OSError, OverflowError, TypeError, ValueError) as error:
        sys.exit(f"narrowgauge: {error}")


def load_kernel(reference: str) -> Kernel:
    place, _, name = reference.rpartition(":")
    if not place or not name:
        raise ValueError(f"name the kernel as file.py:name or module:name, not {reference!r}")
    module = _load_module(place)
    try:
        found = operator.attrgetter(name)(module)
    except AttributeError:
        kernels = [key for key, value in vars(module).items() if isinstance(value, Kernel)]
        others = f"; its kernels are {', '.join(kernels)}" if kernels else ""
        raise ValueError(f"{place} has no `{name}`{others}") from None
    if not isinstance(found, Kernel | FunctionType):
        raise TypeError(f"`{name}` is a {type(found).__name__}, not a kernel or a function")
    return found if isinstance(found, Kernel) else kernel(found)


def _load_module(place: str) -> ModuleType:
    """Imports it with the search path that Python would give it as a script, or under `-m`."""
    is_file = place.endswith(".py")
    sys.path.insert(0, str(Path(place).resolve().parent if is_file else Path.cwd()))
    if is_file and not Path(place).is_file():
        raise FileNotFoundError(f"there is no file {place}")
    try:
        if not is_file:
            return importlib.import_module(place)
        found = importlib.util.spec_from_file_location(f"_{Path(place).stem}_", place)
        assert found and found.loader
        sys.modules[found.name] = module = importlib.util.module_from_spec(found)
        found.loader.exec_module(module)
        return module
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            raise ValueError(f"there is no module {place}; a file's name ends in .py") from None
        raise ImportError(f"{place} raised the error above") from error  # keeps its traceback


def parse_arguments(texts: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    args, keywords, dims = [], {}, dict[str, Dim]()
    for text in texts:
        try:
            match ast.parse(text.strip()).body:
                case [ast.Assign([ast.Name(name)], node)]:
                    keywords[name] = _value(node, dims)
                case [ast.Expr(node)]:
                    args.append(_value(node, dims))
                case _:
                    raise SyntaxError
        except SyntaxError:
            raise ValueError(
                f"cannot read the argument {text!r}; an array is written as 'float32[100, 3]'"
            ) from None
        except (OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"in the argument {text!r}: {error}") from None
    return args, keywords


def _value(node: ast.expr, dims: dict[str, Dim]) -> Any:
    """`dims` has the names that have been given bounds so far."""

    def value(part: ast.expr) -> Any:
        return _value(part, dims)

    def sizes(key: ast.expr) -> list[Any]:
        return [*map(value, key.elts if isinstance(key, ast.Tuple) else [key])]

    match node:
        case ast.Subscript(ast.Attribute(ast.Subscript(ast.Name(dtype), shape), "strides"), steps):
            return spec(sizes(shape), _dtype(dtype), sizes(steps))
        case ast.Subscript(ast.Name(dtype), shape):
            return spec(sizes(shape), _dtype(dtype))
        case ast.Slice(start, stop, None):
            return dim(min=value(start) if start else None, max=value(stop) - 1 if stop else None)
        case ast.Name(name):
            return _dtype(name) if name in _DTYPES else dims.get(name, dim(name))
        case ast.Call(ast.Name("range"), [_, *_] as ends, []):
            return range(*map(value, ends))
        case ast.Call(ast.Name(dtype), [number], []):
            return _dtype(dtype).type(value(number))
        case ast.Call(ast.Name(name), [], bounds):
            dims[name] = dim(name, **{str(bound.arg): value(bound.value) for bound in bounds})
            return dims[name]
        case ast.Tuple(items):
            return tuple(map(value, items))
        case ast.UnaryOp(ast.USub(), operand):
            return -value(operand)
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            x, y = value(left), value(right)
            if not all(isinstance(number, int | float) for number in (x, y)):
                raise TypeError("only numbers may be computed; give a derived extent as `:`")
            if isinstance(op, ast.Pow) and y > _MOST_EXPONENT:
                raise OverflowError(f"{ast.unparse(node)} needs more than 64 bits")
            return _ARITHMETIC[type(op)](x, y)
        case ast.Constant(constant):
            return constant
    raise SyntaxError


def _dtype(name: str) -> Any:
    if name not in _DTYPES:
        raise TypeError(f"`{name}` is not one of {', '.join(_DTYPES)}")
    return numpy_dtype(DTYPES[name]) if name in DTYPES else np.dtype(name)
