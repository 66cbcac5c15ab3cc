"""Reads and assigns what a subscript picks, and makes scratch arrays."""

from functools import reduce

from ..ir.expr import FALSE, TRUE, ZERO, Const, Expr, Index, all_of, is_launch, op
from ..ir.signature import MAX_RANK
from ..ir.stmt import Alloc, Buffer
from ..ir.types import BOOL, FLOAT64, INT64, Type
from ..tuples import leaves
from .builder import Builder
from .formulas import anywhere, deferred, each, element_dtype, formula, mapped, stretched
from .join import among, choose
from .numbers import common_type, integer, truth
from .records import check_plain, is_list, like
from .values import Choice, Formula, Value, View, complex_dtype, describe, is_array, part_dtype
from .views import checked, load, narrowed, size, store, within


def subscript(b: Builder, value: Value, key: Value, name: str) -> Value:
    if isinstance(value, Choice) and not has_arrays(key):
        return among(b, value, lambda view: subscript(b, view, key, name))
    if isinstance(value, View):
        if has_arrays(key):
            return _gathered(b, value, key, name)
        view = narrowed(b, value, key, name)
        return view if view.axes else load(b, view)
    if not isinstance(value, tuple):
        b.reject(f"{describe(value)} cannot be subscripted; arrays and tuples can")
    check_plain(b, value, "__getitem__")
    if isinstance(key, slice):
        ends = (key.start, key.stop, key.step)
        if not all(end is None or isinstance(end, Const) for end in ends):
            b.reject("a slice of a tuple needs constant ends")
        return like(value[slice(*(end and end.value for end in ends))], value)
    at = integer(b, key)
    if not value or (isinstance(at, Const) and not -len(value) <= at.value < len(value)):
        b.reject(f"`{name}` has only {len(value)} items")
    return item_of(b, value, checked(b, at, Const(len(value)), name))


def item_of(b: Builder, items: tuple[Value, ...], at: Expr, first: int = 0) -> Value:
    if isinstance(at, Const) or len(items) == 1:
        return items[at.value - first if isinstance(at, Const) else 0]
    half = len(items) // 2
    return choose(
        b,
        at < first + half,
        lambda: item_of(b, items[:half], at, first),
        lambda: item_of(b, items[half:], at, first + half),
    )


def as_key(b: Builder, key: Value) -> Value:
    """A subscript as NumPy takes it, to which a list is an array."""
    if is_list(b, key):
        return from_items(b, key)
    return tuple(as_key(b, part) for part in key) if isinstance(key, tuple) else key


def has_arrays(key: Value) -> bool:
    return any(map(is_array, key if isinstance(key, tuple) else [key]))


def _gathered(b: Builder, view: View, key: Value, name: str) -> Value:
    """`view[key]`, where the key starts with integers and arrays of them."""
    keys = list(key) if isinstance(key, tuple) else [key]
    whole = len(view.axes) - sum(part is not Ellipsis for part in keys)
    while keys[-1] is Ellipsis or keys[-1] == slice(None):
        keys.pop()
    if not all(isinstance(part, Expr) or is_array(part) for part in keys) or whole < 0:
        b.reject("arrays of subscripts come first, and only `:` may follow; write a loop for more")
    if any(element_dtype(b, part) == BOOL for part in keys):
        b.reject("a mask would pick an unknown number of elements; use `np.where`, or a loop")
    picks = mapped(b, lambda *_: ZERO, *keys)
    if not is_array(picks):
        return subscript(b, view, tuple(formula(b, part).item(()) for part in keys), name)
    rank = len(picks.shape)

    def item(index: Index) -> Value:
        at = tuple(stretched(formula(b, part), picks.shape)(index[:rank]) for part in keys)
        return load(b, within(narrowed(b, view, at, name), index[rank:]))

    shape, reads = (*picks.shape, *view.shape[len(keys) :]), anywhere((view, *picks.reads))
    return Formula(shape, deferred(b, item), reads, view.dtype)


def assign(b: Builder, view: View, value: Value, name: str, mask: Value = TRUE) -> None:
    """`view[...] = value`, in the elements for which `mask` is true."""
    if isinstance(value, tuple) and view.axes:
        if len(value) > 1 and len(_shape_of(value)) == len(view.axes):  # in turn, as in NumPy
            return _assign_items(b, view, value, name)
        value = from_items(b, value, view.dtype)
    source, test = formula(b, value), formula(b, mask)
    if len(source.shape) > len(view.axes):
        b.reject(f"{describe(value)} does not fit in {describe(view)}; pick a row of it")
    for ours, theirs in zip(view.shape[::-1], source.shape[::-1], strict=False):
        message = ("cannot copy ", theirs, f" elements into an axis of `{name}` with size ", ours)
        b.check(ours.eq(theirs) | theirs.eq(1), ValueError, *message)

    def write(values: Value, flags: Value) -> None:
        def element(at: Index) -> None:
            def put() -> None:
                store(b, within(view, at), stretched(formula(b, values), view.shape)(at), name)

            choose(b, truth(b, formula(b, flags).item(at)), put, lambda: None)

        each(b, view.shape, element)

    def by_way_of_scratch() -> None:
        write(*(copied(b, x) if is_array(x) else x for x in (value, mask)))

    # NumPy reads all of the source before it writes, which matters only if the two overlap.
    clashes = (_may_clash(b, view, read) for read in (*source.reads, *test.reads) if view.axes)
    choose(b, ~all_of(~clash for clash in clashes), by_way_of_scratch, lambda: write(value, mask))


def _may_clash(b: Builder, written: View, read: View) -> Expr:
    """Whether writing one element may change what is read for another."""
    if written.buffer is read.buffer:
        moving = [axis.along for axis in written.axes]
        if (written.axes, written.folds, written.paired) != (read.axes, read.folds, read.paired):
            return TRUE
        if any(written.origin[along] is not read.origin[along] for along in moving):
            return TRUE
    if not {written.buffer, read.buffer} <= b.addresses.keys():
        return FALSE
    return op("overlap", b.addresses[written.buffer], b.addresses[read.buffer], type=BOOL)


def _assign_items(b: Builder, view: View, items: tuple[Value, ...], name: str) -> None:
    check_plain(b, items, "__iter__", "__len__", "__array__")
    message = (f"cannot put {len(items)} items in an axis of `{name}` with size ", view.shape[0])
    b.check(view.shape[0].eq(len(items)), ValueError, *message)
    for at, item in enumerate(items):
        row = within(view, (Const(at),))
        if len(shape := _shape_of(item)) != len(row.axes):
            b.reject("these items have different shapes")
        if isinstance(item, tuple):
            _assign_items(b, row, item, name)
            continue
        for ours, theirs in zip(row.shape, shape, strict=True):
            b.check(ours.eq(theirs), ValueError, "rows have the sizes ", ours, " and ", theirs)
        assign(b, row, item, name)


def _shape_of(value: Value) -> Index:
    if isinstance(value, tuple):
        return (Const(len(value)), *(_shape_of(value[0]) if value else ()))
    return value.shape if is_array(value) else ()


def common_dtype(b: Builder, value: Value) -> Type:
    """The dtype that NumPy would choose for some numbers and arrays, in nested tuples."""
    found = {element_dtype(b, leaf) for _, leaf in leaves(value)}
    if len(found) == 1:
        return found.pop()
    parts = (part_dtype(dtype) for dtype in found)
    common = reduce(common_type, parts) if found else FLOAT64
    if any(dtype.kind == "complex" for dtype in found):
        return complex_dtype(common)
    return common if common.is_float else INT64


def from_items(b: Builder, items: tuple[Value, ...], dtype: Type | None = None) -> View:
    """`np.array(items, dtype)`."""
    view = allocate(b, _shape_of(items), dtype or common_dtype(b, items), zeroed=False)
    _assign_items(b, view, items, b.text)
    return view


def copied(b: Builder, value: Value, dtype: Type | None = None) -> View:
    """A new array with the same elements."""
    view = allocate(b, formula(b, value).shape, dtype or element_dtype(b, value), zeroed=False)
    assign(b, view, value, b.text)
    return view


def kept(b: Builder, value: Value) -> Value:
    """A value that later statements cannot change unseen."""
    return copied(b, value) if isinstance(value, Formula) else value


def allocate(b: Builder, shape: Value, dtype: Type, zeroed: bool, name: str = "") -> View:
    extents = tuple(
        integer(b, extent) for extent in (shape if isinstance(shape, tuple) else [shape])
    )
    is_paired, item = dtype.kind == "complex", part_dtype(dtype)
    full = extents + (Const(2),) * is_paired
    if len(full) > MAX_RANK:
        b.reject(f"an array has at most {MAX_RANK} axes")
    for extent in extents:
        b.check(extent >= 0, ValueError, "an array cannot have the negative extent ", extent)
    fault = b.fault(MemoryError, f"cannot allocate `{b.text}`")
    most = (1 << b.word - 1) - 1
    sizes = (*extents, size(b, extents) * dtype.size)
    b.check(all_of(n <= most for n in sizes), MemoryError, *fault.message)
    known = full if all(map(is_launch, full)) else None
    buffer = Buffer(name or f"scratch{fault.number}", item, item.size, known)
    b.emit(Alloc(buffer, full, zeroed, fault))
    b.shapes[buffer] = full
    return View.whole(buffer, extents, is_paired)


def returnable(b: Builder, value: Value) -> Value:
    """A kernel's result, with only such views as the caller's slices can make."""
    if isinstance(value, tuple):
        return tuple(returnable(b, item) for item in value)
    if not isinstance(value, View):
        return value
    if value.paired:
        b.reject("a complex array cannot be returned; write it to an argument")
    along = [axis.along for axis in value.axes if axis.step is not ZERO]
    is_whole = len(value.origin) == len(b.shapes.get(value.buffer) or value.buffer.shape or ())
    if is_whole and not value.folds and len({*along}) == len(value.axes):
        return value
    if value.buffer in b.addresses:
        b.reject("this view of an argument cannot be returned; return its `.copy()`")
    return copied(b, value)
