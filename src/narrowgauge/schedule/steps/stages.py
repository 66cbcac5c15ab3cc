"""The steps that change where values are kept, and where they are computed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ...arith.facts import Facts
from ...arith.loops import bare, counter, guarded, over
from ...arith.simplify import simplify
from ...errors import ScheduleError
from ...ir.expr import ZERO, Expr, Var, all_of
from ...ir.stmt import Alloc, Block, Buffer, If, Load, Loop, Stmt, Store
from ...ir.walk import accesses, bound_in, copy, find, map_statements, with_buffers
from ..analysis.conflicts import Path, Use, uses
from ..labels import kept
from ..prepare import producers
from ..prepare.producers import Producer, producer
from ..prepare.registers import rests_on_a_check
from .footprint import Span, footprint
from .setting import Setting, renamed, scratch, the_loop

Caching = Callable[[Block, Buffer, Callable[[list[Use]], list[Span]]], Block]


def _moving(found: Producer, setting: Setting) -> bool:
    """Whether a producer's readers will do its checks. If not, it may skip those of its inputs."""
    if found.alloc.buffer.name in setting.checked:
        return True
    setting.checked.difference_update(load.buffer.name for load in find([found.nest], Load))
    return False


def inline(block: Block, setting: Setting, name: str) -> Block:
    found = producer(block, name, setting.facts)
    return simplify(producers.inline(block, found, _moving(found, setting)), setting.facts)


def compute_at(block: Block, setting: Setting, name: str, label: str) -> Block:
    found, home = producer(block, name, setting.facts), the_loop(block, label)
    buffer = found.alloc.buffer
    for use in found.readers:
        if label not in (loop.label for loop in use.loops):
            line = use.access.site.line
            raise ScheduleError(f"line {line} reads `{name}` outside `{home.var.name}`")
    if buffer.shape is None:
        raise ScheduleError(f"the data decide the shape of `{name}`")
    shape = buffer.shape

    def rule(loop: Loop, facts: Facts) -> Iterable[Stmt]:
        if not (readers := _uses_of(buffer, loop.body)):
            return [loop]
        spans = footprint(readers, shape, bound_in(loop.body.stmts), facts.inside(loop))
        alloc = _tile(name, buffer, spans, loop, found.alloc.zeroed)
        axes = {axis.var: span for axis, span in zip(found.loops, spans, strict=True)}

        def confined(stmt: Stmt) -> list[Stmt]:
            if isinstance(stmt, Loop) and stmt.var in axes:
                return [_confined(stmt, axes[stmt.var])]
            return [stmt]

        nest = map_statements(_redirected(Block((found.nest,)), buffer, alloc, spans), confined)
        stmts, results = _redirected(loop.body, buffer, alloc, spans)
        return [replace(loop, body=Block((alloc, *copy(nest, {}).stmts, *stmts), results))]

    block = found.removed(block, lambda stmt: [stmt], _moving(found, setting))
    return setting.at(block, label, rule) if found.readers else block


def _uses_of(buffer: Buffer, block: Block) -> list[Use]:
    return [use for use in uses(block.stmts) if use.access.buffer is buffer]


def _tile(
    name: str, of: Buffer, spans: list[Span], near: Loop | Load | Store, zeroed: bool = False
) -> Alloc:
    return scratch(name, of.dtype, [span.extent for span in spans], near.site, zeroed)


def _redirected(block: Block, buffer: Buffer, tile: Alloc, spans: list[Span]) -> Block:
    return with_buffers(block, {buffer: tile.buffer}, lambda index: _within(index, spans))


def _within(index: Sequence[Expr], spans: list[Span]) -> tuple[Expr, ...]:
    return tuple(at - span.low for at, span in zip(index, spans, strict=True))


def _confined(loop: Loop, span: Span) -> Loop:
    """A loop over one axis of an array, as a loop over that axis of a tile."""
    if span == Span.whole(loop.end) and loop.start is ZERO:
        return loop
    at = span.low + (var := loop.var.fresh())
    inside = (loop.start <= at) & (at < loop.end) & (at <= span.high)
    return guarded(over(loop, ZERO, span.extent, (), (var, at)), inside)


def _cached(
    block: Block, setting: Setting, name: str, label: str | None, kind: type, caching: Caching
) -> Block:
    """Applies `caching` to a loop's body, or to the outermost statements that use an array."""
    verb = "read" if kind is Load else "written"

    def users(stmts: Iterable[Stmt]) -> list[Buffer]:
        return [x.buffer for x in accesses(stmts) if x.buffer.name == name and isinstance(x, kind)]

    def checked(scope: Block) -> tuple[Buffer, tuple[Expr, ...]]:
        buffer = users(scope.stmts)[0]
        if buffer.shape is None or any(a.buffer is buffer for a in find(scope.stmts, Alloc)):
            raise ScheduleError(f"`{name}` is made further in, or has a shape that data decide")
        return buffer, buffer.shape

    def rule(loop: Loop, facts: Facts) -> Iterable[Stmt]:
        if not users([loop]):
            return [loop]
        (buffer, shape), inner = checked(loop.body), bound_in(loop.body.stmts)
        body = caching(loop.body, buffer, lambda x: footprint(x, shape, inner, facts.inside(loop)))
        return [replace(loop, body=body)]

    if label is not None:
        home = the_loop(block, label)
        if not users(loop for loop in find(block.stmts, Loop) if loop.label == label):
            raise ScheduleError(f"`{name}` is not {verb} inside `{home.var.name}`")
        return setting.at(block, label, rule)
    if not (places := [at for at, stmt in enumerate(block.stmts) if users([stmt])]):
        raise ScheduleError(f"no array `{name}` is {verb}")
    first, last = places[0], places[-1] + 1
    buffer, shape = checked(scope := Block(block.stmts[first:last]))
    stmts = caching(scope, buffer, lambda _: list(map(Span.whole, shape))).stmts
    return Block((*block.stmts[:first], *stmts, *block.stmts[last:]), block.results)


def cache_read(block: Block, setting: Setting, name: str, cache: str, label: str | None) -> Block:
    def caching(scope: Block, buffer: Buffer, spanned: Callable[[list[Use]], list[Span]]) -> Block:
        for store in find(scope.stmts, Store):
            if store.buffer.region is buffer.region:
                raise ScheduleError(
                    f"line {store.site.line} may change `{name}` while the copy is in use"
                )
        readers = _uses_of(buffer, scope)
        spans, site = spanned(readers), readers[0].access.site
        tile = _tile(cache, buffer, spans, readers[0].access)
        index = tuple(counter(f"axis{axis}") for axis in range(len(spans)))
        load = Load(buffer.element(), buffer, index, site)
        stmts: tuple[Stmt, ...] = (load, Store(tile.buffer, _within(index, spans), load.var, site))
        for var, extent, span in reversed(list(zip(index, buffer.shape or (), spans, strict=True))):
            loop = Loop(var, ZERO, extent, Block(stmts), site, label=f"{cache}.{var.name}")
            stmts = (_confined(loop, span),)
        body = _redirected(scope, buffer, tile, spans)
        return Block((tile, *kept(Block(stmts)).stmts, *body.stmts), body.results)

    return _cached(block, setting, name, label, Load, caching)


def cache_write(block: Block, setting: Setting, name: str, cache: str, label: str | None) -> Block:
    is_exact = True  # whether only elements that the source writes are written back

    def caching(scope: Block, buffer: Buffer, spanned: Callable[[list[Use]], list[Span]]) -> Block:
        nonlocal is_exact
        for other in (access.buffer for access in accesses(scope.stmts)):
            if other.region is buffer.region and (other is not buffer or buffer.tangled):
                raise ScheduleError(f"`{name}` and `{other.name}` may overlap in memory")
        found, inner = _uses_of(buffer, scope), bound_in(scope.stmts)
        spans = spanned(found)
        tile = _tile(cache, buffer, spans, found[0].access)
        fills, flushes = dict[object, Stmt](), dict[object, Stmt]()
        for access, path in found:
            way = _deciding(access, path, inner)
            ours, theirs = (tile.buffer, _within(access.index, spans)), (buffer, access.index)
            if isinstance(access, Load) or way != path:
                fills[access.index, way] = _copying(access, way, theirs, ours, f"{cache}.fill")
            if isinstance(access, Store):
                flushes[access.index, way] = _copying(access, way, ours, theirs, f"{cache}.flush")
                is_exact &= way == path
        stmts, results = _redirected(scope, buffer, tile, spans)
        return Block((tile, *fills.values(), *stmts, *flushes.values()), results)

    def unpromised(stmt: Stmt) -> list[Stmt]:
        is_near = isinstance(stmt, Loop) and any(x.buffer.name == cache for x in accesses([stmt]))
        return [replace(stmt, promised=False) if isinstance(stmt, Loop) and is_near else stmt]

    block = renamed(_cached(block, setting, name, label, Store, caching), {name}, cache)
    return block if is_exact else map_statements(block, unpromised)


def _deciding(access: Load | Store, path: Path, inner: set[Var]) -> Path:
    """The loops and conditions on a path that decide which elements an access uses."""
    needed: list[Expr] = list(access.index)
    loops = []
    for part in reversed(path):
        if isinstance(part, Loop) and part.stop and any(part.var in e.free for e in needed):
            loops.append(part)
            needed += (part.start, part.stop)

    def is_known(e: Expr) -> bool:
        return e.free & inner <= {loop.var for loop in loops} and not rests_on_a_check(e)

    if not all(map(is_known, needed)) or not all(loop.counted for loop in loops):
        raise ScheduleError(f"the data decide which elements line {access.site.line} uses")
    return tuple(x for x in path if (x in loops if isinstance(x, Loop) else is_known(x)))


Element = tuple[Buffer, tuple[Expr, ...]]


def _copying(access: Load | Store, path: Path, source: Element, target: Element, name: str) -> Stmt:
    """Copies the elements that an access may use, as far as they are inside its array."""
    load = Load(access.buffer.element(), *source, access.site)
    block = Block((load, Store(*target, load.var, access.site)))
    ends = zip(access.index, access.buffer.shape or (), strict=True)
    for part in reversed([*path, all_of((at >= 0) & (at < extent) for at, extent in ends)]):
        if isinstance(part, Loop):
            label, asked = f"{name}.{part.label}", part.asked | {"trim"}
            loop = replace(bare(part), body=block, promised=False, label=label, asked=asked)
            block = Block((loop,))
        else:
            block = Block((If(part, block),))
    return copy(block, {}).stmts[0]
