"""Finds an operation in the source, to say which of its operands to cast."""

import ast
import linecache
from functools import lru_cache

from .graph import Origin
from .ttir import Place

_OPERATORS = {"add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "shl": ast.LShift}


@lru_cache(maxsize=16)
def _nodes(source: str) -> list[ast.expr | ast.stmt]:
    return [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.expr | ast.stmt)]


def nodes_at(place: Place) -> list[ast.expr | ast.stmt]:
    """The statements and expressions that cover a line."""
    nodes = _nodes("".join(linecache.getlines(place.file)))
    return [node for node in nodes if node.lineno <= place.line <= _end(node)[0]]


def _end(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def operands(origin: Origin) -> list[str]:
    """The source text of each operand, or nothing if the operation cannot be found.

    What a loop repeats has one operand that counts: the variable that it changes.
    """
    found, at = [], origin.place[1:]
    for node in nodes_at(origin.place):
        if origin.carried and isinstance(node, ast.Assign):
            return [ast.unparse(node.targets[0])]
        if parts := _parts(node, origin):
            # Triton places an operation at its start, or before 3.8 at its last operand.
            starts = (node.lineno, node.col_offset + 1), (parts[-1].lineno, parts[-1].col_offset)
            found.append(((at not in starts, _end(node) < at), _end(node), parts))
    found.sort(key=lambda candidate: candidate[:2])
    nearest = [parts for distance, _, parts in found if distance == found[0][0]]
    return [*map(ast.unparse, nearest[: origin.chained + 1][-1])] if nearest else []


def _parts(node: ast.AST, origin: Origin) -> list[ast.expr]:
    operator = _OPERATORS.get(origin.operator, ())
    match node, origin.operator:
        case ((ast.BinOp(a, op, b) | ast.AugAssign(a, op, b)), _) if isinstance(op, operator):
            return [a, b]
        case ast.UnaryOp(ast.USub(), a), "sub":
            return [ast.copy_location(ast.Constant(0), a), a]
        case ast.For(_, ast.Call(_, args)), "range":
            return args[1:2] or args
        case ast.Call(ast.Attribute(a, "to")), "narrow":
            return [a]
        case ast.Call(ast.Attribute(ast.Name("tl" | "triton"), name), args), "call" | "narrow":
            return args[1:2] if name == "store" else args[:1]
        case ast.Call(ast.Attribute(a)), "call":
            return [a]
    return []
