"""Finds a function's source, and the objects behind the names that it does not bind."""

import ast
import builtins
import linecache
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import MISSING
from functools import lru_cache
from itertools import chain, islice
from types import CodeType, FunctionType
from typing import Any, NamedTuple, Protocol

from ..errors import CompileError
from ..ir.stmt import Site
from .limits import MAX_STEPS, TOO_LARGE

Tree = ast.FunctionDef | ast.Lambda
_STARTED = time.time()


class Watch(NamedTuple):
    """A value that was compiled in. Each call first checks that it is still there."""

    holder: Any  # a dict of globals, or any object with attributes
    key: str
    value: Any  # MISSING for a global that would hide a built-in

    @property
    def is_current(self) -> bool:
        if isinstance(self.holder, dict):
            return self.holder.get(self.key, MISSING) is self.value
        return getattr(self.holder, self.key, self) is self.value


def remember(function: FunctionType) -> None:
    """Reads a function's file now, in case it is edited before the first call."""
    linecache.checkcache(function.__code__.co_filename)
    linecache.getlines(function.__code__.co_filename, function.__globals__)


class Source:
    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        self.function = function
        self.file = code.co_filename
        self.lines = linecache.getlines(self.file, function.__globals__)
        if (found := _definition("".join(self.lines), code)) is None:
            remember(function)  # its module may have been edited and reloaded since it was read
            self.lines = linecache.getlines(self.file, function.__globals__)
            found = _definition("".join(self.lines), code)
        where = f"{self.file}:{code.co_firstlineno}: the source of `{function.__name__}`"
        if not self.lines:
            raise CompileError(f"{where} cannot be read; define it in a file or a notebook cell")
        if found is None:
            raise CompileError(f"{where} has changed since it was imported; import it again")
        if _size(found) > MAX_STEPS:
            raise CompileError(f"{self.file}:{code.co_firstlineno}: {TOO_LARGE}")
        self.tree = found

    def lookup(self, name: str) -> tuple[Any, list[Watch]]:
        """A name's value, and what shows that it still has it. Raises KeyError if it is unbound."""
        function = self.function
        if name in function.__code__.co_freevars and function.__closure__:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            try:
                return cell.cell_contents, [Watch(cell, "cell_contents", cell.cell_contents)]
            except ValueError:
                raise KeyError(name) from None
        watches = [Watch(function.__globals__, name, function.__globals__.get(name, MISSING))]
        if (value := watches[0].value) is MISSING:
            value = vars(builtins)[name]
            if getattr(value, "__module__", None) != "builtins":  # the program has put it there
                watches.append(Watch(vars(builtins), name, value))
        return value, watches


class Place(Protocol):
    """What is being translated, and where the user wrote it."""

    @property
    def site(self) -> Site: ...
    @property
    def text(self) -> str: ...
    @property
    def pointer(self) -> str: ...


class Syntax(NamedTuple):
    """A place in a function's source."""

    source: Source
    node: ast.AST

    @property
    def site(self) -> Site:
        source = self.source
        line = getattr(self.node, "lineno", source.tree.lineno)
        return Site(source.file, line, source.function.__name__, source.lines[line - 1].strip())

    @property
    def text(self) -> str:
        return ast.unparse(self.node)

    @property
    def pointer(self) -> str:
        return point_at(self.site, self.source.lines[self.site.line - 1], self.node)


def point_at(site: Site, line: str, span: object) -> str:
    """A place and its line, with carets under a node or an instruction, as in a traceback."""
    data = line.rstrip().encode()  # columns count UTF-8 bytes
    start = getattr(span, "col_offset", 0)
    end = getattr(span, "end_col_offset", None)
    if getattr(span, "end_lineno", None) != site.line:
        end = None
    before, under = data[:start].decode().lstrip(), data[start:end].decode()
    head = f'  File "{site.file}", line {site.line}, in {site.function}'
    return f"{head}\n    {site.text}\n    {' ' * len(before)}{'^' * len(under)}"


def rejection(message: str, places: Sequence[Place]) -> CompileError:
    """`places` are the user's calls, outermost first."""
    site, calls = places[-1].site, "\n".join(place.pointer for place in places)
    return CompileError(f"{site.file}:{site.line}: {message}\n{calls}")


@lru_cache(maxsize=16)
def _parse(text: str) -> ast.Module:
    return ast.parse(text)


@lru_cache(maxsize=256)
def _size(tree: Tree) -> int:
    """Its expressions, counted only as far as the limit."""
    found = (node for node in ast.walk(tree) if isinstance(node, ast.expr))
    return sum(1 for _ in islice(found, MAX_STEPS + 1))


@lru_cache(maxsize=16)
def _essences(text: str, file: str) -> list[tuple[Any, ...]]:
    return [*map(_essence, _code_objects(compile(text, file, "exec", dont_inherit=True)))]


def _definition(text: str, code: CodeType) -> Tree | None:
    try:
        module = _parse(text)
    except SyntaxError:
        return None
    if os.path.isfile(code.co_filename) and os.path.getmtime(code.co_filename) > _STARTED:
        # The file is newer than this process, so it may not be what Python is running.
        if _essence(code) not in _essences(text, code.co_filename):
            return None
    line = code.co_firstlineno
    nearby = [top for top in module.body if (top.end_lineno or 0) >= line]
    nearby = nearby[:1] + [top for top in nearby[1:] if top.lineno == line]  # after a semicolon
    spans = [(a, c or 0, b, d) for a, b, c, d in code.co_positions() if a and d]
    found = None
    for node in chain.from_iterable(map(ast.walk, nearby)):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if line == min([node.lineno, *(part.lineno for part in node.decorator_list)]):
                return node
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == line:
            # Several lambdas may share a line: ours has the innermost body around its bytecode.
            body = node.body
            first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
            if all(first <= span[:2] and span[2:] <= last for span in spans):
                found = node
    return found


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _essence(code: CodeType) -> tuple[Any, ...]:
    constants = [_essence(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return code.co_firstlineno, code.co_code, code.co_names, code.co_varnames, constants
