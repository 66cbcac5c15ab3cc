"""Which variables a branch or a loop must hand on, because something later may read them."""

import ast
from collections.abc import Iterable, Sequence

Names = frozenset[str]
_NONE: Names = frozenset()
_FOLDS = ("sum", "prod", "min", "max", "any", "all")


def names(nodes: Iterable[ast.AST], context: type[ast.expr_context]) -> Names:
    found = set()
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, context):
            found.add(node.id)
        elif isinstance(node, ast.FunctionDef) and context is ast.Store:
            found.add(node.name)
    return frozenset(found)


def always_jumps(body: Sequence[ast.stmt]) -> bool:
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return always_jumps(last.body) and always_jumps(last.orelse)
    return isinstance(last, ast.Break | ast.Continue | ast.Return)


def _read_later(body: Sequence[ast.stmt]) -> Names:
    """What inner functions, and generators that are not used up at once, may read at any time."""
    nodes = [node for stmt in body for node in ast.walk(stmt)]
    held = names((x for x in nodes if isinstance(x, ast.FunctionDef | ast.Lambda)), ast.Load)
    calls = (x for x in nodes if isinstance(x, ast.Call))
    names_of = ((call, getattr(call.func, "attr", getattr(call.func, "id", ""))) for call in calls)
    folded = {arg for call, name in names_of if name in _FOLDS for arg in call.args}
    for node in nodes:
        if isinstance(node, ast.GeneratorExp) and node not in folded:
            held |= names([node.elt], ast.Load) - names(node.generators, ast.Store)
    return held


class Liveness:
    """`needed` has what may be read after a statement, and `around` after a loop's iteration.

    Paths that have jumped are merged with the others, so both include what those may yet read.
    """

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.needed: dict[ast.stmt, Names] = {}
        self.around: dict[ast.stmt, Names] = {}
        self._exposed: dict[ast.stmt, Names] = {}
        self._jumps: dict[ast.stmt, bool] = {}
        self._reads: dict[ast.AST, Names] = {}
        self._held = _read_later(body)
        self._block(body, _NONE, _NONE, _NONE)

    def reads(self, node: ast.AST) -> Names:
        if node not in self._reads:
            self._reads[node] = names([node], ast.Load)
        return self._reads[node]

    def _may_jump(self, stmt: ast.stmt) -> bool:
        if stmt not in self._jumps:
            inner = (s for s in ast.iter_child_nodes(stmt) if isinstance(s, ast.stmt))
            is_jump = isinstance(stmt, ast.Break | ast.Continue)
            self._jumps[stmt] = is_jump or any(map(self._may_jump, inner))
        return self._jumps[stmt]

    def _block(self, body: Sequence[ast.stmt], live: Names, broken: Names, again: Names) -> Names:
        """What is live before `body`, given what is after it, a `break` and a `continue`."""
        outer = self._held
        self._held = outer | broken | again if any(map(self._may_jump, body)) else outer
        for stmt in reversed(body):
            self.needed[stmt] = live | self._held
            match stmt:
                case ast.If(test, then, orelse):
                    branches = (self._block(part, live, broken, again) for part in (then, orelse))
                    live = self.reads(test).union(*branches)
                case ast.For() | ast.While():
                    live = self._loop(stmt, live, broken, again)
                case ast.Break() | ast.Continue():
                    live = broken if isinstance(stmt, ast.Break) else again
                case ast.Return():
                    live = self.reads(stmt)
                case ast.Assign(targets):
                    live = live - names(targets, ast.Store) | self.reads(stmt)
                case ast.AnnAssign(target, _, value) if value is not None:
                    live = live - names([target], ast.Store) | self.reads(stmt)
                case _:
                    live = live | self.reads(stmt) | names([stmt], ast.Store)
        self._held = outer
        return live

    def _loop(self, loop: ast.For | ast.While, after: Names, broken: Names, again: Names) -> Names:
        head = self._block(loop.orelse, after, broken, again)
        if isinstance(loop, ast.For):
            targets, entry = names([loop.target], ast.Store), self.reads(loop.iter)
        else:
            targets, entry, head = _NONE, _NONE, head | self.reads(loop.test)
        # What an iteration reads before it writes is the same whatever follows the loop.
        if loop not in self._exposed:
            self._exposed[loop] = self._block(loop.body, _NONE, _NONE, _NONE) - targets
        head |= self._exposed[loop]
        if (left := self._block(loop.body, head, after, head) - targets) - head:
            self._block(loop.body, head := head | left, after, head)
        self.around[loop] = head | after | self._held
        return head | entry
