"""Translates the statements that hold no others: declarations, updates and failures."""

import ast
from typing import Any

import numpy as np

from ..errors import CompileError
from ..ir.dtypes import dtype_of
from ..ir.expr import FALSE, TRUE, Expr
from ..ir.stmt import Note
from ..ir.types import INT, Type
from . import arrays, join
from .builder import Builder
from .calls import operate
from .expressions import Expressions
from .formulas import element_dtype
from .numbers import convert, number
from .source import Source
from .values import Value, View, is_array
from .views import load


class Assignments(Expressions):
    def __init__(self, b: Builder, source: Source, parent: Expressions | None) -> None:
        super().__init__(b, source, parent)
        self.declared: dict[str, Type] = {}

    def declare(self, name: str, annotation: ast.expr) -> None:
        """Honours an annotation that is a NumPy scalar type. Others are documentation."""
        try:
            with self.b.writing():
                meaning = self.expr(annotation)
        except CompileError:
            return
        if isinstance(meaning, type) and issubclass(meaning, np.generic):
            is_abstract = meaning in (np.generic, np.number, np.integer, np.floating)
            if not (is_abstract or issubclass(meaning, np.complexfloating)):
                self.declared[name] = dtype_of(meaning)

    def write(self, name: str, value: Value) -> None:
        b = self.b
        if name in self.declared:
            value = convert(b, number(b, value), self.declared[name], f", the type of `{name}`")
        if b.notes and not self.is_prelude and isinstance(value, Expr) and value.type == INT:
            b.emit(Note(name, value, b.site))
        self.variables[name] = value

    def fail_unless(
        self, condition: Expr, kind: type[Exception], message: ast.expr | None, default: str
    ) -> None:
        parts: list[Any] = [default]
        with self.b.writing() as draft:
            if message is not None:
                pieces = message.values if isinstance(message, ast.JoinedStr) else [message]
                nodes = [p.value if isinstance(p, ast.FormattedValue) else p for p in pieces]
                parts = [self.printable(node) for node in nodes]
        if not draft.stmts:
            return self.b.check(condition, kind, *parts)

        def fail() -> None:  # the message reads memory, which only a failure may do
            self.b.draft.stmts += draft.stmts
            self.b.check(FALSE, kind, *parts)

        join.choose(self.b, condition, lambda: None, fail)

    def printable(self, node: ast.expr) -> str | Expr:
        value = self.expr(node)
        if isinstance(value, Expr) and value.type == INT:
            return self.b.exact(value)
        return value if isinstance(value, str) else f"{{{ast.unparse(node)}}}"

    def update(self, target: ast.expr, operator: type[ast.operator], value: ast.expr) -> None:
        """`target += value`, or the like. An array is changed in place."""
        b = self.b
        if isinstance(target, ast.Name):
            view, name, mask = self.read(target.id), target.id, TRUE
            if not isinstance(view, View):
                new = operate(b, operator, view, self.operand(value), in_place=True)
                return self.write(name, arrays.kept(b, new))
            old = view
        elif isinstance(target, ast.Subscript):
            with self.at(target):
                view, name, mask = self.place(target)
                old = view if view.axes else load(b, view)
        else:
            b.reject("only variables and array elements can be assigned")
        mask, other = self.operands([value], [mask])
        if mask is not TRUE and (is_array(other) or isinstance(other, tuple)):
            b.reject("only a number can be applied under a mask; use `np.where`")
        new = operate(b, operator, old, other)
        if (
            view.axes
            and element_dtype(b, new).is_float
            and not (view.dtype.is_float or view.paired)
        ):
            b.reject(f"NumPy refuses to put floats in `{name}` like this; assign with `[...] =`")
        arrays.assign(b, view, new, name, mask)
