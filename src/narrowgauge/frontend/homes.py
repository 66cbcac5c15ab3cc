"""Lets an array that is made in a branch or an iteration outlive it, as `v` does in `v = v + x`.

Scratch memory ends with its block. So at that end the elements move to a *home*, which is
allocated before the block. If nothing else refers to the variable's old array, that is the home,
and the variable is the same array on every path.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from types import FunctionType, ModuleType

import numpy as np

from ..ir.expr import Const, Expr, Op, Var, is_launch, maximum
from ..ir.stmt import Alloc, Buffer
from .arrays import allocate, assign, copied
from .builder import Builder
from .join import State, among
from .values import Choice, Complex, Maybe, Record, Value, View

Path = tuple[str | int, ...]  # a variable, and then a place in each tuple
_MODEST = 1 << 16


class Homes:
    """For one branch or loop. It starts with `before`, and only that refers to `own` arrays."""

    def __init__(
        self, b: Builder, before: State, own: Collection[Buffer] = (), is_loop: bool = False
    ) -> None:
        self.b, self.outside, self.is_loop = b, b.draft, is_loop
        self.first = dict(_arrays(before))
        self.homes: dict[Path, list[View]] = {}
        users = Counter(view.buffer for value in self.first.values() for view in _views(value))
        if own and all(map(_is_transparent, before.values())):
            for path, view in self.first.items():
                if isinstance(view, View) and view.buffer in own and users[view.buffer] == 1:
                    shape = b.shapes[view.buffer][: -1 if view.paired else None]
                    if view == View.whole(view.buffer, shape, view.paired):
                        self.homes[path] = [view]

    def leaving(self, state: State) -> State:
        """The state at the end of a block, with no array that was made inside it."""
        b, found = self.b, dict(_arrays(state))
        made = {stmt.buffer for stmt in b.draft.stmts if isinstance(stmt, Alloc)}
        movers = {path for path, value in found.items() if made & _buffers(value)}
        # An array that has changed hands, as `v` has in `old, v = v, v + x`, moves out too.
        while True:
            taken = {home.buffer for path in movers for home in self.homes.get(path, ())}
            tenants = {path for path, value in found.items() if taken & _buffers(value)} - movers
            if not tenants:
                break
            movers |= tenants
        users = Counter(x for path in movers for x in _buffers(found[path]) & (made | taken))
        moved = {}
        for path in (path for path in found if path in movers):
            if any(users[buffer] > 1 for buffer in _buffers(found[path])):
                b.reject(
                    f"{_name(path)} shares an array with another variable, and a branch or a loop "
                    "makes that array anew; give each its own `.copy()`"
                )
            others = taken - {home.buffer for home in self.homes.get(path, ())}
            moved[path] = self._set_aside(found[path], others, made)
        for path, value in moved.items():
            moved[path] = self._moved(path, value, made)
        return {name: _replaced(value, (name,), moved) for name, value in state.items()}

    def _set_aside(self, value: Value, overwritten: set[Buffer], made: set[Buffer]) -> Value:
        """Copies what is in another's home, before any home is written."""
        if isinstance(value, Choice):
            views = (self._set_aside(view, overwritten, made) for view in value.views)
            return Choice(value.which, tuple(views))
        if value.buffer in overwritten:
            made.add((value := copied(self.b, value)).buffer)
        return value

    def _moved(self, path: Path, value: Value, made: set[Buffer]) -> Value:
        b = self.b
        if isinstance(value, Choice):
            return among(b, value, lambda view: self._moved(path, view, made))
        if value.buffer not in made:
            return value
        home = self._home(path, value)
        for ours, theirs in zip(home.shape, value.shape, strict=True):
            message = (f"an axis of {_name(path)} cannot change its size from ", ours, " to ")
            b.check(ours.eq(theirs), ValueError, *message, theirs, " in a branch or a loop")
        assign(b, home, value, str(path[0]))
        return home

    def _home(self, path: Path, view: View) -> View:
        b, homes, shape = self.b, self.homes.setdefault(path, []), view.shape
        olds = [x.shape for x in _views(self.first.get(path)) if len(x.shape) == len(shape)]
        for home in (x for x in homes if (x.dtype, len(x.shape)) == (view.dtype, len(shape))):
            # Each iteration may spell its extents anew, but a loop cannot have a home for each.
            if home.shape == shape or (self.is_loop and home is not self.first.get(path)):
                return home
        if shape not in olds and not all(map(_is_modest, shape)):
            if not olds:
                b.reject(
                    f"{_name(path)} is allocated inside a branch or a loop and used outside it; "
                    "allocate it before, and fill it here"
                )
            return self._home(path, View.whole(view.buffer, olds[0], view.paired))
        with b.writing(self.outside):  # also for the paths on which an extent would be negative
            extents = shape if shape in olds else tuple(map(_natural, shape))
            buffer = allocate(b, extents, view.dtype, zeroed=False).buffer
        homes.append(View.whole(buffer, shape, view.paired))
        return homes[-1]


def _name(path: Path) -> str:
    return "the result" if str(path[0]).startswith("$") else f"`{path[0]}`"


def _is_modest(extent: Expr) -> bool:
    """Whether an extent is known before any loop, and is about that of an argument at most."""
    match extent:
        case Op("min", args):
            return is_launch(extent) and any(map(_is_modest, args))
        case Op("select", (condition, *arms)):
            return is_launch(condition) and all(map(_is_modest, arms))
        case Op(name, args):
            return name in ("add", "sub", "max", "floordiv") and all(map(_is_modest, args))
        case Const(value):
            return abs(value) <= _MODEST
    return isinstance(extent, Var) and extent.role == "launch" and extent.limits[0] == 0


def _natural(extent: Expr) -> Expr:
    return extent if isinstance(extent, Var) else maximum(extent, 0)


def _is_transparent(value: Value) -> bool:
    """Whether `_arrays` finds every array that a value refers to."""
    if isinstance(value, tuple):
        return all(map(_is_transparent, value))
    if isinstance(value, Maybe):
        return _is_transparent(value.value)
    plain = Expr | Complex | View | Choice | FunctionType | ModuleType | type | str | None
    return isinstance(value, plain | np.dtype)


def _arrays(state: State) -> Iterator[tuple[Path, View | Choice]]:
    def inside(value: Value, path: Path) -> Iterator[tuple[Path, View | Choice]]:
        if isinstance(value, View | Choice):
            yield path, value
        elif isinstance(value, Maybe):
            yield from inside(value.value, path)
        elif isinstance(value, tuple):
            for at, item in enumerate(value):
                yield from inside(item, (*path, at))

    for name, value in state.items():
        yield from inside(value, (name,))


def _replaced(value: Value, path: Path, arrays: dict[Path, Value]) -> Value:
    if not any(key[: len(path)] == path for key in arrays):
        return value
    if isinstance(value, Maybe):
        return Maybe(_replaced(value.value, path, arrays), value.assigned)
    if isinstance(value, tuple):
        items = [_replaced(item, (*path, at), arrays) for at, item in enumerate(value)]
        return Record.of(items, *Record.naming(value))
    return arrays[path]


def _views(value: View | Choice | None) -> tuple[View, ...]:
    return value.views if isinstance(value, Choice) else (value,) if value else ()


def _buffers(value: View | Choice) -> set[Buffer]:
    return {view.buffer for view in _views(value)}
